"""Machines whose VMs use more than they, their nodes or their devices offer."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from allocator.hardware.fitting import free_on
from allocator.hardware.parts import FREE, PER_NODE
from allocator.hardware.usage import usage_of_parts
from allocator.model.columns import DEVICES, FIRST_PART, NODES, Ints
from allocator.model.fleet import Fleet
from allocator.model.zone import Zone
from allocator.table.layout import HELD, PLACED, RESERVED, ROOM
from allocator.table.trial import Trial
from schemas.units import describe, number_text

_MOST_NAMED = 4


def overfull_slots(zone: Zone, trial: Trial) -> Ints:
    """It leaves their holds and earmarks lifted, since those may exceed what is free."""
    slots = _short_of_room(zone.fleet).tolist()
    lift_rows_on(zone, trial, zone.waitlist.holders.keys() & slots, HELD)
    lift_rows_on(zone, trial, zone.bookings.on_slot.keys() & slots, RESERVED)
    return _short_of_room(zone.fleet) if trial.mark() else np.array(slots, np.int64)


def lift_rows_on(zone: Zone, trial: Trial, slots: Iterable[int], kind: int) -> None:
    for slot in slots:
        trial.lift(zone.table.rows_on(slot, kind).tolist(), ROOM if kind == RESERVED else PLACED)


def _short_of_room(fleet: Fleet) -> Ints:
    is_short, facts = (fleet.machines.free < 0).any(axis=0), fleet.machines.facts
    if fleet.has_parts and len(parts := np.flatnonzero(fleet.hardware.parts[:, FREE] < 0)):
        first = facts[FIRST_PART]
        end = first + PER_NODE * facts[NODES] + facts[DEVICES]
        is_short |= np.searchsorted(parts, first) < np.searchsorted(parts, end)
    return np.flatnonzero(is_short)


def shortfall_on(fleet: Fleet, slot: int) -> Ints:
    """For each resource, and then for each part."""
    return np.maximum(-free_on(fleet, slot), 0)


def excess_text(fleet: Fleet, slot: int) -> str:
    free, offers = (table[:, slot].tolist() for table in fleet.machines[:2])
    of_the_whole = [
        f"its VMs use {describe(name, offer - left)}, and it offers {number_text(name, offer)}"
        for name, left, offer in zip(fleet.resources, free, offers, strict=True)
        if left < 0
    ]
    of_parts = (
        f"its VMs use {describe(part.resource, part.used)} on {part.name},"
        f" which offers {number_text(part.resource, part.usable)}"
        for part in usage_of_parts(fleet, slot)
        if part.used > part.usable
    )
    return "; ".join(islice(of_the_whole or of_parts, _MOST_NAMED))
