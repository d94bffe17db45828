"""Moves earmarks aside for something that fits nowhere else, or lends it their room."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby

import numpy as np

from allocator.model import columns as col
from allocator.model.columns import NOWHERE
from allocator.model.zone import size_of
from allocator.placing.placer import Placer, largest_first
from allocator.placing.plan import Plan
from allocator.recorder import Recorder
from allocator.reserving.earmarking import Earmarking, Place
from allocator.reserving.finding import find
from allocator.reserving.lending import NOT_SPOT, room_without
from allocator.reserving.units import Unit
from allocator.rules.enough_resources import enough_resources
from allocator.table.interning import terms_of
from schemas.ledger import VmChange

_MACHINES_TRIED = 16


class Shifting:
    def __init__(self, recorder: Recorder, placer: Placer) -> None:
        self._recorder, self._zone, self._placer = recorder, recorder.zone, placer
        self._failed: set[Hashable] = set()
        self._version = -1

    def plan(self, claims: Sequence[VmChange]) -> Plan | None:
        """It gives the claims their seats."""
        zone, first = self._zone, claims[0]
        if not zone.bookings.on_slot:
            return None
        if zone.table.log or self._placer.limiter.also or first.failed_on:
            return _shift_for(self._placer, claims)
        if self._version != self._recorder.version:
            self._failed, self._version = set(), self._recorder.version
        kind = first.tenant, first.priority, *(terms_of(claim.vm) for claim in claims)
        if kind not in self._failed and (plan := _shift_for(self._placer, claims)):
            return plan
        self._failed.add(kind)
        return None


def _shift_for(placer: Placer, claims: Sequence[VmChange]) -> Plan | None:
    slots, seats = [NOWHERE] * len(claims), [claim.seat for claim in claims]
    with Earmarking(placer, is_gentle=True) as plan:
        for index in largest_first(claims):
            if (slot := placer.choose(claims[index])) != NOWHERE:
                row = plan.add(claims[index], slot)
            elif found := _shift_for_vm(plan, claims[index]):
                slot, row = found
            else:
                return None
            slots[index], seats[index] = slot, placer.zone.table.seat_of(row)
        for claim, seat in zip(claims, seats, strict=True):
            claim.seat = seat
        return Plan(slots, earmarks=plan.events())


def shift_for_unit(plan: Earmarking, unit: Unit) -> bool:
    below = plan.zone.settings.evictable_below
    for slot in _promising(plan, unit.booked.claim(), below):
        mark, units = plan.mark(), plan.take_up_all(slot)
        left = plan.put_all(slot, units | {unit: Place(slot, None, 0)})
        if unit in left:  # those that start earlier have had their pick
            plan.roll_back(mark)
            units = plan.take_up_all(slot)
            left = plan.put_all(slot, {unit: Place(slot, None, 0)}) or plan.put_all(slot, units)
        if not any(each.booked is unit.booked for each in left) and find_all(plan, left):
            return True
        plan.roll_back(mark)
    return False


def find_all(plan: Earmarking, units: Sequence[Unit]) -> bool:
    runs = groupby(units, lambda unit: unit.booked)
    return not any(find(plan, list(run)) for _, run in runs)


def _shift_for_vm(plan: Earmarking, claim: VmChange) -> tuple[int, int] | None:
    for slot in _promising(plan, claim, NOT_SPOT):
        mark, units = plan.mark(), plan.take_up_all(slot)
        if plan.placer.admits(claim, slot):
            row = plan.add(claim, slot)
            if find_all(plan, plan.put_all(slot, units)):
                return slot, row
        plan.roll_back(mark)
    return None


def _promising(plan: Earmarking, claim: VmChange, below: int) -> Iterator[int]:
    """Machines that it might fit without their earmarks, those that lack least first."""
    zone, limiter = plan.zone, plan.placer.limiter
    (free, _, facts), demand = zone.fleet.machines, zone.fleet.demand(size_of(claim))
    slots = np.fromiter(zone.bookings.on_slot, np.int64, len(zone.bookings.on_slot))
    slots = slots[limiter.allowed(claim, limiter.hard(claim))[slots]]
    rooms = room_without(zone, slots, np.ones(len(slots), bool), False, below)
    slots = slots[enough_resources(rooms, col.EVERY, demand)]
    nearness = np.min([free[r, slots] / demand[r] for r in np.flatnonzero(demand)], axis=0)
    yield from slots[np.lexsort((facts[col.RANK, slots], -nearness))][:_MACHINES_TRIED].tolist()
