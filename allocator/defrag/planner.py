"""The two goals: empty machines, and room for a type."""

from collections import Counter

import numpy as np

from allocator.defrag.bound import fewest_machines
from allocator.defrag.clearing import Clearing
from allocator.defrag.emptying import Emptying
from allocator.defrag.plan import Plan, Room, Usage, in_order
from allocator.defrag.sketch import Sketch
from allocator.hardware.fitting import parts_matter
from allocator.model.columns import CPU, EVERY, NOWHERE
from allocator.model.zone import Zone, size_of
from schemas.ledger import VmChange
from schemas.model import Needs, Vm, VmType

# Each search looks into a few hosts. After so many in a row that find none, there is no more room.
_SEARCHES = 32


def plan_emptying(
    zone: Zone, budget: int, machines: int | None = None, density: float | None = None
) -> Plan:
    """Empties as many machines as `budget` moves allow, or stops at that many or that density."""
    with Sketch(zone) as sketch:
        emptying = Emptying(sketch, budget, machines, density)
        emptying.run()
        met = emptying.is_done() or (machines is None and density is None)
        return _plan(sketch, emptying.served, met)


def plan_room(zone: Zone, budget: int, vm_type: VmType, count: int, tenant: str) -> Plan:
    """Makes `count` VMs of the type fit at once, or as many as `budget` moves allow."""
    vm = Vm("", vm_type.size, vm_type.name, vm_type.needs)
    claim = VmChange("placed", tenant, vm, "", "", "", 0, 0, zone.now)
    with Sketch(zone) as sketch:
        before = after = _reserve_room(sketch, claim)
        sketch.close_troubled()
        clearing, served = Clearing(sketch), list[int]()
        while after < count:
            mark = sketch.mark()
            slot = _clear_one(clearing, claim)
            if slot == NOWHERE or len(sketch.moves) > budget:
                sketch.roll_back(mark)
                break
            served += [slot] * (len(sketch.moves) - len(served))
            after += _fill(sketch, claim, slot)
        return _plan(sketch, served, after >= count, Room(count, before, after))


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


def _plan(sketch: Sketch, served: list[int], goal_met: bool, room: Room | None = None) -> Plan:
    zone, fleet = sketch.zone, sketch.fleet
    counts = Counter({slot: zone.residents.count(slot) for slot in zone.residents})
    counts.subtract(move.source for move in sketch.moves)
    counts.update(move.destination for move in sketch.moves)
    in_use = list(+counts)
    cpu = sum(fleet.machines.capacity[CPU, in_use].tolist())
    sources = dict.fromkeys(move.source for move in sketch.moves)
    return Plan(
        zone=zone.name,
        vms=len(zone.vms),
        before=Usage(len(zone.residents), zone.packing_density),
        after=Usage(len(in_use), zone.cpu_allocated / cpu if cpu else None),
        fewest_machines=fewest_machines(zone),
        moves=in_order(zone, sketch.moves, served, _more_than_room_matters(sketch)),
        emptied=tuple(fleet.records[slot].machine_id for slot in sources if not counts[slot]),
        goal_met=goal_met,
        room=room,
    )
