"""How few machines a workload needs."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from allocator.model.fleet import usable_amounts
from berth.analysis.demand import peak_demand
from berth.analysis.simulate import Simulation
from berth.analysis.trace import Trace
from berth.progress import progress
from schemas.ledger import Verdict, VmChange
from schemas.model import Machine
from schemas.settings import Setting

# The search gives up at this many times the given fleet, or the least that demand allows.
_MOST_GROWTH = 8


class SmallestFleet(Struct):
    zone: str
    given: int
    lower_bound: int
    """With fewer, peak demand for some resource exceeds all that they offer."""
    machines: list[Machine]


def smallest_fleet(
    trace: Trace, zone: str, policy: str, settings: Sequence[Setting] = ()
) -> SmallestFleet:
    """A fleet in the given mix on which no VM is refused or evicted, while one machine less fails.

    Packing is not monotonic, so a still smaller fleet may succeed by luck.
    """
    if any(profile.region for profile in trace.vms.profiles):
        raise ValueError("to size a fleet, each VM must name its zone, and not only a region")
    given = trace.machines[zone]
    mix = _Mix(given, {p.needs.machine_id for p in trace.vms.profiles if p.needs})
    lower_bound = _lower_bound(trace, zone, mix)
    limit = _MOST_GROWTH * max(lower_bound, len(given))
    too_few, enough, stride = lower_bound - 1, lower_bound, max(lower_bound // 100, 1)
    while failure := _first_failure(trace, zone, mix.take(enough), policy, settings):
        if enough == limit:
            raise ValueError(f"zone {zone}: even with {limit:,} machines like these, {failure}")
        too_few, enough, stride = enough, min(enough + stride, limit), 2 * stride
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        if _first_failure(trace, zone, mix.take(middle), policy, settings):
            too_few = middle
        else:
            enough = middle
    return SmallestFleet(zone, len(given), lower_bound, mix.take(enough))


class _Mix:
    """An endless order of the given machines and copies of them. Any head of it keeps their mix."""

    def __init__(self, given: Sequence[Machine], pinned: set[str]) -> None:
        kinds = [replace(machine, machine_id="", rack="") for machine in given]
        names = list(map(repr, kinds))
        totals, seen, places = Counter(names), Counter[str](), []
        for machine, name in zip(given, names, strict=True):
            places.append(-1 if machine.machine_id in pinned else seen[name] / totals[name])
            seen[name] += 1
        self._given, self._order = given, np.argsort(places, kind="stable").tolist()

    def __iter__(self) -> Iterator[Machine]:
        return itertools.cycle(self._given[index] for index in self._order)

    def take(self, count: int) -> list[Machine]:
        """In the given order, then the copies."""
        rounds, rest = divmod(count, len(self._given))
        chosen = [range(len(self._given))] * rounds + [sorted(self._order[:rest])]
        return [_copy(self._given[i], n) for n, indexes in enumerate(chosen) for i in indexes]


def _copy(machine: Machine, number: int) -> Machine:
    if not number:
        return machine
    rack = machine.rack and f"{machine.rack}+{number}"
    return replace(machine, machine_id=f"{machine.machine_id}+{number}", rack=rack)


def _lower_bound(trace: Trace, zone: str, mix: _Mix) -> int:
    vms, catalog = trace.vms, {vm_type.name: vm_type.size for vm_type in trace.types}
    # A VM that can wait need not run at the peak, and one of a reservation may state no size.
    here = ((n, p) for n, p in enumerate(vms.profiles) if p.zone == zone)
    rows = [n for n, p in here if (p.size or p.type) and not p.wait_seconds]
    sizes = [vms.profiles[row].size or catalog[vms.profiles[row].type] for row in rows]
    lacking = peak_demand(sizes, vms.starts[rows], vms.ends[rows])
    offered = {name for m in trace.machines[zone] for name, n in usable_amounts(m).items() if n > 0}
    if absent := lacking.keys() - offered:
        raise ValueError(f"zone {zone}: VMs ask for {min(absent)}, which no machine has")
    count, machines = 0, iter(mix)
    while not count or any(amount > 0 for amount in lacking.values()):
        count += 1
        for name, amount in usable_amounts(next(machines)).items():
            lacking[name] = lacking.get(name, 0) - amount
    return count


def _first_failure(
    trace: Trace, zone: str, machines: list[Machine], policy: str, settings: Sequence[Setting]
) -> str:
    rest = trace.lifetimes_known, trace.types, (), trace.states, trace.reservations
    trial = Trace({zone: machines}, trace.vms, (), *rest)
    simulation = Simulation(trial, policy, settings=settings)
    steps = progress(trial.steps(), len(trial), f"Trying {len(machines):,} machines", "requests")
    played = simulation.play(step for step in steps if step.zone == zone)
    for _, _, events in itertools.chain(played, simulation.finish()):
        for event in events:
            if (
                type(event) is Verdict
                and event.op in ("create", "reserve")
                and event.outcome == "rejected"
            ):
                return f"request {event.request_id!r} is rejected: {event.reason}"
            if type(event) is VmChange and event.cause == "preempted":
                return f"VM {event.vm.vm_id!r} is preempted"
    return ""
