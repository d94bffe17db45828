"""Serves waiting requests, by priority and then by age, when what blocked them has changed."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from allocator.guard import FAULT
from allocator.model.columns import EVERY, NOWHERE
from allocator.model.waitlist import Waiter
from allocator.model.zone import size_of
from allocator.placing.claims import claims_of, over_quota
from allocator.placing.funnel import add_until_stuck
from allocator.placing.holds import least_demand, lift_holds
from allocator.placing.placer import MAX_EXTRA_CHOICES, are_alike
from allocator.recorder import Listener, Recorder
from allocator.refusal import Refusal
from allocator.requests.creating import Creating, Plan
from allocator.rules.enough_resources import enough_resources
from allocator.table.interning import terms_of
from allocator.table.trial import Trial
from allocator.waiting import stranding
from allocator.waiting.blocked import Blocked
from allocator.waiting.holding import Holding
from schemas.keys import key_of
from schemas.ledger import VmChange

# A request that takes this many choices to try, and keeps failing, rests between tries: for so many
# of the zone's events for each choice, or else for a share of the time that it has waited.
_COSTLY, _FREE_TRIES, _EVENTS_FOR_A_CHOICE = 32, 4, 20
_LEAST_REST_SECONDS, _REST_SHARE = 1.0, 1 / 8
# What kinds of waiters mind, besides a tenant's group and a VM's key.
_MACHINES, _USAGE = "machines", "usage"


class _Rest(NamedTuple):
    tries: int
    sequence: int
    time: float


class Queueing(Listener):
    def __init__(self, recorder: Recorder, creating: Creating) -> None:
        self._recorder, self._creating, self._placer = recorder, creating, creating.placer
        self._zone, self._waitlist = recorder.zone, recorder.zone.waitlist
        self._holding = Holding(recorder, creating.placer)
        self._freed: set[int] = set()
        self._rests: dict[Waiter, _Rest] = {}
        self._passed_over: dict[Waiter, float] = {}
        """Those that missed a chance while they rested, and when they are tried in any case."""
        self.start_over()
        recorder.listeners.append(self)

    @property
    def next_time(self) -> float:
        """When time alone is next a reason to serve."""
        first = [waiter.wakes_at for waiter in self._waitlist.by_deadline[:1]]
        return min([*first, *self._passed_over.values()], default=math.inf)

    def start_over(self) -> None:
        """Forgets what blocked each waiter, so that all are tried when it next serves."""
        self._blocked, self._is_classified = Blocked(self._zone), False
        self._holding.reconsider_all(even_holders=True)

    def on_freed(self, slot: int) -> None:
        if self._waitlist.in_order:
            self._freed.add(slot)

    def on_changed(self, vm: VmChange) -> None:
        if self._waitlist.in_order:
            subjects: list[Hashable] = [key_of(vm.tenant, vm.vm.vm_id), (_USAGE, vm.tenant, None)]
            self._blocked.wake_minding([*subjects, *((vm.tenant, g.name) for g in vm.vm.groups)])
            for waiter in self._waitlist.holders.get(
                self._zone.fleet.slot_of.get(vm.machine_id, NOWHERE), ()
            ):
                # The room that its victims leave may have been taken.
                if waiter.until is not None and waiter in self._blocked:
                    self._blocked.wake(waiter)

    def on_described(self, slot: int) -> None:
        if slot == NOWHERE or self._blocked.resources != len(self._zone.fleet.resources):
            self.start_over()
        elif self._waitlist.in_order:
            self._freed.add(slot)
            self._blocked.allow(slot)
            self._blocked.wake_minding([_MACHINES])
            self._holding.reconsider_all()

    def on_waiter(self, waiter: Waiter) -> None:
        if self._waitlist.by_request.get(waiter.key) is not waiter:
            if waiter in self._blocked:
                self._blocked.remove(waiter)
            self._rests.pop(waiter, None)
            self._passed_over.pop(waiter, None)
            self._holding.reconsider(waiter)
            self._holding.reconsider_all()
        elif waiter not in self._blocked:
            self._classify(waiter)
            self._holding.reconsider(waiter)
        elif waiter.until is not None:
            self._classify(waiter)
            if not waiter.holds:
                self._blocked.wake(waiter)

    def serve(self) -> None:
        if self._blocked.resources != len(self._zone.fleet.resources):
            self.start_over()
        for waiter in () if self._is_classified else self._waitlist.in_order:
            self._classify(waiter)
        self._is_classified = True
        blocked, by_deadline, now = self._blocked, self._waitlist.by_deadline, self._zone.now
        for waiter in [w for w, time in self._passed_over.items() if time <= now]:
            blocked.wake(waiter)
        while True:
            if self._freed or blocked.has_woken:
                freed, self._freed = self._freed, set()
                for waiter in blocked.hopeful(freed):
                    self._try(waiter)
            elif by_deadline and by_deadline[0].wakes_at <= now:
                if (waiter := by_deadline[0]).stranded and waiter.deadline > now:
                    stranding.forget_failures(self._recorder, waiter.stranded)
                    self._holding.reconsider(waiter)
                self._try(waiter)
            else:
                self._holding.tend(blocked)
                if not self._freed:
                    return

    def _classify(self, waiter: Waiter, alone_minding: Hashable = None) -> None:
        """A waiter that something of its own keeps back is a kind by itself."""
        request, zone = waiter.request, self._zone
        groups = {group for vm in request.vms for group in vm.groups}
        minds: set[Hashable] = {(request.tenant, group.name) for group in groups}
        if any(group.rule == "spread" for group in groups):
            minds.add(_MACHINES)  # which domains count depends on them
        key: Hashable = (waiter, alone_minding)
        if alone_minding:
            minds |= {
                alone_minding,
                _MACHINES,
                *(key_of(request.tenant, vm.vm_id) for vm in request.vms),
            }
        elif (
            len(request.vms) == 1
            and waiter.until is None
            and not (waiter.stranded and waiter.stranded.vm.failed_on)
        ):
            vm, is_known = (
                request.vms[0],
                zone.quotas.records or zone.fleet.reservations or zone.policy.validators,
            )
            tenant = request.tenant if groups or is_known else ""
            key = (terms_of(vm), vm.lifetime_seconds, request.priority, tenant, waiter.keeps_quota)
        self._blocked.put(waiter, key, minds)

    def _try(self, waiter: Waiter) -> None:
        zone, due = self._zone, waiter.deadline <= self._zone.now
        if not due and self._is_resting(waiter):
            self._passed_over[waiter] = self._rests[waiter].time
            self._blocked.pass_over(waiter)
            return
        self._passed_over.pop(waiter, None)
        try:
            claims = claims_of(zone, waiter.request)
            plan = self._plan(waiter, claims, due)
        except Exception as error:
            self._set_aside(waiter, self._recorder.refusal_for(error), due)
            return
        if plan:
            self._creating.carry_out(waiter.request, claims, plan)

    def _plan(self, waiter: Waiter, claims: list[VmChange], due: bool) -> Plan | None:
        """It sees the holds of those ahead of it, and none of its own or those behind."""
        zone, creating, excess = self._zone, self._creating, over_quota(self._zone, claims)
        # While hosts are silent, more victims would only be lost too.
        is_overdue = waiter.until is not None and waiter.until <= zone.now
        may_evict = not (is_overdue and (due or self._silent_host(waiter)))
        with Trial(zone.table) as trial:
            trial.lift(waiter.hold_rows)
            lift_holds(zone, trial, waiter.request.priority, claims, waiter.sequence)
            home = [waiter.stranded.vm.previous_machine_id] if waiter.stranded else []
            if waiter.until is not None:
                home = [hold.machine_id for hold in waiter.holds]
            if not excess and (
                slots := self._placer.verify(claims, home) or self._placer.place(claims)
            ):
                return Plan(slots)
            plan = (
                creating.by_force(claims, bool(excess), waiter.until is not None)
                if may_evict
                else None
            )
            if plan is None and excess:
                raise excess
            if plan is None and due:
                refusal = self._silent_host(waiter) or creating.refusals.of(claims)
                waited = round(waiter.deadline - waiter.since, 3)
                raise Refusal(refusal.code, f"{refusal.reason}; waited {waited:g} s")
            if plan is None or plan.waits:
                self._block(waiter, claims, trial)
            return plan

    def _block(self, waiter: Waiter, claims: list[VmChange], trial: Trial) -> None:
        zone, first = self._zone, claims[0]
        if self._blocked.is_woken(waiter) and first.vm.groups:
            self._holding.reconsider(waiter)
        self._classify(waiter)
        allowed = np.ones(zone.fleet.machines.facts.shape[1], bool)
        if (
            waiter.until is None
            and are_alike(claims)
            and not self._creating.preemption.has_peers(first)
        ):
            # A `together` group that has yet to start may do so anywhere.
            new = {
                g.name for g in first.vm.groups if (first.tenant, g.name) not in zone.groups.members
            }
            if len(claims) > 1:
                add_until_stuck(self._placer, claims, trial)
            limits = [
                x
                for x in self._placer.limiter.hard(first)
                if not (x.rule == "together" and x.subject in new)
            ]
            allowed = self._placer.limiter.allowed(first, limits)
            allowed &= enough_resources(
                zone.fleet.machines.capacity, EVERY, zone.fleet.demand(size_of(first))
            )
            allowed |= self._placer.engine.rulebook.reads_usage
        self._blocked.block(waiter, least_demand(zone, claims), allowed)
        is_searched = len(claims) > 1 and (first.vm.groups or not are_alike(claims))
        if (cost := len(claims) + MAX_EXTRA_CHOICES * bool(is_searched)) >= _COSTLY:
            tries = self._rests[waiter].tries + 1 if waiter in self._rests else 1
            pause = max(_REST_SHARE * (zone.now - waiter.since), _LEAST_REST_SECONDS)
            self._rests[waiter] = _Rest(
                tries, zone.sequence + _EVENTS_FOR_A_CHOICE * cost, zone.now + pause
            )

    def _is_resting(self, waiter: Waiter) -> bool:
        zone, rest = self._zone, self._rests.get(waiter)
        if (
            not rest
            or rest.tries < _FREE_TRIES
            or zone.sequence >= rest.sequence
            or zone.now >= rest.time
        ):
            return False
        held = zone.fleet.machines.free[:, list(self._waitlist.slots_of(waiter))]
        return not (waiter.holds and (held >= 0).all())

    def _set_aside(self, waiter: Waiter, refusal: Refusal, due: bool) -> None:
        """For a cause other than room."""
        if due or not (waiter.stranded or refusal.code in ("vm_stopping", FAULT)):
            lost = stranding.ending(waiter, "lost", refusal.reason)
            self._recorder.record_verdict(
                waiter.request, "rejected", lost, refusal.code, refusal.reason
            )
            return
        self._classify(
            waiter, (_USAGE, waiter.request.tenant, None) if refusal.code == "quota" else _MACHINES
        )
        may_pass = np.full(
            self._zone.fleet.machines.facts.shape[1], refusal.code in (FAULT, "rule_failed")
        )
        self._blocked.block(waiter, np.zeros(self._blocked.resources, np.int64), may_pass)

    def _silent_host(self, waiter: Waiter) -> Refusal | None:
        for hold in waiter.holds if waiter.until is not None else ():
            if any(r.kind == "stopping" for r in self._zone.remnants.on(hold.machine_id)):
                reason = f"the host of {hold.machine_id!r} has not said that its VMs have stopped"
                return Refusal("stop_unconfirmed", reason)
        return None
