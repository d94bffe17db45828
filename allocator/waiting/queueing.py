"""Serves waiting requests, by priority and then by age, when what blocked them has changed."""

from collections import Counter
from collections.abc import Hashable
from functools import partial

import numpy as np

from allocator.duties import WAITERS
from allocator.guard import FAULT
from allocator.model.bookings import Booked
from allocator.model.columns import NOWHERE
from allocator.model.waitlist import Waiter
from allocator.placing.claims import claims_of, over_quota
from allocator.placing.holds import holds_on, least_demand, lift_holds
from allocator.placing.plan import Plan
from allocator.recorder import Listener, Recorder
from allocator.refusal import Refusal
from allocator.requests import admission
from allocator.requests.creating import Creating
from allocator.table.trial import Trial
from allocator.waiting import kinds, stranding
from allocator.waiting.blocked import Blocked
from allocator.waiting.holding import Holding
from allocator.waiting.kinds import MACHINES
from allocator.waiting.rests import Rests
from allocator.waiting.second_looks import SecondLooks
from schemas.ledger import VmChange

# A search for headroom is costly. After so many in vain, those behind wait their turn.
_SEARCHES_IN_VAIN = 8
_CHANGES_OF_HOLDS = 4


class Queueing(Listener):
    def __init__(self, recorder: Recorder, creating: Creating) -> None:
        self._recorder, self._creating, self._placer = recorder, creating, creating.placer
        self._zone, self._waitlist = recorder.zone, recorder.zone.waitlist
        self._holding = Holding(recorder, creating.placer)
        self._freed: set[int] = set()
        self._rests, self._second_looks = Rests(recorder.zone), SecondLooks(recorder.zone)
        self._not_admitted: set[Waiter] = set()
        self._searches_in_vain, self._holds_changed = 0, Counter[Waiter]()
        self.start_over()
        recorder.listeners.append(self)

    @property
    def next_time(self) -> float:
        """When time alone is next a reason to serve."""
        first = [waiter.wakes_at for waiter in self._waitlist.by_deadline[:1]]
        return min([*first, self._rests.next_time, self._second_looks.next_time])

    def start_over(self) -> None:
        """Forgets what blocked each waiter, so that all are tried when it next serves."""
        self._blocked, self._is_classified = Blocked(self._zone), False
        self._tenant_matters = kinds.tenant_matters(self._zone)
        self._holding.reconsider_all(even_holders=True)

    def on_freed(self, slot: int) -> None:
        if self._waitlist.in_order:
            self._freed.add(slot)

    def on_changed(self, vm: VmChange) -> None:
        if self._waitlist.in_order:
            self._blocked.wake_minding(kinds.subjects_of(vm))
            for waiter in self._waitlist.holders.get(
                self._zone.fleet.slot_of.get(vm.machine_id, NOWHERE), ()
            ):
                # The room that its victims leave may have been taken.
                if waiter.until is not None and waiter in self._blocked:
                    self._blocked.wake(waiter)

    def on_booked(self, tenant: str) -> None:
        self._blocked.wake_minding([kinds.usage_of(tenant)])

    def on_earmarked(self, booked: Booked, slot: int) -> None:
        may_help = slot != NOWHERE or booked.has_hard_spread
        for waiter in self._waitlist.drawing.get(booked.key, ()) if may_help else ():
            if waiter in self._blocked:
                self._blocked.wake(waiter)

    def on_described(self, slot: int) -> None:
        zone = self._zone
        if (
            slot == NOWHERE
            or self._blocked.resources != len(zone.fleet.resources)
            or self._tenant_matters != kinds.tenant_matters(zone)
        ):
            self.start_over()
        elif self._waitlist.in_order:
            self._freed.add(slot)
            self._blocked.allow(slot)
            self._blocked.wake_minding([MACHINES])
            machine = zone.fleet.records.get(slot)
            copies = zone.remnants.on(machine.machine_id) if machine else ()
            for vm in (*zone.residents.on(slot), *(remnant.copy for remnant in copies)):
                # It may be evicted now that it is in touch, or be in other domains than before.
                if vm.priority < zone.settings.evictable_below or vm.vm.groups:
                    self._blocked.wake_minding(kinds.subjects_of(vm))
            self._holding.reconsider_all()

    def on_waiter(self, waiter: Waiter) -> None:
        if self._waitlist.by_request.get(waiter.key) is not waiter:
            if waiter in self._blocked:
                self._blocked.remove(waiter)
            self._rests.forget(waiter)
            self._not_admitted.discard(waiter)
            self._holding.reconsider(waiter)
            self._holding.reconsider_all()
        elif waiter not in self._blocked:
            self._classify(waiter)
            self._holding.reconsider(waiter)
        elif waiter.until is not None or (waiter.stranded and waiter.request.vms[0].reservation):
            self._classify(waiter)
            self._blocked.wake(waiter)  # a victim for a quota or a group makes way at once

    def serve(self) -> None:
        if self._blocked.resources != len(self._zone.fleet.resources):
            self.start_over()
        for waiter in () if self._is_classified else self._waitlist.in_order:
            self._classify(waiter)
        self._is_classified, self._searches_in_vain = True, 0
        self._holds_changed.clear()
        blocked, by_deadline, now = self._blocked, self._waitlist.by_deadline, self._zone.now
        for waiter in self._rests.take_owed():
            blocked.wake(waiter)
        while True:
            if self._freed or blocked.has_woken:
                freed, self._freed = self._freed, set()
                if freed:
                    self._second_looks.note_freed()
                for waiter in blocked.hopeful(freed):
                    self._try(waiter)
            elif by_deadline and by_deadline[0].wakes_at <= now:
                if (waiter := by_deadline[0]).stranded and waiter.deadline > now:
                    stranding.forget_failures(self._recorder, waiter.stranded)
                    self._holding.reconsider(waiter)
                self._try(waiter)
            elif not self._second_looks.wake_next(blocked):
                self._holding.tend(blocked)
                if not self._freed:
                    return

    def _classify(self, waiter: Waiter, alone_minding: Hashable = None) -> bool:
        return self._blocked.put(waiter, *kinds.kind_of(self._zone, waiter, alone_minding))

    def _try(self, waiter: Waiter) -> None:
        zone, due = self._zone, waiter.deadline <= self._zone.now
        is_behind = self._searches_in_vain >= _SEARCHES_IN_VAIN and waiter in self._not_admitted
        if self._rests.skips(waiter) or (is_behind and waiter.wakes_at > zone.now):
            self._blocked.pass_over(waiter)
            return
        duties, duty = self._recorder.duties, (*WAITERS, waiter.key)
        try:
            duties.check(duty)
            claims = claims_of(zone, waiter.request)
            plan = self._plan(waiter, claims, due)
        except Exception as error:
            self._set_aside(waiter, self._recorder.refusal_for(error), due)
            return
        if plan and plan.waits and not plan.victims:
            # New holds wake it and others, who may then want each other's old ones, without end.
            self._holds_changed[waiter] += holds_on(zone, claims, plan.slots) != waiter.holds
            if self._holds_changed[waiter] > _CHANGES_OF_HOLDS and waiter.until is not None:
                return
        if plan:
            duties.run(duty, partial(self._creating.carry_out, waiter.request, claims, plan))

    def _plan(self, waiter: Waiter, claims: list[VmChange], due: bool) -> Plan | None:
        """It sees the holds of those ahead of it, and none of its own or those behind."""
        zone, creating, excess = self._zone, self._creating, over_quota(self._zone, claims)
        # While hosts are silent, more victims would only be lost too.
        is_overdue = waiter.until is not None and waiter.until <= zone.now
        may_evict = not (is_overdue and (due or self._silent_host(waiter)))

        def attempt() -> Plan | None:
            if not excess and (slots := self._place(waiter, claims)):
                return creating.settled(claims, slots)
            plan = None if excess else creating.shifting.plan(claims)
            if plan or not may_evict:
                return plan
            return creating.by_force(claims, bool(excess), waiter.until is not None)

        with Trial(zone.table) as trial:
            trial.lift(waiter.hold_rows)
            if waiter.booking:
                return self._drawn(waiter, claims, due)
            lift_holds(zone, trial, waiter.priority, claims, waiter.sequence)
            if is_owed := waiter.keeps_quota and waiter.until and zone.settings.has_headroom:
                self._lift_holds_of_newcomers(trial)
            # A VM that has been running is what the headroom is for.
            plan = attempt() if waiter.keeps_quota else creating.admission.search(claims, attempt)
            if plan is None and excess:
                raise excess
            if plan is None and due:
                refusal = self._silent_host(waiter) or creating.refusals.of(claims)
                waited = round(waiter.deadline - waiter.since, 3)
                raise Refusal(
                    refusal.code, f"{refusal.reason}; waited {waited:g} s", refusal.findings
                )
            if is_owed and plan and plan.waits:
                self._await_room(waiter, plan)
            elif plan is None or plan.waits:
                self._block(waiter, claims, trial)
            return plan

    def _drawn(self, waiter: Waiter, claims: list[VmChange], due: bool) -> Plan:
        plan = self._creating.draw(claims)
        if plan.waits:
            if due and waiter.until is not None and not plan.victims:
                reason = "a VM that is leaving the reservation's room has yet to go"
                raise self._silent_host(waiter) or Refusal("stop_unconfirmed", reason)
            self._await_room(waiter, plan)
        return plan

    def _await_room(self, waiter: Waiter, plan: Plan) -> None:
        """It is tried whenever anything leaves its machines, whatever others hold there."""
        self._classify(waiter)
        watched = np.zeros(self._zone.fleet.machines.facts.shape[1], bool)
        watched[plan.slots] = True
        self._blocked.block(waiter, np.zeros(self._blocked.resources, np.int64), watched)

    def _lift_holds_of_newcomers(self, trial: Trial) -> None:
        for other in set().union(*self._waitlist.holders.values()):
            trial.lift(() if other.keeps_quota or other.booking else other.hold_rows)

    def _place(self, waiter: Waiter, claims: list[VmChange]) -> list[int] | None:
        """On its own machine, or else in the room that its victims have left, or anywhere."""
        home = [waiter.stranded.vm.previous_machine_id] if waiter.stranded else []
        vacated = [hold.machine_id for hold in waiter.holds] if waiter.until is not None else []
        verify = self._placer.verify
        return verify(claims, home) or verify(claims, vacated) or self._placer.place(claims)

    def _block(self, waiter: Waiter, claims: list[VmChange], trial: Trial) -> None:
        if self._blocked.is_woken(waiter) and claims[0].vm.groups:
            self._holding.reconsider(waiter)
        self._rests.note_failure(waiter, claims)
        if self._classify(waiter):
            self._blocked.pass_over(waiter)  # those ahead of it in that kind may see more room
        else:
            allowed = kinds.machines_to_watch(self._creating, waiter, claims, trial)
            self._blocked.block(waiter, least_demand(self._zone, claims), allowed)

    def _set_aside(self, waiter: Waiter, refusal: Refusal, due: bool) -> None:
        """For a cause other than room."""
        if due or not (waiter.stranded or refusal.code in ("vm_stopping", FAULT, *admission.CODES)):
            lost = stranding.ending(waiter, "lost", refusal.reason)
            self._recorder.record_verdict(
                waiter.request,
                "rejected",
                lost,
                refusal.code,
                refusal.reason,
                findings=refusal.findings,
            )
            return
        is_quota = refusal.code == "quota"
        self._classify(waiter, kinds.usage_of(waiter.request.tenant) if is_quota else MACHINES)
        if refusal.code in admission.CODES:
            self._not_admitted.add(waiter)
            self._searches_in_vain += 1
        passes_with_room = refusal.code in (FAULT, "rule_failed", *admission.CODES)
        may_pass = np.full(self._zone.fleet.machines.facts.shape[1], passes_with_room)
        self._blocked.block(waiter, np.zeros(self._blocked.resources, np.int64), may_pass)

    def _silent_host(self, waiter: Waiter) -> Refusal | None:
        for hold in waiter.holds if waiter.until is not None else ():
            if any(r.kind == "stopping" for r in self._zone.remnants.on(hold.machine_id)):
                reason = f"the host of {hold.machine_id!r} has not said that its VMs have stopped"
                return Refusal("stop_unconfirmed", reason)
        return None
