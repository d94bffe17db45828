"""What headroom and reservations add to a plain VM's cost: `benchmarks.promises [MACHINES]`.

In CPU time, with no broker. There is a reservation of four VMs for every ten machines.
"""

import gc
import sys
import time
from itertools import cycle, islice

from benchmarks.mixed import ROUNDS, Workload
from benchmarks.report import figure, target
from berth.analysis.generate import Recipe, generate
from schemas.inputs import ConfigChange, Request
from schemas.reservations import Reservation


def seconds_for(allocator, *records) -> float:
    began = time.process_time()
    allocator.handle_all(records)
    decisions = allocator.take_batch().decisions.values()
    assert {decision.outcome for decision in decisions} == {"applied"}
    return time.process_time() - began


def main(machines: int = 100_000) -> None:
    gc.disable()
    trace = generate(Recipe(machines=machines, hours=100_000 / machines))
    plain, promised = Workload(trace, trace.steps()), Workload(trace, trace.steps())
    (allocator,) = promised.simulation.allocators.values()
    creates = (step.record for step in trace.steps() if step.record.op == "create")
    reserves = [
        Request("reserve", f"r{n}", create.tenant, reservation=terms)
        for n, create in enumerate(islice(cycle(creates), machines // 10))
        for terms in [Reservation(f"r{n}", 4, end=1e10, size=create.vms[0].size)]
    ]
    seconds = seconds_for(allocator, *reserves)
    figure(f"one of {len(reserves):,} reservations", f"{seconds / len(reserves) * 1e3:.2f} ms")
    for headroom in (1, 2):
        setting = ConfigChange(
            "put_setting", f"s{headroom}", "failover_headroom", value=str(headroom)
        )
        seconds_for(allocator, setting)
        began = time.process_time()
        allocator.creating.headroom.look()
        figure(f"headroom {headroom}: the first proof", f"{time.process_time() - began:.2f} s")
        for workload in (plain, promised):
            workload.seconds = 0.0
            workload.counts.clear()
        for _ in range(ROUNDS // 2):
            plain.round()
            promised.round()
        assert promised.counts["placed"] == plain.counts["placed"]
        costs = f"{plain.micros():.0f} µs, {promised.micros():.0f} µs"
        figure(f"headroom {headroom}: a VM's create and delete, without and with", costs)
        target(
            f"headroom {headroom}: with against without", promised.micros() / plain.micros(), most=2
        )
    began = time.process_time()
    steps = sum(1 for _ in allocator.survey.steps())
    survived = allocator.survey.result[0].survives
    figure(
        f"finding that it survives {survived}, in {steps} steps",
        f"{time.process_time() - began:.2f} s",
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
