"""Serves waiting requests, by priority and then by age, when room may have come or time is up."""

import numpy as np

from allocator.guard import FAULT
from allocator.model.columns import EVERY, Ints
from allocator.model.waitlist import Waiter
from allocator.model.zone import Zone
from allocator.placing.claims import claims_of
from allocator.placing.holds import choose_holds, holds_due
from allocator.recorder import Recorder
from allocator.refusal import Refusal
from allocator.requests import stranding
from allocator.requests.creating import Creating
from allocator.rules.enough_resources import enough_resources
from schemas.ledger import VmChange
from schemas.model import Resources


class _Prospects:
    """Tells cheaply which waiters the freed machines could help, as the queue is walked."""

    def __init__(self, zone: Zone, freed: set[int]) -> None:
        self._zone, self._slots = zone, np.fromiter(freed, np.int64, len(freed))
        self._index = {slot: index for index, slot in enumerate(freed)}
        self._unheld = zone.fleet.machines.capacity[:, self._slots]
        priorities = (vm.priority for s in freed for vm in zone.residents.get(s, {}).values())
        self._lowest_priority = min(priorities, default=np.inf)
        # Room only shrinks along the queue, so a size that failed once fails again.
        self._too_large: set[tuple[Resources, bool]] = set()

    def may_help(self, waiter: Waiter) -> bool:
        if waiter.until is not None and self._index.keys() & self._zone.waitlist.slots_of(waiter):
            return True
        short_of_holds = len(waiter.holds) < holds_due(waiter, self._zone.now)
        if_emptied = short_of_holds or waiter.request.priority > self._lowest_priority
        for vm in waiter.request.vms:
            vm_type = self._zone.types.get(vm.type)
            size = vm.size or (vm_type.size if vm_type else None)
            if size is None:
                return True
            if (size, if_emptied) not in self._too_large:
                demand = self._zone.fleet.demand(size)
                if np.any(enough_resources(self._room(if_emptied), EVERY, demand)):
                    return True
                self._too_large.add((size, if_emptied))
        return False

    def pass_by(self, waiter: Waiter) -> None:
        fleet = self._zone.fleet
        for hold in waiter.holds:
            if (index := self._index.get(fleet.slot_of[hold.machine_id])) is not None:
                self._unheld[:, index] -= fleet.demand(hold.size)

    def _room(self, if_emptied: bool) -> Ints:
        return self._unheld if if_emptied else self._zone.fleet.machines.free[:, self._slots]


class Queueing:
    def __init__(self, recorder: Recorder, creating: Creating) -> None:
        self._recorder, self._creating = recorder, creating
        self._zone, self._waitlist = recorder.zone, recorder.zone.waitlist

    def serve(self, everyone: bool) -> None:
        """`everyone` follows a change whose effect on room is not known by machine."""
        recorder, deadlines = self._recorder, self._waitlist.by_deadline
        due = bool(deadlines) and deadlines[0].wakes_at <= self._zone.now
        while everyone or due or recorder.freed or recorder.regrouped:
            freed, recorder.freed = recorder.freed, set()
            regrouped, recorder.regrouped = recorder.regrouped, set()
            if self._waitlist.in_order:
                self._walk(freed, regrouped, everyone)
            everyone = due = False

    def _walk(self, freed: set[int], regrouped: set[str], everyone: bool) -> None:
        """Each waiter sees the holds of those ahead of it, and none of its own or those behind."""
        waitlist, prospects = self._waitlist, _Prospects(self._zone, freed)
        queue, all_lifted = list(waitlist.in_order), False
        for slot in freed:
            for waiter in waitlist.holders.get(slot, ()):
                waitlist.lift(waiter)
        for place, waiter in enumerate(queue):
            due, wakes = waiter.deadline <= self._zone.now, waiter.wakes_at <= self._zone.now
            if wakes and not due and waiter.stranded:
                stranding.forget_failures(self._recorder, waiter.stranded)
            if (
                everyone
                or wakes
                or waiter.request.tenant in regrouped
                or prospects.may_help(waiter)
            ):
                for behind in () if all_lifted else queue[place:]:
                    waitlist.lift(behind)
                all_lifted, sequence = True, self._zone.sequence
                try:
                    self._retry(waiter, due, everyone)
                except Exception as error:
                    if self._zone.sequence != sequence:
                        raise  # half recorded: only a reload makes the state sound again
                    refusal = self._recorder.refusal_for(error)
                    if due or not (waiter.stranded or refusal.code in ("vm_stopping", FAULT)):
                        self._reject(waiter, refusal)
            waitlist.restore(waiter)
            prospects.pass_by(waiter)

    def _retry(self, waiter: Waiter, due: bool, hold_anew: bool) -> None:
        creating, request = self._creating, waiter.request
        claims, wanted = claims_of(self._zone, request), holds_due(waiter, self._zone.now)
        # While hosts are silent, more victims would only be lost too.
        is_overdue = waiter.until is not None and waiter.until <= self._zone.now
        may_evict = not (is_overdue and (due or self._silent_host(waiter)))
        if slots := self._back_home(waiter, claims[0]) or creating.placer.place(claims):
            creating.commit(request, claims, slots)
        elif may_evict and creating.by_force(request, claims):
            pass
        elif due:
            refusal = self._silent_host(waiter) or creating.refusals.of(claims)
            reason = f"{refusal.reason}; waited {round(waiter.deadline - waiter.since, 3):g} s"
            self._reject(waiter, Refusal(refusal.code, reason))
        elif not may_evict:
            pass  # it keeps the holds on its victims' room
        elif hold_anew or len(waiter.holds) < wanted or any(claim.vm.groups for claim in claims):
            rounds = range(wanted // len(claims), 0, -1)
            choices = (choose_holds(creating.placer, claims * copies) for copies in rounds)
            self._recorder.hold(waiter, next(filter(None, choices), ()))

    def _back_home(self, waiter: Waiter, claim: VmChange) -> list[int] | None:
        home = [waiter.stranded.vm.previous_machine_id] if waiter.stranded else []
        return self._creating.placer.verify([claim], home)

    def _reject(self, waiter: Waiter, refusal: Refusal) -> None:
        lost = stranding.ending(waiter, "lost", refusal.reason)
        self._recorder.record_verdict(
            waiter.request, "rejected", lost, refusal.code, refusal.reason
        )

    def _silent_host(self, waiter: Waiter) -> Refusal | None:
        for hold in waiter.holds if waiter.until is not None else ():
            if any(r.kind == "stopping" for r in self._zone.remnants.on(hold.machine_id)):
                reason = f"the host of {hold.machine_id!r} has not said that its VMs have stopped"
                return Refusal("stop_unconfirmed", reason)
        return None
