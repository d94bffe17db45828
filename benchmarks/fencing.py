"""What it costs to fence a cluster, and whether other requests are answered meanwhile."""

import gc
import sys
import time
from collections import Counter
from itertools import count, islice

from allocator.reconcile import Allocator
from benchmarks.engine import Churn
from benchmarks.report import figure, target
from benchmarks.rig import ZONE, running_zone
from berth import Client, Vm, size
from berth.analysis.generate import Recipe, generate
from berth.local.broker import LocalKafka
from schemas.inputs import InventoryChange, Request
from schemas.ledger import VmChange
from streams.kafka.connection import Connection
from streams.reconciler.leader import FAILOVER_STEP

CLUSTERS_FENCED = 3
REQUESTS_THROUGH_KAFKA = 150_000


def cost(machines: int) -> None:
    """In CPU time. Each cluster's own VMs are first created anew, plainly, and deleted again."""
    churn = Churn(machines)
    zone = churn.allocator.zone
    allocator, names = Allocator(zone, engine=churn.engine, failover_step=FAILOVER_STEP), count()
    load = Counter()
    for slot, residents in zone.residents.items():
        load[zone.fleet.records[slot].cluster] += len(residents)
    creating = fencing = 0.0
    causes, created = Counter(), 0
    for cluster, _ in load.most_common(CLUSTERS_FENCED):
        members = [m.machine_id for m in zone.fleet.records.values() if m.cluster == cluster]
        sizes = [vm.vm.size for name in members for vm in zone.residents_of(name)]
        creates = [Request("create", f"c{n}", vms=(Vm(f"c{n}", s),)) for s, n in zip(sizes, names)]  # noqa: B905
        began = time.process_time()
        for request in creates:
            allocator.handle(request)
        allocator.take_batch()
        creating, created = creating + time.process_time() - began, created + len(creates)
        for request in creates:
            allocator.handle(Request("delete", f"d{next(names)}", vms=request.vms))
        allocator.take_batch()
        began = time.process_time()
        for name in members:
            allocator.handle(InventoryChange("fenced", f"f{next(names)}", name))
        events = allocator.take_batch().events
        while allocator.has_work:
            events += allocator.take_batch().events
        fencing += time.process_time() - began
        causes.update(event.cause for event in events if type(event) is VmChange)
    each_create, each_failover = creating / created, fencing / causes.total()
    figure(f"VMs of {CLUSTERS_FENCED} clusters of {len(members)} machines", str(dict(causes)))
    figure(
        "a plain create, a failover", f"{each_create * 1e6:.0f} µs, {each_failover * 1e6:.0f} µs"
    )
    target("a failover against a plain create", each_failover / each_create, most=3)


def meanwhile(machines: int) -> None:
    """Through Kafka: one client asks for one VM after another, before and during a failover."""
    trace = generate(Recipe(machines=machines, hours=0.1))
    cluster_of = {machine.machine_id: machine.cluster for machine in trace.machines[ZONE]}
    with LocalKafka() as kafka:
        connection = Connection(kafka.bootstrap)
        with (
            running_zone(connection, trace) as (_, driver),
            Client(kafka.bootstrap, zone=ZONE, tenant="probe", timeout=120) as client,
        ):
            driver.play(islice(trace.steps(), REQUESTS_THROUGH_KAFKA))
            with client.placements(from_start=True) as placements:
                load = Counter(cluster_of[p.machine_id] for p in placements.catch_up())
                ((cluster, vms),) = load.most_common(1)
                names = (f"p{n}" for n in count())

                def probe() -> tuple[int, float]:
                    began = time.monotonic()
                    decision = client.create(Vm(next(names), size(1, 1)))
                    return decision.sequence, time.monotonic() - began

                quiet = max(probe()[1] for _ in range(30))
                members = [name for name, home in cluster_of.items() if home == cluster]
                client.change_machines("fenced", *members)
                probes = [probe() for _ in range(100)]
                moved = [p for p in placements.catch_up() if p.cause == "restarted"]
    during = [wait for sequence, wait in probes if sequence < moved[-1].sequence]
    figure("VMs in the cluster, and restarted", f"{vms:,}, {len(moved):,}")
    figure("the failover took", f"{moved[-1].time - moved[0].time:.1f} s")
    target("requests answered, one after another, before it ended", len(during), least=2)
    figure("the longest wait: before, during", f"{quiet:.2f} s, {max(during, default=0):.2f} s")


def main(machines: int = 100_000) -> None:
    meanwhile(machines)
    gc.disable()
    cost(machines)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
