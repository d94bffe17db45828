"""The longest that one request holds a zone: `benchmarks.costliest [SEEDS [MACHINES...]]`.

Each seed fills a zone, and gives it some of quotas, spot VMs, headroom and hosts that confirm
stops. It then sends gangs and reservations up to the limits. In CPU time, with no broker.
"""

import random
import sys
import time
from collections.abc import Iterator
from itertools import islice

import numpy as np
from msgspec.structs import replace

from allocator.warm_up import warm_up
from benchmarks.report import figure
from schemas.inputs import InventoryChange, Request
from schemas.model import Group, Quota
from schemas.reservations import Reservation
from tests.allocator.bench import vm
from tests.promises.support import RULES, Promising, creates_of, fleet_of

REQUESTS_FOR_A_ZONE = 14
FEATURES = ("nodes", "devices", "labels", "groups")


def crowded_zone(rng: random.Random, machines: int, creates: Iterator[Request], features):
    zone, spot_share = Promising(), rng.choice([0, 0.3, 0.9])
    fleet, priorities = fleet_of(rng.random(), machines, features), rng.choice([3, 3, 10**6])
    zone.send(*(InventoryChange("put", machine=machine) for machine in fleet))
    for _ in range(rng.choice([4, 7])):
        batch = list(islice(creates, machines))
        for request in batch:
            request.tenant = rng.choice("tu")
            request.priority = -rng.randint(1, priorities) * (rng.random() < spot_share)
        zone.send(*batch)
    zone.settings(
        failover_headroom=rng.choice([0, 0, 0, 0, 1, 2, 8]),
        failover_headroom_racks=rng.choice([0] * 9 + [1, 2]),
        confirm_release=rng.random() < 0.4,
    )
    if rng.random() < 0.4:
        cores = int(zone.zone.quotas.used("t", "cpu") * rng.choice([0.7, 1, 1.05]))
        zone.config("put_quota", quota=Quota("t", cpu_millis=cores))
    return zone


def costly_request(rng: random.Random, name: str, creates: Iterator[Request]) -> Request:
    count, (rule, scope) = rng.choice([1, 2, 5, 20, 100, 1000]), rng.choice(RULES)
    known = f"{rule}-{scope}-0"
    group = Group(rng.choice([name, known]), rule, scope, True, "a" * (rule == "domains"))
    groups, first = rng.choice([(), (group,)]), next(creates).vms[0]
    if rng.random() < 0.25:
        count, start = count * rng.choice([1, 10]), rng.choice([None, 100.0])
        terms = Reservation(name, count, start, 1e6, first.size, needs=first.needs, groups=groups)
        return Request("reserve", "", "t", reservation=terms)
    likes = rng.choice([[first] * count, [create.vms[0] for create in islice(creates, count)]])
    vms = tuple(replace(like, vm_id=f"{name}-{n}", groups=groups) for n, like in enumerate(likes))
    return Request("create", "", "t", vms, rng.choice([0, 0, 1, -1]), rng.choice([None, None, 5.0]))


def seconds_for(zone: Promising, request: Request) -> float:
    began = time.process_time()
    zone.at(zone.zone.now + 1)
    zone.send(request)
    return time.process_time() - began


def plain_gang_seconds(machines: int) -> float:
    zone, gangs = Promising(), [[vm(f"{g}-{n}", 0.001) for n in range(1000)] for g in range(3)]
    for number in range(machines):
        zone.machine(f"m{number}", 64, 4096)
    return min(seconds_for(zone, Request("create", "", "t", tuple(vms))) for vms in gangs)


def times_of(seed: int, machines: int) -> list[float]:
    rng = random.Random(seed)
    features = [feature for feature in FEATURES if rng.random() < 0.5]
    zone = crowded_zone(rng, machines, creates := creates_of(seed, features), features)
    requests = (costly_request(rng, f"x{n}", creates) for n in range(REQUESTS_FOR_A_ZONE))
    return [seconds_for(zone, request) for request in requests]


def main(seeds: int = 30, *sizes: int) -> None:
    warm_up()
    for machines in sizes or (10, 100, 1000, 10_000):
        times = [seconds for seed in range(seeds) for seconds in times_of(seed, machines)]
        usual, rare, longest = np.percentile(times, [50, 99, 100])
        figure(
            f"{len(times)} requests on {machines:,} machines: median, p99, longest",
            f"{usual:.3f} s, {rare:.2f} s, {longest:.2f} s",
        )
        figure(
            "the longest, in plain gangs of 1,000", f"{longest / plain_gang_seconds(machines):.0f}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
