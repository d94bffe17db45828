"""Creates: placed as proposed, or chosen again, or by preemption; else left waiting or rejected."""

from collections.abc import Sequence

from msgspec.structs import replace

from allocator.placing.claims import claims_of, over_quota
from allocator.placing.holds import holds_on, lift_holds
from allocator.placing.placer import Placer
from allocator.placing.plan import Plan
from allocator.placing.refusals import Refusals
from allocator.placing.seating import give_seats
from allocator.preempting.planner import Preemption
from allocator.recorder import Recorder, changed
from allocator.refusal import Refusal
from allocator.requests.admission import Admission
from allocator.reserving.drawing import draw
from allocator.reserving.shifting import Shifting
from allocator.table.trial import Trial
from allocator.waiting import stranding
from schemas.inputs import Request
from schemas.keys import key_of
from schemas.ledger import VmChange

MAX_WAITING = 10_000


def evictions(victims: Sequence[VmChange]) -> list[VmChange]:
    return [changed(victim, "preempted") for victim in victims]


class Creating:
    def __init__(self, recorder: Recorder, placer: Placer) -> None:
        self._recorder, self._zone, self.placer = recorder, recorder.zone, placer
        self.preemption = Preemption(placer)
        self.refusals = Refusals(placer)
        self.admission, self.shifting = Admission(recorder, placer), Shifting(recorder, placer)
        self.headroom = self.admission.headroom

    def create(self, request: Request, machine_ids: Sequence[str]) -> None:
        zone, slots = self._zone, None
        try:
            claims = claims_of(zone, request)
        except Refusal as obstacle:
            if obstacle.code != "vm_stopping" or not request.wait_seconds:
                raise
            self._wait(request, obstacle)
            return
        excess = over_quota(zone, claims)
        if machine_ids and not excess:
            slots = self.placer.verify(claims, machine_ids)
        outcome = self.decide(claims, excess, slots)
        is_as_proposed = slots and (not isinstance(outcome, Plan) or outcome.slots == slots)
        contested = bool(machine_ids) and not (is_as_proposed or excess)
        if isinstance(outcome, Plan):
            self.carry_out(request, claims, outcome, contested)
        elif request.wait_seconds and not excess:
            self._wait(request, outcome, contested)
        else:
            self._recorder.record_verdict(
                request, "rejected", (), outcome.code, outcome.reason, contested, outcome.findings
            )

    def decide(
        self, claims: list[VmChange], excess: Refusal | None, proposed: list[int] | None = None
    ) -> Plan | Refusal:
        """It changes nothing but the claims' seats. `proposed` has been verified."""
        refusals = [excess] if excess else []

        def attempt() -> Plan | None:
            is_first = not self.placer.limiter.also
            if not excess and (slots := (is_first and proposed) or self.placer.place(claims)):
                return self.settled(claims, slots)
            with Trial(self._zone.table) as trial:
                plan = self.with_more_room(claims, trial, bool(excess))
                if is_first and not (plan or excess):
                    refusals.append(self.refusals.of(claims))
                return plan

        if claims[0].vm.reservation:
            return self.draw(claims)
        try:
            return self.admission.search(claims, attempt) or refusals[0]
        except Refusal as refusal:
            return refusal

    def draw(self, claims: list[VmChange]) -> Plan:
        self.headroom.look()
        return draw(self.placer, claims, self.headroom.allows)

    def with_more_room(
        self, claims: list[VmChange], trial: Trial, is_over_quota: bool
    ) -> Plan | None:
        """For claims that fit nowhere as things stand. It leaves the holds that give way lifted."""
        any_lifted = lift_holds(self._zone, trial, claims[0].priority, claims)
        if any_lifted and not is_over_quota and (slots := self.placer.place(claims)):
            return self.settled(claims, slots)
        shifted = None if is_over_quota else self.shifting.plan(claims)
        return shifted or self.by_force(claims, is_over_quota)

    def shift_earmarks_for(self, vm: VmChange) -> None:
        """For a running VM that must leave its machine, if it fits nowhere as things stand."""
        with Trial(self._zone.table) as trial:
            trial.take_out(vm)
            plan = None if self.placer.place([vm]) else self.shifting.plan([replace(vm)])
        self._recorder.note(*plan.earmarks if plan else ())

    def by_force(
        self, claims: list[VmChange], is_over_quota: bool, has_evicted: bool = False
    ) -> Plan | None:
        zone, waits = self._zone, bool(self._zone.settings.confirm_release)
        if not (has_evicted or self.preemption.is_possible(claims[0].priority)):
            return None
        with Trial(zone.table) as trial:
            if waits:
                # A host that is overdue may never answer, so its room is not counted on.
                trial.lift(
                    zone.remnants.rows_being_freed(zone.now - zone.settings.stop_timeout_seconds)
                )
                if trial.mark() and not is_over_quota and (slots := self.placer.place(claims)):
                    return self.settled(claims, slots, waits=True)
            found = self.preemption.plan(claims, is_over_quota)
            return found and self.settled(claims, *found, waits and bool(found[1] or trial.mark()))

    def settled(
        self,
        claims: list[VmChange],
        slots: list[int],
        victims: Sequence[VmChange] = (),
        waits: bool = False,
    ) -> Plan:
        """Gives the claims their seats, so call it in the trial in which the slots were found."""
        give_seats(self._zone, claims, slots, victims)
        return Plan(slots, victims, waits)

    def carry_out(
        self, request: Request, claims: list[VmChange], plan: Plan, contested: bool = False
    ) -> None:
        zone, recorder, evicted = self._zone, self._recorder, evictions(plan.victims)
        if plan.waits:
            holds, until = holds_on(zone, claims, plan.slots), None
            waiter = zone.waitlist.by_request.get(key := key_of(request.tenant, request.request_id))
            if evicted or waiter is None or waiter.until is None:
                until = zone.now + zone.settings.notice_seconds + zone.settings.stop_timeout_seconds
                cause = Refusal("preempting", "it waits for hosts to stop other VMs")
                self._wait(request, cause, contested, evicted)
            recorder.hold(zone.waitlist.by_request[key], holds, until)
        else:
            recorder.note(*plan.earmarks)
            for claim, slot in zip(claims, plan.slots, strict=True):
                claim.machine_id = zone.fleet.records[slot].machine_id
            recorder.record_verdict(request, "placed", evicted + claims, "", "", contested)
        for victim in evicted:
            stranding.wait(recorder, victim)

    def _wait(
        self,
        request: Request,
        cause: Refusal,
        contested: bool = False,
        evicted: Sequence[VmChange] = (),
    ) -> None:
        waitlist = self._zone.waitlist
        is_new = key_of(request.tenant, request.request_id) not in waitlist.by_request
        if is_new and len(waitlist.in_order) - len(waitlist.stranded) >= MAX_WAITING:
            raise Refusal("too_many_waiting", f"{MAX_WAITING} requests wait; {cause.reason}")
        self._recorder.record_verdict(
            request, "waiting", evicted, cause.code, cause.reason, contested
        )
        self._recorder.enqueue(request)
