"""The reservations as the ledger describes them. They take whatever they are told."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from schemas.ledger import VmChange
from schemas.model import Vm
from schemas.reservations import GONE, Booking, Earmark
from schemas.settings import Settings
from streams.audit.hosts import VmKey, amounts

BookingKey = tuple[str, str]
"""The tenant, and the reservation's id."""


def key_of_booking(booking: Booking) -> BookingKey:
    return booking.tenant, booking.reservation.reservation_id


class Promised:
    """One reservation, with its room and its VMs."""

    def __init__(self, booking: Booking) -> None:
        self.booking, self.key = booking, key_of_booking(booking)
        self.earmarks: dict[int, Earmark] = {}
        self.vms: set[str] = set()
        """The ids of those that have a machine."""

    def __str__(self) -> str:
        return f"reservation {self.key[1]!r} of tenant {self.key[0]!r}"

    @property
    def start(self) -> float:
        return self.booking.reservation.start or 0.0

    @property
    def end(self) -> float:
        return self.booking.reservation.end or 0.0

    @property
    def gone_by(self) -> float:
        """When its VMs are sure to be."""
        return self.end if self.booking.reservation.ends_vms else math.inf

    @property
    def is_open(self) -> bool:
        return self.booking.state in ("confirmed", "at_risk")

    @property
    def yet_to_give(self) -> int:
        count = self.booking.reservation.count or 0
        return max(count - len(self.vms), 0) if self.is_open else 0

    def notice_due(self, settings: Settings) -> float:
        """When the spot VMs in its room must have had their notice."""
        if self.booking.reservation.may_wait or not settings.confirm_release:
            return math.inf
        return self.start - settings.notice_seconds - settings.stop_timeout_seconds

    def as_vm(self, earmark: Earmark) -> VmChange:
        """The VM that the earmark keeps room for."""
        terms, (tenant, name) = self.booking.reservation, self.key
        vm = Vm("", terms.size, needs=terms.needs, groups=terms.groups, reservation=name)
        return VmChange(
            "placed", tenant, vm, earmark.machine_id, "", "", 0, 0, 0, seat=earmark.seat
        )


class Bookings:
    """No index holds an empty set."""

    def __init__(self) -> None:
        self.all: dict[BookingKey, Promised] = {}
        self.at_risk: set[BookingKey] = set()
        self.on_machine: dict[str, set[tuple[BookingKey, int]]] = {}
        self.room_on: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """The sum of each machine's earmarks, whatever their periods."""
        self.in_group: dict[tuple[str, str], set[BookingKey]] = {}
        """By tenant and hard group."""
        self.unclaimed: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """For each tenant, the resources and the `vms` that its reservations have yet to give."""
        self._of_vm: dict[VmKey, Promised] = {}

    def of(self, tenant: str, vm: Vm) -> Promised | None:
        return self.all.get((tenant, vm.reservation))

    def holder_of(self, change: VmChange) -> Promised | None:
        """The reservation whose VM this was until the change."""
        return self._of_vm.get((change.tenant, change.vm.vm_id))

    def earmarks_on(self, machine_id: str) -> Iterator[tuple[Promised, VmChange]]:
        for key, number in sorted(self.on_machine.get(machine_id, ())):
            yield self.all[key], self.all[key].as_vm(self.all[key].earmarks[number])

    def put(self, booking: Booking) -> None:
        key = key_of_booking(booking)
        if promised := self.all.get(key):
            self._count(promised, -1)
            promised.booking = booking
        else:
            promised = self.all[key] = Promised(booking)
        self._count(promised, 1)
        (self.at_risk.add if booking.state == "at_risk" else self.at_risk.discard)(key)
        for group in (group for group in booking.reservation.groups if group.hard):
            holders = self.in_group.setdefault((key[0], group.name), set())
            (holders.add if promised.is_open else holders.discard)(key)
            if not holders:
                del self.in_group[key[0], group.name]
        if booking.state in GONE:
            for number in list(promised.earmarks):
                self.mark(Earmark(*key, number))
            del self.all[key]

    def mark(self, earmark: Earmark) -> None:
        """Its reservation must be known."""
        key, number = (earmark.tenant, earmark.reservation_id), earmark.number
        earmarks, size = self.all[key].earmarks, self.all[key].booking.reservation.size
        if before := earmarks.pop(number, None):
            self.on_machine[before.machine_id].remove((key, number))
            self.room_on[before.machine_id].subtract(dict(amounts(size)))
            if not self.on_machine[before.machine_id]:
                del self.on_machine[before.machine_id], self.room_on[before.machine_id]
        if earmark.machine_id:
            earmarks[number] = earmark
            self.on_machine.setdefault(earmark.machine_id, set()).add((key, number))
            self.room_on[earmark.machine_id].update(dict(amounts(size)))

    def follow(self, change: VmChange) -> None:
        key = change.tenant, change.vm.vm_id
        if promised := self._of_vm.pop(key, None):
            self._count(promised, -1)
            promised.vms.remove(key[1])
            self._count(promised, 1)
        if change.machine_id and (promised := self.of(change.tenant, change.vm)):
            self._of_vm[key] = promised
            self._count(promised, -1)
            promised.vms.add(key[1])
            self._count(promised, 1)

    def _count(self, promised: Promised, step: int) -> None:
        for name, amount in (("vms", 1), *amounts(promised.booking.reservation.size)):
            self.unclaimed[promised.key[0]][name] += step * amount * promised.yet_to_give
