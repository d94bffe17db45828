"""A trial in which earmarks move. What it arrives at is then recorded as events.

On each machine, the earmarks that may be wanted at one time fit beside the VMs that are not spot.
Free room counts every row, so it is below zero where spot VMs or other periods share an earmark's.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from allocator.hardware.fitting import free_on
from allocator.model.bookings import Booked
from allocator.model.columns import NOWHERE
from allocator.model.zone import size_of
from allocator.placing.placer import Placer
from allocator.placing.seating import is_sound_seat
from allocator.reserving.units import Unit, in_line
from allocator.table import layout as at
from allocator.table.trial import Trial
from schemas.model import Seat
from schemas.reservations import Earmark


class Place(NamedTuple):
    slot: int
    seat: Seat | None
    row: int


_NO_PLACE = Place(NOWHERE, None, at.NO_ROW)


class Earmarking(Trial):
    def __init__(self, placer: Placer, is_gentle: bool = False, new: Booked | None = None) -> None:
        """A gentle one puts no earmark where that would mean a notice or a wait that is not due.

        `new` is a reservation whose terms are not promised yet, so it may not take held room.
        """
        super().__init__(placer.zone.table)
        self.placer, self.zone, self.is_gentle, self._new = placer, placer.zone, is_gentle, new
        self._moved: dict[Unit, Place] = {}
        self._arrived: dict[int, set[Unit]] = {}
        self._undo: list[tuple[int, Unit, Place | None]] = []

    def roll_back(self, mark: int) -> None:
        super().roll_back(mark)
        while self._undo and self._undo[-1][0] >= mark:
            _, unit, before = self._undo.pop()
            if before is None:
                del self._moved[unit]
            else:
                self._moved[unit] = before

    def events(self) -> list[Earmark]:
        records, events = self.zone.fleet.records, []
        for booked, number in in_line(self._moved):
            slot, seat, _ = self._moved[Unit(booked, number)]
            machine_id = "" if slot == NOWHERE else records[slot].machine_id
            earmark = Earmark(*booked.key, number, machine_id, seat)
            if earmark != booked.earmarks.get(number, Earmark(*booked.key, number)):
                events.append(earmark)
        return events

    def place_of(self, unit: Unit) -> Place:
        if unit in self._moved or (earmark := unit.booked.earmarks.get(unit.number)) is None:
            return self._moved.get(unit, _NO_PLACE)
        slot = self.zone.fleet.slot_of[earmark.machine_id]
        return Place(slot, earmark.seat, unit.booked.rows[unit.number])

    def on(self, slot: int) -> list[Unit]:
        known = {Unit(*each) for each in self.zone.bookings.on_slot.get(slot, ())}
        known |= self._arrived.get(slot, set())
        return in_line(unit for unit in known if self.place_of(unit).slot == slot)

    def take_up(self, unit: Unit) -> Place:
        """Returns where it was."""
        self._undo.append((self.mark(), unit, self._moved.get(unit)))
        self.lift([(before := self.place_of(unit)).row])
        self._moved[unit] = _NO_PLACE
        return before

    def put(self, unit: Unit, slot: int, seat: Seat | None) -> None:
        self._undo.append((self.mark(), unit, self._moved.get(unit)))
        row = self.add_seated(replace(unit.booked.claim(), seat=seat), slot, at.EARMARKED)
        self._moved[unit] = Place(slot, seat, row)
        self._arrived.setdefault(slot, set()).add(unit)

    def try_on(self, unit: Unit, slot: int, seat: Seat | None = None) -> bool:
        """As the machine stands, in that seat if it is free and sound, or else in the best."""
        claim, fleet = unit.booked.claim(), self.zone.fleet
        if not self.placer.admits(claim, slot):
            return False
        if seat and is_sound_seat(self.zone, replace(claim, seat=seat), slot):
            mark, least = self.mark(), np.minimum(free_on(fleet, slot), 0)
            self.put(unit, slot, seat)
            if (free_on(fleet, slot) >= least).all():
                return True
            self.roll_back(mark)
        self.put(unit, slot, self.zone.table.seats.choose(slot, size_of(claim), claim.vm.needs))
        return True

    def take_up_all(self, slot: int) -> dict[Unit, Place]:
        return {unit: self.take_up(unit) for unit in self.on(slot)}

    def put_all(self, slot: int, units: dict[Unit, Place]) -> list[Unit]:
        """Returns those that do not fit.

        They go in the order of their starts. All that is then in the way of one is there at its
        start, so no room is counted twice.
        """
        left = []
        for booked, its_own in groupby(in_line(units), lambda unit: unit.booked):
            with self.sharing(booked, [slot]):
                left += [unit for unit in its_own if not self.try_on(unit, slot, units[unit].seat)]
        return left

    def refit(self, slot: int) -> list[Unit]:
        """Takes up those of a machine's earmarks that do not hold there, and returns them."""
        return self.put_all(slot, self.take_up_all(slot))

    def lies_over_spot(self, booked: Booked) -> bool:
        return not self.is_gentle or self.zone.now < booked.lends_until(self.zone.settings)

    @contextmanager
    def sharing(self, booked: Booked, slots: Iterable[int]) -> Iterator[None]:
        """Meanwhile the rows that an earmark of this reservation may lie over take no room."""
        rows = [row for slot in slots for row in self._rows_that_yield(booked, slot)]
        self.lift(rows, at.ROOM)
        yield
        for row in rows:
            self.put_back(row, at.ROOM)

    def _rows_that_yield(self, booked: Booked, slot: int) -> Iterator[int]:
        zone, table, lies_over_spot = self.zone, self.zone.table, self.lies_over_spot(booked)
        rows = table.rows_on(slot, at.ANY_KIND)
        columns = table.state().rows[["kind", "effects", "shape", "tenant"]][rows].tolist()
        for row, (kind, effects, shape, tenant) in zip(rows.tolist(), columns, strict=True):
            vm, priority, _ = table.shapes[shape]
            if kind == at.HELD:
                yields = not self.is_gentle and booked is not self._new
            elif kind == at.LEAVING and not effects & at.GROUPS:
                yields = not self.is_gentle
            elif vm.reservation:
                key = table.tenants.keys_by_number[tenant], vm.reservation
                other = zone.bookings.get(key, self._new)
                yields = other is not None and booked.may_share_with(other)
            else:
                yields = lies_over_spot and priority < zone.settings.evictable_below
            if yields and effects & at.ROOM:
                yield row
