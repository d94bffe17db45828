"""Which rows lie in reserved room only for now, and which of them must go when it is wanted."""

from collections.abc import Iterable

import numpy as np

from allocator.hardware.fitting import free_on
from allocator.model import columns as col
from allocator.model.columns import Ints, Mask
from allocator.model.zone import Zone
from allocator.preempting.victims import victims_among
from allocator.table import layout as at
from allocator.table.layout import NO_ROW, State
from allocator.table.trial import Trial
from schemas.compiled import direct, kernel
from schemas.ledger import VmChange

NOT_SPOT = -(1 << 40)
"""In place of `evictable_below`: no VM counts as spot."""


@kernel
def _room_without(
    state: State, slots: Ints, reserved_goes: Mask, passing_goes: bool, below: int, rooms: Ints
) -> None:
    for index, slot in enumerate(slots):
        for resource in range(len(rooms)):
            rooms[resource, index] = state.free[resource, slot]
        row = state.facts[col.FIRST_ROW, slot]
        while row != NO_ROW:
            entry = state.rows[row]
            shape, is_passing = state.shapes[entry.shape], entry.kind in (at.HELD, at.LEAVING)
            goes = (shape.reserved and reserved_goes[index]) or (is_passing and passing_goes)
            if entry.effects & at.ROOM and (goes or (shape.priority < below and not is_passing)):
                for resource in range(len(rooms)):
                    rooms[resource, index] += state.demands[entry.shape, resource]
            row = entry.after


_find_rooms = direct(_room_without)


def room_without(
    zone: Zone, slots: Ints, reserved_goes: Mask, passing_goes: bool, below: int
) -> Ints:
    """By resource and machine: what would be free without some rows.

    Those are reservations' on the marked machines, holds and remnants, and VMs below a priority.
    """
    rooms = np.empty((len(zone.fleet.resources), len(slots)), np.int64)
    _find_rooms(zone.table.state(), slots, reserved_goes, passing_goes, below, rooms)
    return rooms


def in_the_way(zone: Zone, slot: int, wanted: Mask | bool = True) -> tuple[list[VmChange], bool]:
    """The spot VMs that overfill a machine, and whether copies that have yet to go still would.

    Only the amounts that are `wanted`, in the order of `free_on`, count.
    """
    table, fleet = zone.table, zone.fleet
    spot = victims_among(table, table.rows_on(slot), zone.settings.evictable_below)
    leaving = [row for row in table.rows_on(slot, at.LEAVING).tolist() if table.takes_room(row)]
    with Trial(table) as trial:

        def overfills(rows: list[int]) -> bool:
            mark, least = trial.mark(), np.minimum(free_on(fleet, slot), 0)
            for row in rows:
                trial.put_back(row, at.ROOM)
            if is_over := bool(((free_on(fleet, slot) < least) & wanted).any()):
                trial.roll_back(mark)
            return is_over

        trial.lift([*(victim.row for victim in spot), *leaving], at.ROOM)
        victims = [table.vm(each.row) for each in reversed(spot) if overfills([each.row])]
        return victims[::-1], overfills(leaving)


def make_way(
    zone: Zone, claim: VmChange, slot: int, holds: list[int], behind: Iterable[int]
) -> tuple[list[VmChange], bool]:
    """The same for a VM that takes its seat in promised room. These holds give way to it.

    Spot VMs may stay in other earmarks only if those still lend their room. Copies that have yet
    to go may also stay in the earmarks that are `behind` it.
    """
    with Trial(zone.table) as trial:
        trial.lift([*rows_that_lend(zone, slot), *holds], at.ROOM)
        before = free_on(zone.fleet, slot)
        trial.add_seated(claim, slot)
        wanted = free_on(zone.fleet, slot) < before
        victims, waits = in_the_way(zone, slot, wanted)
        if waits:
            trial.lift(behind, at.ROOM)
            waits = in_the_way(zone, slot, wanted)[1]
        return victims, waits


def rows_that_lend(zone: Zone, slot: int) -> list[int]:
    here = zone.bookings.on_slot.get(slot, ())
    return [booked.rows[n] for booked, n in here if zone.now < booked.lends_until(zone.settings)]
