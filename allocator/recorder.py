"""The one way in which a decision takes effect: its events are applied, and kept for the ledger."""

from collections.abc import Callable, Sequence

from allocator.outputs import decision_of
from allocator.waitlist import Waiter
from allocator.zone import Zone
from schemas.inputs import OPERATOR, Input, Request
from schemas.keys import key_of
from schemas.ledger import Cause, Event, Held, Hold, Outcome, Tuned, Verdict, VmChange
from schemas.outputs import Decision

Recall = Callable[[str], Decision | None]
"""Finds a decision of an earlier batch by its key."""


def changed(vm: VmChange, cause: Cause, machine_id: str = "") -> VmChange:
    """The next change of a running VM. With no machine, it is gone."""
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
    )


class Batch:
    """What has been decided since the last commit."""

    __slots__ = ("decisions", "events", "repeats", "sequence")

    def __init__(self, sequence: int) -> None:
        self.sequence = sequence
        """That of the first event."""
        self.events: list[Event] = []
        self.decisions: dict[str, Decision] = {}
        self.repeats: list[Decision] = []
        """Earlier answers that have been asked for again."""


class Recorder:
    def __init__(self, zone: Zone, recall: Recall) -> None:
        self.zone, self._recall = zone, recall
        self.batch = Batch(zone.sequence)
        self.freed: set[int] = set()
        """Machines that have more room since waiting requests were last looked at."""
        self.regrouped: set[str] = set()
        """Tenants whose groups have changed since then."""

    def take_batch(self) -> Batch:
        batch, self.batch = self.batch, Batch(self.zone.sequence)
        return batch

    def answer_to(self, key: str) -> Decision | None:
        """The decision that a request id already has, if it is still remembered."""
        decision = self.batch.decisions.get(key) or self._recall(key)
        if decision and self.zone.now - decision.time <= self.zone.policy.request_id_seconds:
            return decision
        return None

    def rule(
        self,
        source: Input,
        outcome: Outcome,
        changes: Sequence[VmChange] = (),
        code: str = "",
        reason: str = "",
        contested: bool = False,
    ) -> None:
        tenant = source.tenant if type(source) is Request else OPERATOR
        version = self.zone.policy_version
        verdict = Verdict(
            tenant, source.request_id, source.op, outcome, source, code, reason, version, contested
        )
        self.record(verdict, changes)

    def record(self, verdict: Verdict, changes: Sequence[VmChange] = ()) -> None:
        zone, batch = self.zone, self.batch
        key, sequence = key_of(verdict.tenant, verdict.request_id), zone.sequence
        verdict.policy_version = zone.policy_version
        if waiter := zone.waitlist.by_request.get(key):
            self.freed |= zone.waitlist.slots_of(waiter)
        zone.apply(verdict)
        batch.events.append(verdict)
        for change in changes:
            self.change(change)
        if decision := decision_of(verdict, changes, sequence, zone.now, zone.name):
            batch.decisions[key] = decision

    def change(self, change: VmChange) -> None:
        zone = self.zone
        change.generation = zone.sequence + 1
        if change.machine_id:
            zone.packing.arrive(change)
        zone.apply_change(change)
        self.batch.events.append(change)
        if zone.waitlist.in_order:
            if change.previous_machine_id:
                self.freed.add(zone.fleet.slot_of[change.previous_machine_id])
            if change.vm.groups:
                self.regrouped.add(change.tenant)

    def hold(self, waiter: Waiter, holds: tuple[Hold, ...]) -> None:
        if holds != waiter.holds:
            self.freed |= self.zone.waitlist.slots_of(waiter)
            self.note(Held(waiter.request.tenant, waiter.request.request_id, holds))

    def note(self, event: Held | Tuned) -> None:
        self.zone.apply(event)
        self.batch.events.append(event)
