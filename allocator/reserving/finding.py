"""Looks for room for earmarks: free room first, and then room that they may share."""

from collections.abc import Collection, Sequence

import numpy as np

from allocator.hardware.fitting import most_copies
from allocator.model import columns as col
from allocator.model.bookings import Booked
from allocator.model.columns import EVERY, NOWHERE, Ints
from allocator.model.zone import size_of
from allocator.reserving.earmarking import Earmarking
from allocator.reserving.lending import NOT_SPOT, room_without
from allocator.reserving.units import Unit
from allocator.rules.enough_resources import enough_resources

# Beyond one for each earmark, so many machines with shared room are looked at.
_MORE_MACHINES = 64


def find(
    plan: Earmarking, units: Sequence[Unit], among: Collection[int] | None = None
) -> list[Unit]:
    """For units of one reservation. Returns those that are left without room.

    Shared room is looked for only `among` those machines, if any are given.
    """
    booked, mark = units[0].booked, plan.mark()
    left = _by_the_policy(plan, units)
    if not left or not (slots := _with_shared_room(plan, booked, len(units), among)):
        return left
    if any(group.rule == "together" for group in booked.claim().vm.groups):
        plan.roll_back(mark)  # free room alone may have drawn the group to the wrong domain
        left = list(units)
    with plan.sharing(booked, slots):
        return _by_the_policy(plan, left)


def out_of_the_way(plan: Earmarking, units: Sequence[Unit]) -> list[Unit]:
    """Fills machines with no VM, the last ones first, so that the holes in others stay for VMs."""
    claim, fleet, left = units[0].booked.claim(), plan.zone.fleet, list(reversed(units))
    if claim.vm.groups:
        return list(units)
    (free, capacity, facts), limiter = fleet.machines, plan.placer.limiter
    is_idle = limiter.allowed(claim, limiter.hard(claim)) & (facts[col.VM_COUNT] == 0)
    is_idle &= enough_resources(free, EVERY, fleet.demand(size_of(claim)))
    if plan.placer.engine.spares_gpus(claim):
        is_idle &= capacity[fleet.resources.index("gpu")] == 0
    slots = np.flatnonzero(is_idle)
    for slot in _least(slots, -facts[col.RANK, slots], len(units)):
        copies = most_copies(fleet, np.array([slot]), size_of(claim), claim.vm.needs).item()
        while left and copies and plan.try_on(left[-1], slot):
            left.pop()
            copies -= 1
        if not left:
            break
    return left[::-1]


def _by_the_policy(plan: Earmarking, units: Sequence[Unit]) -> list[Unit]:
    claim = units[0].booked.claim()
    for index, unit in enumerate(units):
        if (slot := plan.placer.choose(claim)) == NOWHERE or not plan.try_on(unit, slot):
            return list(units[index:])
    return []


def _with_shared_room(
    plan: Earmarking, booked: Booked, wanted: int, among: Collection[int] | None
) -> list[int]:
    """The most promising machines."""
    zone, claim, limiter = plan.zone, booked.claim(), plan.placer.limiter
    fleet, below = zone.fleet, zone.settings.evictable_below
    if zone.table.lowest_priority() >= below or not plan.lies_over_spot(booked):
        below = NOT_SPOT
    is_shared = np.zeros(fleet.machines.facts.shape[1], bool)
    is_shared[_machines_of_other_periods(plan, booked)] = True
    is_hopeful = is_shared | (below != NOT_SPOT)
    if not plan.is_gentle:
        stopping = (fleet.slot_of[machine_id] for machine_id, _ in zone.remnants.stopping)
        is_hopeful[[*zone.waitlist.holders, *stopping]] = True
    slots = np.flatnonzero(is_hopeful) if among is None else np.fromiter(among, np.int64)
    if not len(slots := slots[is_hopeful[slots]]):
        return []
    slots = slots[limiter.allowed(claim, limiter.hard(claim))[slots]]
    rooms = room_without(zone, slots, is_shared[slots], not plan.is_gentle, below)
    demand = fleet.demand(size_of(claim))
    copies = np.min([rooms[r] // demand[r] for r in np.flatnonzero(demand)], axis=0)
    slots, copies = slots[copies > 0], np.minimum(copies[copies > 0], wanted)
    keys = fleet.machines.facts[col.RANK, slots] - (copies << 32)
    return _least(slots, keys, wanted + _MORE_MACHINES)


def _machines_of_other_periods(plan: Earmarking, booked: Booked) -> list[int]:
    zone, table, slots = plan.zone, plan.zone.table, []
    ends_vms = booked.booking.reservation.ends_vms
    for other in zone.bookings.values() if ends_vms else zone.bookings.ending_vms:
        if booked.may_share_with(other):
            tenant = other.booking.tenant
            rows = [*other.rows.values(), *(table.find(tenant, vm_id) for vm_id in other.vms)]
            slots += table.state().rows["slot"][rows].tolist()
    return slots


def _least(slots: Ints, keys: Ints, count: int) -> list[int]:
    few = np.argpartition(keys, count)[:count] if len(keys) > count else np.arange(len(keys))
    return list(slots[few[np.argsort(keys[few])]].tolist())
