"""A trace with a tenth of its cores reserved and 20 fences: `benchmarks.reservations MACHINES VMS`.

Kinds of VM, each a tenant and a size, are drawn at random until their peaks make up that tenth.
Each gets a reservation for its peak before the trace begins. Beside that, the same kinds are
confined to as many whole machines as hold those peaks, and no fence hits one of these.
"""

import heapq
import random
import sys
from collections import Counter, deque
from collections.abc import Iterator

from msgspec.structs import replace

from benchmarks.report import figure
from berth.analysis.simulate import Simulation
from berth.analysis.trace import Step, Trace, load_trace
from schemas.inputs import InventoryChange, Request
from schemas.ledger import Verdict
from schemas.model import Needs, Vm
from schemas.reservations import Booking, Reservation
from schemas.settings import Setting
from schemas.validation import MAX_RESERVED

SHARE, FENCES = 0.1, 20
ASIDE = Needs(requires=("aside",), tolerates=("aside",))


def kind_of(request: Request) -> tuple:
    return request.tenant, request.vms[0].size


def reserved_kinds(trace: Trace, cores: float, rng: random.Random) -> dict[tuple, int]:
    running, peaks, kinds = Counter(), Counter(), {}
    for request in (step.record for step in trace.steps()):
        name = request.tenant, request.vms[0].vm_id
        if request.op == "create":
            running[kind := kinds.setdefault(name, kind_of(request))] += 1
            peaks[kind] = max(peaks[kind], running[kind])
        else:
            running[kinds.pop(name)] -= 1
    chosen = {}
    for kind, peak in rng.sample(list(peaks.items()), len(peaks)):
        if peak <= MAX_RESERVED and peak * kind[1].cpu_millis <= cores:
            chosen[kind], cores = peak, cores - peak * kind[1].cpu_millis
    return chosen


def machines_for(trace: Trace, peaks: dict[tuple, int]) -> set[str]:
    simulation, (zone,) = Simulation(trace), trace.machines
    sizes = [size for (_, size), peak in peaks.items() for _ in range(peak)]
    sizes.sort(key=lambda size: (size.cpu_millis, size.memory_bytes), reverse=True)
    creates = (Request("create", str(n), vms=(Vm(str(n), size),)) for n, size in enumerate(sizes))
    deque(simulation.play(Step(trace.first_start, zone, each) for each in creates), maxlen=0)
    return {vm.machine_id for vm in simulation.allocators[zone].zone.vms.values()}


def steps_of(
    trace: Trace, names: dict[tuple, str], fences: list[Step], aside: bool
) -> Iterator[Step]:
    for step in heapq.merge(trace.steps(), fences, key=lambda step: step.time):
        request = step.record
        if request.op == "create" and (name := names.get(kind_of(request))):
            terms = {"needs": ASIDE} if aside else {"reservation": name}
            request.vms = (replace(request.vms[0], **terms),)
        yield step


def tally(simulation: Simulation, steps: Iterator[Step]) -> Counter:
    counts = Counter()
    for _, _, events in simulation.play(steps):
        for event in events:
            if type(event) is Verdict and event.op in ("create", "reserve") and event.input:
                vm = event.input.vms[0] if event.input.vms else None
                whose = "promised" if vm and (vm.reservation or vm.needs == ASIDE) else event.op
                counts["failover" if event.input.actor else whose, event.outcome] += 1
            elif type(event) is Booking:
                counts[event.state] += 1
    return counts


def main(machines: str, vms: str) -> None:
    trace, rng = load_trace(machines, vms), random.Random(0)
    ((zone, fleet),) = trace.machines.items()
    cores = SHARE * sum(machine.capacity.cpu_millis for machine in fleet)
    peaks = reserved_kinds(trace, cores, rng)
    names = {kind: f"r{number}" for number, kind in enumerate(peaks)}
    kept = machines_for(trace, peaks)
    others = [machine for machine in fleet if machine.machine_id not in kept]
    times = sorted(rng.uniform(trace.first_start, trace.last_start) for _ in range(FENCES))
    fences = [
        Step(time, zone, InventoryChange("fenced", f"fence{time}", machine.machine_id))
        for time, machine in zip(times, rng.sample(others, FENCES), strict=True)
    ]
    reserves = [
        Step(trace.first_start, zone, Request("reserve", name, kind[0], reservation=terms))
        for kind, name in names.items()
        for terms in [Reservation(name, peaks[kind], end=trace.last_start + 1, size=kind[1])]
    ]
    settings = [Setting("failover_hold_percent", "100")]
    figure("reservations, and their VMs", f"{len(peaks):,}, {sum(peaks.values()):,}")
    figure("machines set aside, of all", f"{len(kept)}, {len(fleet)}")
    for aside in (False, True):
        if aside:
            tags = {"labels": ("aside",), "taints": ("aside",)}
            fleet[:] = [replace(m, **tags) if m.machine_id in kept else m for m in fleet]
        simulation = Simulation(trace, settings=settings)
        counts = tally(simulation, iter(() if aside else reserves))
        counts += tally(simulation, steps_of(trace, names, fences, aside))
        how = "machines set aside" if aside else "reservations"
        for whose, what in (("promised", "their creates"), ("create", "other creates")):
            placed, rejected = counts[whose, "placed"], counts[whose, "rejected"]
            figure(f"{how}: {what} placed, rejected", f"{placed:,}, {rejected:,}")
        figure(f"{how}: VMs that waited after a fence", f"{counts['failover', 'waiting']:,}")
        if not aside:
            refused = counts["reserve", "rejected"]
            figure("reservations refused, and events at risk", f"{refused}, {counts['at_risk']}")


if __name__ == "__main__":
    main(*sys.argv[1:])
