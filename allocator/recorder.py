"""The one way in which a decision takes effect: its events are applied, and kept for the ledger."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import astuple, replace

from allocator.batch import Batch
from allocator.duties import Duties
from allocator.guard import FAULT, refusal_for
from allocator.model.bookings import Booked
from allocator.model.columns import NOWHERE
from allocator.model.leaving import left_behind
from allocator.model.waitlist import Waiter
from allocator.model.zone import Zone
from allocator.outputs import decision_of
from allocator.placing.seating import force_seat
from allocator.refusal import Refusal
from schemas.digests import digest_of
from schemas.hosts import MachineStatus
from schemas.inputs import OPERATOR, Input, Invalid, Request
from schemas.keys import key_of
from schemas.ledger import Cause, Cleared, Held, Hold, Note, Outcome, Verdict, VmChange
from schemas.outputs import Decision
from schemas.reservations import Booking, Earmark

Recall = Callable[[str], Decision | None]
"""Finds a decision of an earlier batch by its key."""


def changed(vm: VmChange, cause: Cause, machine_id: str = "") -> VmChange:
    """The next change of a running VM. With no machine, it is gone. On another, it needs a seat."""
    return VmChange(
        cause,
        vm.tenant,
        vm.vm,
        machine_id,
        vm.machine_id,
        vm.request_id,
        vm.priority,
        0,
        vm.created,
        vm.forecast,
        ganged=vm.ganged,
        seat=vm.seat if machine_id == vm.machine_id else None,
    )


def _without(holds: Iterable[Hold], others: Iterable[Hold]) -> list[Hold]:
    return [Hold(*pair) for pair in Counter(map(astuple, holds)) - Counter(map(astuple, others))]


class Listener:
    """Is told of each change that may let in a VM which could not be placed before."""

    def on_freed(self, slot: int) -> None:
        """The machine has more room."""

    def on_changed(self, vm: VmChange) -> None:
        """The VM, or a copy of it, has come or gone."""

    def on_described(self, slot: int) -> None:
        """The machine has been added or changed. NOWHERE stands for the zone's config."""

    def on_waiter(self, waiter: Waiter) -> None:
        """It has begun or ceased to wait, or what is held for it has changed."""

    def on_vacated(self, vm: VmChange) -> None:
        """A reservation's VM, as it ran until now, is deleted."""

    def on_booked(self, tenant: str) -> None:
        """One of its reservations has changed, and with it what it uses of its quota."""

    def on_earmarked(self, booked: Booked, slot: int) -> None:
        """One of the reservation's earmarks is now on that machine, or NOWHERE."""


class Recorder:
    def __init__(self, zone: Zone, recall: Recall, keeps_columns: bool = False) -> None:
        self.zone, self._recall, self.keeps_columns = zone, recall, keeps_columns
        self.batch = Batch(zone.sequence)
        self.listeners: list[Listener] = []
        self.duties = Duties()
        self._rejections = 0

    @property
    def version(self) -> int:
        """Grows with every event but a rejection, so what failed at one version fails again."""
        return self.zone.sequence - self._rejections

    def take_batch(self) -> Batch:
        batch, self.batch = self.batch, Batch(self.zone.sequence)
        return batch

    def answer_to(self, key: str) -> Decision | None:
        """The decision that a request id already has, if it is still remembered."""
        decision = self.batch.answer_to(key) or self._recall(key)
        if decision and self.zone.now - decision.time <= self.zone.policy.request_id_seconds:
            return decision
        return None

    def already_known(self, keys: Sequence[str]) -> set[str]:
        """Among these, all that `knows` might be true of."""
        known = set(filter(self._recall, keys))
        for each in (self.batch.decisions, self.batch.in_runs, self.zone.waitlist.by_request):
            known.update(filter(each.__contains__, keys) if each else ())
        return known

    def knows(self, key: str) -> bool:
        return key in self.zone.waitlist.by_request or self.answer_to(key) is not None

    def refusal_for(self, error: Exception) -> Refusal:
        if (refusal := refusal_for(error)).code == FAULT:
            self.batch.faults.append(error)
        return refusal

    def turn_away(self, record: Input | Invalid, code: str, reason: str) -> None:
        """Tells the sender, and leaves the request id as it was."""
        zone, tenant = self.zone, getattr(record, "tenant", OPERATOR)
        refusal = Decision(tenant, record.request_id, record.op, "rejected", code, reason)
        refusal.policy_version, refusal.sequence = zone.policy_version, zone.sequence
        refusal.time, refusal.zone, refusal.digest = zone.now, zone.name, digest_of(record)
        self.batch.repeats.append(refusal)

    def evacuate(self, changes: Iterable[VmChange]) -> None:
        """For changes that follow from machines' states, and answer no one input.

        Each takes effect before the next is drawn.
        """
        self.record(verdict := Verdict(OPERATOR, "", "evacuate", "applied"))
        for change in changes:
            self._change(change, verdict.op)

    def consolidate(self, moves: Sequence[VmChange]) -> None:
        self.record(Verdict(OPERATOR, "", "consolidate", "applied", moves=len(moves)), moves)

    def on_its_own(self, op: str, changes: Sequence[VmChange]) -> None:
        self.record(Verdict(OPERATOR, "", op, "applied"), changes)

    def book(self, booking: Booking) -> None:
        zone = self.zone
        self.note(replace(booking, sequence=zone.sequence, time=zone.now, zone=zone.name))
        for listener in self.listeners:
            listener.on_booked(booking.tenant)

    def record_verdict(
        self,
        source: Input,
        outcome: Outcome,
        changes: Sequence[VmChange] = (),
        code: str = "",
        reason: str = "",
        contested: bool = False,
        findings: str = "",
    ) -> None:
        tenant = source.tenant if type(source) is Request else OPERATOR
        version = self.zone.policy_version
        verdict = Verdict(
            tenant, source.request_id, source.op, outcome, source, code, reason, version, contested
        )
        verdict.findings = findings
        self.record(verdict, changes)

    def record(self, verdict: Verdict, changes: Sequence[VmChange] = ()) -> None:
        zone, batch = self.zone, self.batch
        key, sequence = key_of(verdict.tenant, verdict.request_id), zone.sequence
        verdict.policy_version = zone.policy_version
        waiter = zone.waitlist.by_request.get(key)
        held = zone.waitlist.slots_of(waiter) if waiter else ()
        zone.apply(verdict)
        batch.events.append(verdict)
        self._rejections += verdict.outcome == "rejected" and not waiter
        if waiter and verdict.outcome != "waiting":
            self._tell_of_waiter(waiter, held)
        for change in changes:
            self._change(change, verdict.op)
        digest = digest_of(verdict.input) if verdict.input else 0
        if decision := decision_of(verdict, changes, sequence, zone.now, zone.name, digest):
            batch.decisions[key] = decision

    def _change(self, change: VmChange, op: str) -> None:
        zone, aftermath = self.zone, None
        change.generation = zone.sequence + 1
        if change.previous_machine_id and (change.cause != "released" or self._keeps_copies()):
            before = zone.table.vm(zone.table.find(change.tenant, change.vm.vm_id))
            aftermath = left_behind(zone, before, change, has_vanished=op == "start_failed")
        if change.vm.reservation and change.cause == "released" and change.previous_machine_id:
            for listener in self.listeners:
                listener.on_vacated(zone.table.vm(zone.table.find(change.tenant, change.vm.vm_id)))
        if change.machine_id:
            zone.packing.arrive(change)
        if change.cause == "adopted":  # only now is its machine sure to be known
            change.seat = force_seat(zone, change)
        zone.apply(change)
        self.batch.events.append(change)
        if aftermath:
            self.note(*aftermath)
        if zone.waitlist.in_order or zone.statuses or zone.bookings:
            self.tell_of_vm(change, change.previous_machine_id)

    @property
    def is_heard(self) -> bool:
        """Whether a listener cares for plain creates and deletes."""
        zone = self.zone
        return bool(zone.waitlist.in_order or zone.statuses or zone.bookings.at_risk)

    def tell_described(self, slot: int) -> None:
        for listener in self.listeners:
            listener.on_described(slot)

    def tell_of_vm(self, vm: VmChange, left: str) -> None:
        for listener in self.listeners:
            listener.on_changed(vm)
            if left:
                listener.on_freed(self.zone.fleet.slot_of[left])

    def _tell_of_waiter(self, waiter: Waiter, no_longer_held: Iterable[int] = ()) -> None:
        for listener in self.listeners:
            listener.on_waiter(waiter)
            for slot in no_longer_held:
                listener.on_freed(slot)

    def _keeps_copies(self) -> bool:
        """Whether a delete may leave anything behind."""
        zone = self.zone
        return bool(zone.settings.confirm_release or zone.remnants.sources or zone.statuses)

    def hold(self, waiter: Waiter, holds: tuple[Hold, ...], until: float | None = None) -> None:
        if holds != waiter.holds or until is not None:
            lost = {self.zone.fleet.slot_of[h.machine_id] for h in _without(waiter.holds, holds)}
            request, until = waiter.request, waiter.until if until is None else until
            self.note(Held(request.tenant, request.request_id, holds, until))
            self._tell_of_waiter(waiter, lost)

    def enqueue(self, request: Request) -> None:
        """Call it once the request's `waiting` verdict, and any `Stranded` event, is recorded."""
        self._tell_of_waiter(
            self.zone.waitlist.by_request[key_of(request.tenant, request.request_id)]
        )

    def report(self, machine_id: str, **fields: Any) -> None:
        """Changes these fields of a machine's status, if they differ."""
        before = self.zone.statuses.of(machine_id)
        if (status := replace(before, **fields)) != before:
            self.report_anew(status)

    def report_anew(self, status: MachineStatus) -> None:
        self.note(replace(status, sequence=self.zone.sequence, time=self.zone.now))

    def note(self, *events: Note) -> None:
        zone = self.zone
        for event in events:
            if type(event) is Cleared:
                copy = zone.remnants.by_machine[event.machine_id][event.generation].copy
                self.tell_of_vm(copy, event.machine_id)
            elif type(event) is Earmark:
                self._tell_of_earmark(event)
            zone.apply(event)
            self.batch.events.append(event)

    def _tell_of_earmark(self, earmark: Earmark) -> None:
        slot_of = self.zone.fleet.slot_of
        booked = self.zone.bookings[earmark.tenant, earmark.reservation_id]
        for listener in self.listeners:
            listener.on_earmarked(booked, slot_of.get(earmark.machine_id, NOWHERE))
            if before := booked.earmarks.get(earmark.number):
                listener.on_freed(slot_of[before.machine_id])
