"""What NUMA nodes and GPUs add to a VM's cost in CPU time: `benchmarks.hardware [MACHINES]`."""

import gc
import sys
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from benchmarks.mixed import ROUNDS, Workload
from benchmarks.report import figure, target
from berth.analysis.generate import Recipe, generate
from berth.analysis.trace import Step
from schemas.model import Machine, Needs, Resources, Vm

_ONE_NODE, _TWO_NODES = Needs(numa_nodes=1), Needs(numa_nodes=2)


def with_two_nodes(machine: Machine) -> Machine:
    half = Resources(machine.capacity.cpu_millis // 2, machine.capacity.memory_bytes // 2)
    return replace(machine, numa_nodes=(half, half))


def bound_to_nodes(vm: Vm) -> Vm:
    return replace(vm, needs=_TWO_NODES if vm.size.cpu_millis >= 16_000 else _ONE_NODE)


def with_gpus(machine: Machine) -> Machine:
    return replace(machine, capacity=replace(machine.capacity, gpu_millis=8000))


def asking_for_gpus(vm: Vm) -> Vm:
    """A tenth of a GPU for each core, in whole devices from 1 on."""
    amount = vm.size.cpu_millis // 10
    amount -= amount % 1000 if amount > 1000 else 0
    return replace(vm, size=replace(vm.size, gpu_millis=amount))


def workload(
    machines: int, equip: Callable[[Machine], Machine], ask: Callable[[Vm], Vm]
) -> Workload:
    trace = generate(Recipe(machines=machines, hours=100_000 / machines))
    (fleet,) = trace.machines.values()
    fleet[:] = map(equip, fleet)

    def steps() -> Iterator[Step]:
        for step in trace.steps():
            if step.record.op == "create":
                step.record.vms = tuple(map(ask, step.record.vms))
            yield step

    return Workload(trace, steps())


def main(machines: int = 100_000) -> None:
    gc.disable()
    plain = workload(machines, replace, replace)
    others = {
        "NUMA nodes": workload(machines, with_two_nodes, bound_to_nodes),
        "GPUs": workload(machines, with_gpus, asking_for_gpus),
    }
    for _ in range(ROUNDS):
        for each in (plain, *others.values()):
            each.round()
    figure("a plain VM's create and delete", f"{plain.micros():.0f} µs")
    for name, each in others.items():
        placed = each.counts["placed"] / each.counts["asked"]
        figure(f"with {name}, and the share placed", f"{each.micros():.0f} µs, {placed:.1%}")
        target(f"{name} against plain", each.micros() / plain.micros(), most=3)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
