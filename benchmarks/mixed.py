"""What groups, quotas and preemption add to the cost of a VM. In CPU time, with no broker."""

import gc
import sys
import time
from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain, islice, takewhile

from msgspec.structs import replace

from benchmarks.report import figure, target
from berth.analysis.generate import Recipe, generate
from berth.analysis.simulate import Simulation
from berth.analysis.trace import Step, Trace
from schemas.inputs import SPOT_PRIORITY, Request
from schemas.model import Amount, Needs, Quota, Resources, Vm

ROUNDS = 10
STEPS_IN_A_ROUND = 6000
LICENCE = (Amount("licence", 1000),)


def with_preemption(trace: Trace) -> Iterator[Step]:
    """At 70% full nothing would preempt, so urgent VMs need a licence, and all are taken.

    Each machine has one, held by a tiny VM, so every machine is a candidate for each eviction.
    """
    ((zone, machines),) = trace.machines.items()
    machines[:] = [replace(m, capacity=replace(m.capacity, custom=LICENCE)) for m in machines]
    holder = Resources(custom=LICENCE)

    def steps() -> Iterator[Step]:
        urgent, pins = set(), iter(machines)
        for step in trace.steps():
            request = step.record
            for machine in pins if step.time else ():
                vm = Vm(machine.machine_id, holder, needs=Needs(machine_id=machine.machine_id))
                yield Step(0.0, zone, Request("create", vm.vm_id, "holder", (vm,), SPOT_PRIORITY))
            if request.priority > 0 and step.time:
                request.vms = tuple(
                    replace(vm, size=replace(vm.size, custom=LICENCE)) for vm in request.vms
                )
                urgent.update(vm.vm_id for vm in request.vms)
            if request.op == "create" or request.vms[0].vm_id not in urgent:
                yield step

    return steps()


class Workload:
    def __init__(self, trace: Trace, steps: Iterator[Step], quotas: tuple[Quota, ...] = ()) -> None:
        self.simulation, self._steps = Simulation(trace, quotas=quotas), steps
        fill = takewhile(lambda step: not step.time, steps)
        deque(self.simulation.play(chain(fill, islice(steps, 20_000))), maxlen=0)
        self.seconds, self.counts = 0.0, Counter()

    def round(self) -> None:
        steps = list(islice(self._steps, STEPS_IN_A_ROUND))
        began = time.process_time()
        batches = [events for _, _, events in self.simulation.play(steps)]
        self.seconds += time.process_time() - began
        asked = [vm for step in steps if step.record.op == "create" for vm in step.record.vms]
        self.counts.update(asked=len(asked), grouped=sum(bool(vm.groups) for vm in asked))
        self.counts.update(getattr(event, "cause", "") for event in chain(*batches))

    def micros(self) -> float:
        return self.seconds / self.counts["asked"] * 1e6


def main(machines: int = 100_000) -> None:
    gc.disable()
    hours = 100_000 / machines
    trace = generate(Recipe(machines=machines, hours=hours))
    plain = Workload(trace, trace.steps())
    trace = generate(Recipe(machines=machines, hours=hours, grouped=0.2, urgent=0.01))
    mixed = Workload(trace, with_preemption(trace), (Quota("*", vms=10**6, cpu_millis=10**10),))
    for _ in range(ROUNDS):
        plain.round()
        mixed.round()
    shares = (
        f"{mixed.counts[name] / mixed.counts['asked']:.1%}"
        for name in ("grouped", "preempted", "placed")
    )
    figure("of the VMs asked for: in groups, preempted, placed", ", ".join(shares))
    figure(
        "a VM's create and delete: plain, mixed",
        f"{plain.micros():.0f} µs, {mixed.micros():.0f} µs",
    )
    target("mixed against plain", mixed.micros() / plain.micros(), most=3)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
