"""Creates: placed as proposed, or chosen again, or by preemption; else left waiting or rejected."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from allocator.claims import claims_of
from allocator.funnel import Refusals
from allocator.holds import choose_holds
from allocator.placer import Placer
from allocator.preemption import Preemption
from allocator.recorder import Recorder, changed
from allocator.refusal import Refusal
from allocator.spill import Spill
from schemas.inputs import Request
from schemas.keys import key_of
from schemas.ledger import VmChange

MAX_WAITING = 10_000

Plan = tuple[list[int], list[VmChange]]
"""A slot for each claim, and the VMs to evict."""


class Creating:
    def __init__(self, recorder: Recorder, placer: Placer) -> None:
        self._recorder, self._zone, self.placer = recorder, recorder.zone, placer
        self._preemption = Preemption(placer)
        self.refusals = Refusals(placer)
        self.spill = Spill(placer)

    def create(self, request: Request, machine_ids: Sequence[str]) -> None:
        claims = claims_of(self._zone, request)
        slots = self.placer.verify(claims, machine_ids) if machine_ids else None
        contested = bool(machine_ids) and slots is None
        if contested:
            slots = self.spill.place(claims)
        if slots := slots or self.placer.place(claims):
            self.commit(request, claims, (slots, []), contested)
            return
        with self.lower_holds_lifted(request.priority) as any_lifted:
            if plan := self.plan(claims, try_free_room=any_lifted):
                self.commit(request, claims, plan, contested)
                return
            refusal = self.refusals.of(claims)
            outcome = (refusal.code, refusal.reason, contested)
            if not request.wait_seconds:
                self._recorder.rule(request, "rejected", (), *outcome)
            elif len(self._zone.waitlist.in_order) >= MAX_WAITING:
                raise Refusal("too_many_waiting", f"{MAX_WAITING} requests wait; {refusal.reason}")
            else:
                holds = choose_holds(self.placer, claims)
                self._recorder.rule(request, "waiting", (), *outcome)
                waiter = self._zone.waitlist.by_request[key_of(request.tenant, request.request_id)]
                self._recorder.hold(waiter, holds)

    def plan(self, claims: Sequence[VmChange], try_free_room: bool = True) -> Plan | None:
        slots = self.placer.place(claims) if try_free_room else None
        return (slots, []) if slots else self._preemption.plan(claims)

    def commit(
        self, request: Request, claims: list[VmChange], plan: Plan, contested: bool = False
    ) -> None:
        slots, victims = plan
        records = self._zone.fleet.records
        for index, claim in enumerate(claims):
            claim.machine_id = records[slots[index]].machine_id
        changes = (
            [changed(victim, "preempted") for victim in victims] + claims if victims else claims
        )
        self._recorder.rule(request, "placed", changes, "", "", contested)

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
