"""The zone's reservations, with the rows that hold their room and their quota."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from allocator.model.columns import NOWHERE
from allocator.table.layout import EARMARKED, QUOTA, RESERVED
from allocator.table.table import Table
from schemas.ledger import VmChange
from schemas.model import Vm
from schemas.reservations import GONE, Booking, Earmark
from schemas.settings import Settings

BookingKey = tuple[str, str]
"""The tenant and the reservation."""


@dataclass(eq=False, slots=True)
class Booked:
    booking: Booking
    earmarks: dict[int, Earmark] = field(default_factory=dict)
    rows: dict[int, int] = field(default_factory=dict)
    """Each earmark's, by its number."""
    vms: set[str] = field(default_factory=set)
    """The ids of its VMs that have a machine."""
    quota_rows: list[int] = field(default_factory=list)

    @property
    def key(self) -> BookingKey:
        return self.booking.tenant, self.booking.reservation.reservation_id

    @property
    def start(self) -> float:
        return self.booking.reservation.start or 0.0

    @property
    def end(self) -> float:
        return self.booking.reservation.end or 0.0

    @property
    def place(self) -> tuple[float, BookingKey]:
        """In line for room."""
        return self.start, self.key

    @property
    def is_open(self) -> bool:
        return self.booking.state in ("confirmed", "at_risk")

    @property
    def unclaimed(self) -> int:
        count = self.booking.reservation.count or 0
        return max(count - len(self.vms), 0) if self.is_open else 0

    @property
    def frees_room_at(self) -> float:
        return self.end if self.booking.reservation.ends_vms else math.inf

    @property
    def has_hard_spread(self) -> bool:
        return any(g.hard and g.rule == "spread" for g in self.booking.reservation.groups)

    def claim(self) -> VmChange:
        """What an earmark stands for. Soft groups promise nothing, so it is in none."""
        terms = self.booking.reservation
        groups = tuple(group for group in terms.groups if group.hard)
        vm = Vm("", terms.size, terms.type, terms.needs, groups, reservation=terms.reservation_id)
        return VmChange("placed", self.booking.tenant, vm, "", "", "", 0, 0, 0.0)

    def may_share_with(self, other: "Booked") -> bool:
        return self.frees_room_at <= other.start or other.frees_room_at <= self.start

    def lends_until(self, settings: Settings) -> float:
        """When spot VMs must have their notice, to be gone by the start."""
        if self.booking.reservation.may_wait or not settings.confirm_release:
            return math.inf
        return self.start - settings.notice_seconds - settings.stop_timeout_seconds


class Bookings(dict[BookingKey, Booked]):
    def __init__(self, table: Table) -> None:
        self._table, self._fleet = table, table.fleet
        self._of_vm: dict[tuple[str, str], Booked] = {}
        self.on_slot: dict[int, set[tuple[Booked, int]]] = {}
        """The earmarks on each machine, by reservation and number."""
        self.version = 0
        """Grows with each Booking."""
        self.at_risk: set[Booked] = set()
        self.ending_vms: set[Booked] = set()
        self.by_group: dict[tuple[str, str], set[Booked]] = {}
        """The open ones that have each hard group, by its tenant and name."""
        self.spread_groups: dict[tuple[str, str], Booked] = {}
        """The hard `spread` groups that belong to a reservation, by tenant and name."""

    def put(self, booking: Booking) -> None:
        key = booking.tenant, booking.reservation.reservation_id
        self.version += 1
        booked = self.setdefault(key, Booked(booking))
        booked.booking, is_gone = booking, booking.state in GONE
        (self.at_risk.add if booking.state == "at_risk" else self.at_risk.discard)(booked)
        is_bound = booking.reservation.ends_vms and not is_gone
        (self.ending_vms.add if is_bound else self.ending_vms.discard)(booked)
        for group in (group for group in booking.reservation.groups if group.hard):
            having = self.by_group.setdefault(name := (booking.tenant, group.name), set())
            (having.add if booked.is_open else having.discard)(booked)
            if not having:
                del self.by_group[name]
            if group.rule == "spread" and booked.is_open:
                self.spread_groups[name] = booked
            elif self.spread_groups.get(name) is booked:
                del self.spread_groups[name]
        self._charge_quota(booked)
        if is_gone:
            for number in list(booked.earmarks):
                self.mark(Earmark(*key, number))
            del self[key]

    def mark(self, earmark: Earmark) -> None:
        booked, number = self[earmark.tenant, earmark.reservation_id], earmark.number
        if before := booked.earmarks.pop(number, None):
            self._table.drop(booked.rows.pop(number))
            self.on_slot[slot := self._fleet.slot_of[before.machine_id]].remove((booked, number))
            if not self.on_slot[slot]:
                del self.on_slot[slot]
        if earmark.machine_id:
            slot = self._fleet.slot_of[earmark.machine_id]
            claim = replace(booked.claim(), seat=earmark.seat)
            booked.earmarks[number] = earmark
            booked.rows[number] = self._table.add(claim, slot, RESERVED, EARMARKED)
            self.on_slot.setdefault(slot, set()).add((booked, number))

    def on(self, slot: int) -> list[Earmark]:
        found = sorted(self.on_slot.get(slot, ()), key=lambda each: (each[0].place, each[1]))
        return [booked.earmarks[number] for booked, number in found]

    def follow(self, changes: Iterable[VmChange]) -> None:
        for change in changes:
            name = change.tenant, change.vm.vm_id
            if before := self._of_vm.pop(name, None):
                before.vms.remove(change.vm.vm_id)
                self._charge_quota(before)
            if change.vm.reservation and change.machine_id:
                booked = self._of_vm[name] = self[change.tenant, change.vm.reservation]
                booked.vms.add(change.vm.vm_id)
                self._charge_quota(booked)

    def _charge_quota(self, booked: Booked) -> None:
        """A VM that runs is charged by its own row."""
        rows, wanted = booked.quota_rows, booked.unclaimed
        while len(rows) > wanted:
            self._table.drop(rows.pop())
        if len(rows) < wanted:
            claim = booked.claim()
            rows += [
                self._table.add(claim, NOWHERE, RESERVED, QUOTA) for _ in range(wanted - len(rows))
            ]
