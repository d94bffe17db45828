"""Creates: placed as proposed, or chosen again, or by preemption; else left waiting or rejected."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from allocator.placing.claims import claims_of
from allocator.placing.funnel import Refusals
from allocator.placing.holds import choose_holds, holds_on
from allocator.placing.placer import Placer
from allocator.placing.preemption import Preemption
from allocator.recorder import Recorder, changed
from allocator.refusal import Refusal
from allocator.table.trial import Trial
from schemas.inputs import Request
from schemas.keys import key_of
from schemas.ledger import Hold, VmChange

MAX_WAITING = 10_000

Plan = tuple[list[int], list[VmChange]]
"""A slot for each claim, and the VMs to evict."""


def evictions(victims: Sequence[VmChange]) -> list[VmChange]:
    return [changed(victim, "preempted") for victim in victims]


class Creating:
    def __init__(self, recorder: Recorder, placer: Placer) -> None:
        self._recorder, self._zone, self.placer = recorder, recorder.zone, placer
        self.preemption = Preemption(placer)
        self.refusals = Refusals(placer)

    def create(self, request: Request, machine_ids: Sequence[str]) -> None:
        try:
            claims = claims_of(self._zone, request)
        except Refusal as obstacle:
            if obstacle.code != "vm_stopping" or not request.wait_seconds:
                raise
            self._wait(request, obstacle, ())
            return
        slots = self.placer.verify(claims, machine_ids) if machine_ids else None
        contested = bool(machine_ids) and slots is None
        if slots := slots or self.placer.place(claims):
            self.commit(request, claims, slots, contested)
            return
        with self.lower_holds_lifted(request.priority) as any_lifted:
            if any_lifted and (slots := self.placer.place(claims)):
                self.commit(request, claims, slots, contested)
            elif not self.by_force(request, claims, contested):
                refusal = self.refusals.of(claims)
                if request.wait_seconds:
                    self._wait(request, refusal, choose_holds(self.placer, claims), contested)
                else:
                    outcome = (refusal.code, refusal.reason, contested)
                    self._recorder.record_verdict(request, "rejected", (), *outcome)

    def commit(
        self,
        request: Request,
        claims: list[VmChange],
        slots: list[int],
        contested: bool = False,
        victims: Sequence[VmChange] = (),
    ) -> None:
        records = self._zone.fleet.records
        for index, claim in enumerate(claims):
            claim.machine_id = records[slots[index]].machine_id
        changes = evictions(victims) + claims if victims else claims
        self._recorder.record_verdict(request, "placed", changes, "", "", contested)

    def by_force(self, request: Request, claims: list[VmChange], contested: bool = False) -> bool:
        """Places the claims by preempting, or has them wait for their victims to stop."""
        if self._zone.settings.confirm_release:
            return self._after_notice(request, claims, contested)
        if plan := self.preemption.plan(claims):
            self.commit(request, claims, plan[0], contested, victims=plan[1])
        return plan is not None

    def plan(self, claims: list[VmChange]) -> Plan | None:
        """What a create would come to, once any victims have stopped."""
        if slots := self.placer.place(claims):
            return slots, []
        may_preempt = self.preemption.is_possible(claims[0].priority)
        return self._plan_after_stops(claims) if may_preempt else None

    def _plan_after_stops(self, claims: list[VmChange]) -> Plan | None:
        """A host that is overdue may never answer, so its room is not counted on."""
        zone = self._zone
        with Trial(zone.table) as trial:
            trial.lift(
                zone.remnants.rows_being_freed(zone.now - zone.settings.stop_timeout_seconds)
            )
            slots = self.placer.place(claims)
            return (slots, []) if slots else self.preemption.plan(claims)

    def _after_notice(self, request: Request, claims: list[VmChange], contested: bool) -> bool:
        zone, settings = self._zone, self._zone.settings
        waiter = zone.waitlist.by_request.get(key_of(request.tenant, request.request_id))
        waits_for_hosts = waiter is not None and waiter.until is not None
        if not (waits_for_hosts or self.preemption.is_possible(request.priority)):
            return False
        if (plan := self._plan_after_stops(claims)) is None:
            return False
        holds, victims = holds_on(zone, claims, plan[0]), plan[1]
        if waiter and waits_for_hosts and not victims:
            self._recorder.hold(waiter, holds)
        else:
            cause = Refusal("preempting", "it waits for hosts to stop other VMs")
            until = zone.now + settings.notice_seconds + settings.stop_timeout_seconds
            self._wait(request, cause, holds, contested, victims, until)
        return True

    def _wait(
        self,
        request: Request,
        cause: Refusal,
        holds: tuple[Hold, ...],
        contested: bool = False,
        victims: Sequence[VmChange] = (),
        until: float | None = None,
    ) -> None:
        waitlist, key = self._zone.waitlist, key_of(request.tenant, request.request_id)
        if (
            key not in waitlist.by_request
            and len(waitlist.in_order) - len(waitlist.stranded) >= MAX_WAITING
        ):
            raise Refusal("too_many_waiting", f"{MAX_WAITING} requests wait; {cause.reason}")
        outcome = (cause.code, cause.reason, contested)
        self._recorder.record_verdict(request, "waiting", evictions(victims), *outcome)
        self._recorder.hold(waitlist.by_request[key], holds, until)

    @contextmanager
    def lower_holds_lifted(self, priority: int) -> Iterator[bool]:
        """Room that is held for a lower priority is not in a request's way. The holds stay."""
        waitlist = self._zone.waitlist
        lower = [w for w in waitlist.in_order if w.holds and w.request.priority < priority]
        for waiter in lower:
            waitlist.lift(waiter)
        try:
            yield bool(lower)
        finally:
            for waiter in lower:
                waitlist.restore(waiter)
