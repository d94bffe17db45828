"""The requests that wait for room, and the room that is held for them."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

from allocator.model.columns import NOWHERE
from allocator.table.layout import QUOTA, WAITING
from allocator.table.table import Table
from schemas.inputs import Request
from schemas.keys import key_of
from schemas.ledger import Hold, Stranded, VmChange
from schemas.validation import MAX_PRIORITY


@dataclass(eq=False, slots=True)
class Waiter:
    request: Request
    since: float
    sequence: int
    holds: tuple[Hold, ...] = ()
    until: float | None = None
    """If set, it waits for hosts to stop VMs, and does so at least until then."""
    stranded: Stranded | None = None
    rows: Sequence[int] = ()
    """One for each of its VMs."""
    hold_rows: Sequence[int] = ()

    @property
    def key(self) -> str:
        return key_of(self.request.tenant, self.request.request_id)

    @property
    def priority(self) -> int:
        """In the queue. One that draws on a reservation waits for room that is its own."""
        return MAX_PRIORITY if self.request.vms[0].reservation else self.request.priority

    @property
    def place(self) -> tuple[int, int]:
        """In the queue: by priority, and then by age."""
        return -self.priority, self.sequence

    @property
    def keeps_quota(self) -> bool:
        return self.stranded is not None and self.stranded.vm.cause == "stranded"

    @property
    def booking(self) -> tuple[str, str] | None:
        """The tenant and the reservation that it draws on."""
        vm = self.stranded.vm.vm if self.stranded else self.request.vms[0]
        return (self.request.tenant, vm.reservation) if vm.reservation else None

    @property
    def effects(self) -> int:
        """A reservation is charged for each of its VMs that has no machine."""
        return QUOTA if self.keeps_quota and not self.booking else 0

    @property
    def deadline(self) -> float:
        deadline = self.since + (self.request.wait_seconds or 0)
        if self.stranded:
            deadline = math.inf if self.stranded.deadline is None else self.stranded.deadline
        return deadline if self.until is None else max(deadline, self.until)

    @property
    def wakes_at(self) -> float:
        """When time alone is a reason to look at it again."""
        retry_at = self.stranded.retry_at if self.stranded else None
        return self.deadline if retry_at is None else min(retry_at, self.deadline)


_by_place = attrgetter("place")


def _by_deadline(waiter: Waiter) -> tuple[float, int]:
    return waiter.wakes_at, waiter.sequence


class Waitlist:
    def __init__(self, table: Table) -> None:
        self._table, self._fleet = table, table.fleet
        self.by_request: dict[str, Waiter] = {}
        self.by_vm: dict[str, Waiter] = {}
        self.stranded: dict[str, Waiter] = {}
        """Those that stand for stranded VMs, by request."""
        self.in_order: list[Waiter] = []
        """By priority, then by age."""
        self.by_deadline: list[Waiter] = []
        self.holders: dict[int, set[Waiter]] = {}
        """Who holds room on each machine."""
        self.drawing: dict[tuple[str, str], set[Waiter]] = {}
        """Who waits for each reservation's room."""

    def add(self, waiter: Waiter) -> None:
        self.by_request[waiter.key] = waiter
        if waiter.stranded:
            self.stranded[waiter.key] = waiter
        self.by_vm.update(dict.fromkeys(self._vm_keys(waiter), waiter))
        insort(self.in_order, waiter, key=_by_place)
        insort(self.by_deadline, waiter, key=_by_deadline)
        self._list_as_drawing(waiter, True)
        request, effects = waiter.request, waiter.effects
        claims = (
            VmChange("placed", request.tenant, vm, "", "", "", request.priority, 0, waiter.since)
            for vm in request.vms
        )
        waiter.rows = [self._table.add(claim, NOWHERE, WAITING, effects) for claim in claims]
        self.set_holds(waiter, waiter.holds)

    def extend(self, waiter: Waiter, until: float | None) -> None:
        if until != waiter.until:
            self._unschedule(waiter)
            waiter.until = until
            insort(self.by_deadline, waiter, key=_by_deadline)

    def strand(self, waiter: Waiter, stranded: Stranded) -> None:
        self._unschedule(waiter)
        self._table.drop(waiter.rows[0])
        self._list_as_drawing(waiter, False)
        waiter.stranded, self.stranded[waiter.key] = stranded, waiter
        self._list_as_drawing(waiter, True)
        waiter.rows = [self._table.add(stranded.vm, NOWHERE, WAITING, waiter.effects)]
        insort(self.by_deadline, waiter, key=_by_deadline)

    def stranded_vms(self) -> Iterator[VmChange]:
        return (waiter.stranded.vm for waiter in self.stranded.values() if waiter.stranded)

    def remove(self, waiter: Waiter) -> None:
        self.set_holds(waiter, ())
        for row in waiter.rows:
            self._table.drop(row)
        del self.by_request[waiter.key]
        self._list_as_drawing(waiter, False)
        self.stranded.pop(waiter.key, None)
        for key in self._vm_keys(waiter):
            del self.by_vm[key]
        del self.in_order[bisect_left(self.in_order, waiter.place, key=_by_place)]
        self._unschedule(waiter)

    def set_holds(self, waiter: Waiter, holds: tuple[Hold, ...]) -> None:
        for row in waiter.hold_rows:
            self._table.drop(row)
        for slot in self.slots_of(waiter) & self.holders.keys():
            self.holders[slot].discard(waiter)
            if not self.holders[slot]:
                del self.holders[slot]
        waiter.holds = holds
        for slot in self.slots_of(waiter):
            self.holders.setdefault(slot, set()).add(waiter)
        # Room that waits for victims, or for a VM with no deadline, is lent to nobody.
        lent_until = -math.inf if waiter.stranded or waiter.until is not None else waiter.deadline
        terms = waiter.priority, waiter.sequence, lent_until
        slots = (self._fleet.slot_of[hold.machine_id] for hold in holds)
        waiter.hold_rows = [
            self._table.hold(hold.size, next(slots), *terms, hold.seat) for hold in holds
        ]

    def restart_waits(self, now: float) -> None:
        """A wait that began while the clock was ahead would outlast its deadline by as much."""
        for waiter in self.in_order:
            waiter.since = min(waiter.since, now)
            self.set_holds(waiter, waiter.holds)
        self.by_deadline.sort(key=_by_deadline)

    def slots_of(self, waiter: Waiter) -> set[int]:
        return {self._fleet.slot_of[hold.machine_id] for hold in waiter.holds}

    def _list_as_drawing(self, waiter: Waiter, is_listed: bool) -> None:
        if key := waiter.booking:
            waiters = self.drawing.setdefault(key, set())
            (waiters.add if is_listed else waiters.remove)(waiter)
            if not waiters:
                del self.drawing[key]

    def _unschedule(self, waiter: Waiter) -> None:
        del self.by_deadline[bisect_left(self.by_deadline, _by_deadline(waiter), key=_by_deadline)]

    def _vm_keys(self, waiter: Waiter) -> Iterator[str]:
        return (key_of(waiter.request.tenant, vm.vm_id) for vm in waiter.request.vms)
