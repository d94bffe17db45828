"""The goals of a plan: empty machines, mended flaws, and room for a type."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from allocator.defrag.bound import fewest_machines
from allocator.defrag.clearing import Clearing
from allocator.defrag.emptying import Emptying
from allocator.defrag.plan import Plan, Room, Usage, in_order
from allocator.defrag.repairing import Repairing
from allocator.defrag.sketch import Move, Sketch
from allocator.flaws.tracker import Flaws
from allocator.hardware.fitting import parts_matter
from allocator.model.columns import CPU, EVERY, NOWHERE
from allocator.model.zone import Zone, size_of
from schemas.ledger import VmChange
from schemas.model import Needs, Vm, VmType

# Each search looks into a few hosts. After so many in a row that find none, there is no more room.
_SEARCHES = 32


def plan_emptying(
    zone: Zone,
    budget: int,
    machines: int | None = None,
    density: float | None = None,
    any_vm: bool = False,
) -> Plan:
    """Stops at that many machines or that density. With neither, it mends flaws first."""

    def is_done() -> bool:
        if machines is not None:
            return emptying.machines_saved >= machines
        cpu_in_use = zone.cpu_of_machines_in_use - emptying.cpu_saved
        return density is not None and zone.cpu_allocated >= density * cpu_in_use

    with _Draft(zone, any_vm) as sketch:
        if has_no_goal := machines is None and density is None:
            sketch.repair(budget)
        emptying = Emptying(sketch, budget, counts_cores=density is not None)
        emptying.is_done = is_done
        emptying.run()
        return sketch.plan(has_no_goal or is_done())


def plan_repairs(zone: Zone, budget: int, any_vm: bool = False) -> Plan:
    with _Draft(zone, any_vm) as sketch:
        sketch.repair(budget)
        plan = sketch.plan(goal_met=False)
        return replace(plan, goal_met=not plan.flaws_after)


def plan_relief(zone: Zone, machine_ids: Iterable[str]) -> Plan:
    """Moves just enough VMs off those of the machines that are overfull."""
    slots = [zone.fleet.slot_of[machine_id] for machine_id in machine_ids]
    with _Draft(zone) as sketch:
        repairing = Repairing(sketch, len(zone.vms))
        for slot in slots:
            repairing.relieve(slot)
        plan = sketch.plan(goal_met=False)
        return replace(plan, goal_met=not {*slots} & {*sketch.flaws.overfull})


def plan_room(
    zone: Zone, budget: int, vm_type: VmType, count: int, tenant: str, any_vm: bool = False
) -> Plan:
    """Makes `count` VMs of the type fit at once, or as many as `budget` moves allow."""
    vm = Vm("", vm_type.size, vm_type.name, vm_type.needs)
    claim = VmChange("placed", tenant, vm, "", "", "", 0, 0, zone.now)
    with _Draft(zone, any_vm) as sketch:
        before = after = _reserve_room(sketch, claim)
        clearing = Clearing(sketch)
        while after < count:
            mark, earlier = sketch.mark(), len(sketch.moves)
            slot = _clear_one(clearing, claim)
            if slot == NOWHERE or len(sketch.moves) > budget:
                sketch.roll_back(mark)
                break
            sketch.moves[earlier:] = [m._replace(serves=slot) for m in sketch.moves[earlier:]]
            after += _fill(sketch, claim, slot)
        return replace(sketch.plan(after >= count), room=Room(count, before, after))


class _Draft(Sketch):
    """A sketch that becomes a plan."""

    def __init__(self, zone: Zone, any_vm: bool = False) -> None:
        super().__init__(zone, any_vm=any_vm)
        self.flaws = Flaws(self.placer.limiter).look_at_all()
        self._flaws_before = len(self.flaws)

    def repair(self, budget: int) -> None:
        for _, task in Repairing(self, budget).tasks(self.flaws):
            if len(self.moves) < budget:
                task()

    def plan(self, goal_met: bool) -> Plan:
        zone, fleet, moves = self.zone, self.fleet, self.moves[:]
        counts = Counter({slot: zone.residents.count(slot) for slot in zone.residents})
        counts.subtract(move.source for move in moves)
        counts.update(move.destination for move in moves)
        in_use = list(+counts)
        cpu = sum(fleet.machines.capacity[CPU, in_use].tolist())
        sources = dict.fromkeys(move.source for move in moves)
        return Plan(
            zone=zone.name,
            vms=len(zone.vms),
            before=Usage(len(zone.residents), zone.packing_density),
            after=Usage(len(in_use), zone.cpu_allocated / cpu if cpu else None),
            fewest_machines=fewest_machines(zone),
            moves=in_order(zone, moves, _more_than_room_matters(self)),
            emptied=tuple(fleet.records[slot].machine_id for slot in sources if not counts[slot]),
            goal_met=goal_met,
            flaws_before=self._flaws_before,
            flaws_after=self._flaws_after(moves),
        )

    def _flaws_after(self, moves: Sequence[Move]) -> int:
        """Machines that are closed look overfull, so it makes the moves again with none closed."""
        if self._flaws_before:
            self.roll_back(0)
            for move in moves:
                self.move(move.vm, move.destination)
            self.flaws = Flaws(self.placer.limiter).look_at_all()
        return len(self.flaws)


def _reserve_room(sketch: Sketch, claim: VmChange) -> int:
    """Counts the copies that fit already, and keeps moves from using up their room."""
    fleet, able = sketch.fleet, sketch.engine.suitable(claim)
    for limit in sketch.limits(claim):
        able &= limit.mask(fleet, EVERY)
    demand = fleet.demand(size_of(claim))
    copies = (fleet.machines.free[demand > 0] // demand[demand > 0, None]).min(axis=0)
    slots = np.flatnonzero(able & (copies > 0))
    if _more_than_room_matters(sketch, claim.vm.needs):
        return sum(_fill(sketch, claim, slot) for slot in slots.tolist())
    for slot in slots.tolist():
        sketch.reserve(slot, size_of(claim), copies.item(slot))
    return sum(copies[slots].tolist())


def _more_than_room_matters(sketch: Sketch, needs: Needs | None = None) -> bool:
    return sketch.engine.rulebook.reads_usage or parts_matter(sketch.fleet, needs)


def _fill(sketch: Sketch, claim: VmChange, slot: int) -> int:
    copies = 0
    while sketch.admits(claim, slot):
        sketch.add(claim, slot)
        copies += 1
    return copies


def _clear_one(clearing: Clearing, claim: VmChange) -> int:
    for _ in range(_SEARCHES):
        if (slot := clearing.clear_for(claim)) != NOWHERE:
            return slot
    return NOWHERE
