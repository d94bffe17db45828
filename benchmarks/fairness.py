"""A bystander's latency while another tenant floods the zone, against that in an idle zone.

The two share the zone's one partition of `requests`. The flood is sent at once, while the bystander
creates one VM after another. Each flood has a zone of its own, and is cut off after some seconds.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from allocator.warm_up import warm_up
from benchmarks.report import figure, target
from berth import Client, Machine, Vm, size
from berth.local.broker import LocalKafka
from berth.local.processes import Processes
from schemas.codec import codec
from schemas.inputs import Request
from schemas.model import Group
from streams.kafka.connection import Connection
from streams.kafka.reading import read_all
from streams.kafka.topics import create_zone

MACHINES, RACKS = 10_000, 250
IDLE_SECONDS, FLOOD_SECONDS, PAUSE_SECONDS = 4, 12, 0.01
_vm_numbers = count()


def gangs(groups: tuple[Group, ...] = ()) -> Iterator[Request]:
    for number in range(200):
        names = [f"g{number}-{member}" for member in range(1000)]
        vms = tuple(Vm(name, size(2, 4), groups=groups) for name in names)
        yield Request("create", f"c{number}", "flood", vms)
        yield Request("delete", f"d{number}", "flood", tuple(map(Vm, names)))


def failing_searches() -> Iterator[Request]:
    """Each asks for one rack more than there are."""
    for number in range(1000):
        apart = (Group(f"a{number}", "apart", "rack"),)
        vms = tuple(Vm(f"s{n}", size(1 + n % 3, 4), groups=apart) for n in range(RACKS + 1))
        yield Request("create", f"c{number}", "flood", vms)


FLOODS: dict[str, Callable[[], Iterator[Request]]] = {
    "gangs": gangs,
    "spread-gangs": lambda: gangs((Group("s", "spread", "rack"),)),
    "failing-searches": failing_searches,
}


def latencies(client: Client, seconds: float) -> list[float]:
    found, end = [], time.monotonic() + seconds
    while (began := time.monotonic()) < end:
        decision = client.create(Vm(f"v{next(_vm_numbers)}", size(2, 4)))
        found.append(time.monotonic() - began)
        assert decision.outcome == "placed", decision
        time.sleep(PAUSE_SECONDS)
    return found


def measure(connection: Connection, zone: str) -> None:
    create_zone(connection, zone, partitions=1)
    flood, producer = codec(Request).encode_all(list(FLOODS[zone]())), connection.producer()

    def send() -> None:
        for value in flood:
            producer.produce(connection.topic(zone, "requests"), value, "flood")
        producer.flush()

    with (
        TemporaryDirectory() as state,
        Processes(connection, Path(state), [f"--zone={zone}", "--log-level=warning"]) as processes,
        Client(connection.bootstrap, zone=zone, tenant="bystander", timeout=300) as client,
    ):
        processes.start("reconciler")
        processes.start("agent")
        client.load_machines(
            [
                Machine(f"m{n}", size(64, 256), cluster=f"c{n % 10}", rack=f"r{n % RACKS}")
                for n in range(MACHINES)
            ]
        )
        latencies(client, 1)
        idle = latencies(client, IDLE_SECONDS)
        (sender := threading.Thread(target=send)).start()
        flooded = latencies(client, FLOOD_SECONDS)
        sender.join()
    answered = sum(m.key().startswith(b"flood/") for m in read_all(connection, zone, "decisions"))
    figure(f"{zone}: the flood's requests answered", f"{answered:,} of {len(flood):,}")
    for what, seconds in (("idle", idle), ("flooded", flooded)):
        median, p99, most = np.percentile(seconds, (50, 99, 100)) * 1000
        figure(
            f"{what}: ms at p50, p99 and most, of {len(seconds)}",
            f"{median:.0f}, {p99:.0f}, {most:.0f}",
        )
    target(
        "p99 flooded, over p99 idle", np.percentile(flooded, 99) / np.percentile(idle, 99), most=20
    )


def main() -> None:
    print(f"A bystander's latency, with {MACHINES:,} machines")
    warm_up()
    with LocalKafka() as kafka:
        for name in sys.argv[1:] or FLOODS:
            measure(Connection(kafka.bootstrap), name)


if __name__ == "__main__":
    main()
