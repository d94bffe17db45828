"""Keeps reservations whole as VMs go, machines change and time passes.

What it has to do is done within the batch, or follows from the zone, so a new leader carries on.
"""

from collections.abc import Callable, Collection, Hashable

from msgspec.structs import replace

from allocator.flaws.groups import strays_of
from allocator.headroom.guard import Headroom
from allocator.model.bookings import Booked
from allocator.model.columns import NOWHERE
from allocator.placing.placer import Placer
from allocator.placing.refusals import Refusals
from allocator.recorder import Listener, Recorder
from allocator.reserving.closing import settle_vms
from allocator.reserving.earmarking import Earmarking, Place
from allocator.reserving.finding import find
from allocator.reserving.reclaiming import reclaim
from allocator.reserving.timetable import Timetable
from allocator.reserving.units import Unit, new_units, surplus_of
from schemas.ledger import VmChange
from schemas.reservations import Earmark

Homes = Callable[[list[int]], dict[int, int]]
"""For machines that have failed: where the zone's headroom would put each of their rows."""


class Keeper(Listener):
    def __init__(
        self, recorder: Recorder, placer: Placer, headroom: Headroom, homes: Homes
    ) -> None:
        self._recorder, self._zone, self._placer = recorder, recorder.zone, placer
        self._bookings, self._headroom, self._homes = recorder.zone.bookings, headroom, homes
        self._unsettled = set(self._bookings.at_risk)
        self._closing = {booked for booked in self._bookings.values() if not booked.is_open}
        self._vacated: list[VmChange] = []
        self._doubtful: set[int] = set()
        """Machines whose earmarks may no longer hold."""
        self._freed: set[int] = set()
        self._to_clear: set[int] = set()
        """Machines on which spot VMs may be in the way of an earmark that no longer lends."""
        self._settings, self._terms = self._zone.settings, self._its_terms()
        self.timetable, self._may_be_skewed = Timetable(self._zone), False
        recorder.listeners.append(self)

    @property
    def has_work(self) -> bool:
        is_unsettled = self._unsettled or self._doubtful or self._freed or self._to_clear
        return (
            bool(is_unsettled or self._may_be_skewed) or self._settings is not self._zone.settings
        )

    def on_freed(self, slot: int) -> None:
        if self._bookings.at_risk:
            self._freed.add(slot)

    def on_changed(self, vm: VmChange) -> None:
        if booked := vm.vm.reservation and self._bookings.get((vm.tenant, vm.vm.reservation)):
            self._unsettled.add(booked)
            self._may_be_skewed |= booked.has_hard_spread and bool(vm.previous_machine_id)
        # What hosts report, and what an owner changes in place, was checked against no earmark.
        if vm.cause not in ("adopted", "corrected", "changed", "returned") or not vm.machine_id:
            return
        self._doubtful |= self._bookings.on_slot.keys() & {self._slot_of(vm.machine_id)}
        self._doubt_groups_of(vm)

    def on_vacated(self, vm: VmChange) -> None:
        self._vacated.append(vm)

    def on_earmarked(self, booked: Booked, slot: int) -> None:
        self._unsettled.add(booked)
        self._to_clear.add(slot)

    def review(self, booked: Booked) -> None:
        """Its terms are new, or a time of its own has come."""
        self._unsettled.add(booked)
        self._to_clear |= self._slots_of(booked)

    def on_described(self, slot: int) -> None:
        if slot in self._bookings.on_slot:
            self._doubtful.add(slot)
        self._unsettled |= self._closing
        if slot == NOWHERE:
            self._follow_config()
        else:
            self.on_freed(slot)
            self._may_be_skewed = bool(self._bookings.spread_groups)
            if self._bookings.by_group and (machine := self._zone.fleet.records.get(slot)):
                copies = (each.copy for each in self._zone.remnants.on(machine.machine_id))
                for vm in (*self._zone.residents.on(slot), *copies):  # its domains may be others
                    self._doubt_groups_of(vm)

    def tick(self) -> None:
        for booked in self.timetable.take_due():
            self.close(booked) if booked.end <= self._zone.now else self.review(booked)
        self.mend()

    def close(self, booked: Booked) -> None:
        """Because it has ended, or is cancelled."""
        recorder, key = self._recorder, booked.key
        recorder.note(*(Earmark(*key, number) for number in sorted(booked.earmarks)))
        if booked.is_open:
            reason = "" if booked.end <= self._zone.now else "it is cancelled"
            recorder.book(replace(booked.booking, state="closing", missing=0, reason=reason))
        self._closing.add(booked)
        if settle_vms(recorder, booked):
            state = "cancelled" if booked.booking.reason else "ended"
            recorder.book(replace(booked.booking, state=state, drawn=0, reason=""))
            self._closing.remove(booked)
        elif booked.booking.drawn != len(booked.vms):
            recorder.book(replace(booked.booking, drawn=len(booked.vms)))
        self._unsettled.discard(booked)

    def mend(self) -> None:
        """Call it before anything else is given room."""
        if not self.has_work:
            return
        self._follow_config()
        self._take_back_vacated()
        self._check_machines()
        tried: set[Booked] = set()
        while self._unsettled or self._freed or self._to_clear:
            freed, self._freed = self._freed, set()
            changed_ones, hopeless = self._unsettled - tried, set[Hashable]()
            due = self._unsettled | (self._bookings.at_risk if freed else set())
            self._unsettled, tried = set(), tried | due
            for booked in sorted(due, key=lambda booked: booked.place):
                if self._bookings.get(booked.key) is not booked:
                    continue
                if booked.is_open:
                    self._fill(booked, None if booked in changed_ones else freed, hopeless)
                else:
                    self.close(booked)
                self.timetable.enter(booked, after=self._zone.now)
                self._unsettled.discard(booked)
            slots, self._to_clear = self._to_clear, set()
            reclaim(self._recorder, self._placer, self._headroom, slots)

    def _follow_config(self) -> None:
        """The zone also changes a setting by itself, once it hears from a host."""
        self._settings = self._zone.settings
        if self._terms != (terms := self._its_terms()):
            self._terms = terms
            self._doubtful.update(self._bookings.on_slot)
            self._unsettled |= self._bookings.at_risk
            self.timetable = Timetable(self._zone)

    def _take_back_vacated(self) -> None:
        """The room of a VM that is deleted is known to suit, so that is where its earmark goes."""
        vacated, self._vacated = self._vacated, []
        for vm in vacated:
            booked = self._bookings.get((vm.tenant, vm.vm.reservation))
            slot = self._zone.fleet.slot_of.get(vm.machine_id)
            if booked and slot is not None and len(booked.earmarks) < booked.unclaimed:
                (unit,) = new_units(booked, 1)
                self._recorder.note(Earmark(*booked.key, unit.number, vm.machine_id, vm.seat))
                self._doubtful.add(slot)

    def _check_machines(self) -> None:
        for name, booked in self._bookings.spread_groups.items() if self._may_be_skewed else ():
            if booked.earmarks and strays_of(self._placer.limiter, name):
                self._doubt(booked)
        self._may_be_skewed = False
        fleet, doubtful, self._doubtful = self._zone.fleet, self._doubtful, set()
        slots = fleet.in_order(doubtful & self._bookings.on_slot.keys())
        failed = [slot for slot in slots if fleet.states[slot] != "enabled"]
        homes = self._homes(failed) if failed else {}
        with Earmarking(self._placer) as plan:
            left = [unit for slot in slots for unit in plan.refit(slot)]
            for unit in left:
                if (home := homes.get(unit.booked.rows[unit.number])) is not None:
                    plan.put_all(home, {unit: Place(home, None, 0)})
            earmarks = plan.events()
        self._recorder.note(*earmarks)
        self._to_clear.update(slots)

    def _fill(self, booked: Booked, among: Collection[int] | None, hopeless: set[Hashable]) -> None:
        """Gives it one earmark for each VM that it has yet to give, or says why not."""
        booking, terms = booked.booking, booked.booking.reservation
        surplus = surplus_of(self._zone, booked)
        self._recorder.note(*(Earmark(*booked.key, unit.number) for unit in surplus))
        shares = bool(self._bookings.ending_vms) and (booked.start, booked.frees_room_at)
        kind = booking.tenant, terms.size, terms.needs, terms.groups, shares, among is None
        reason = booking.reason or "no room suits it"
        if (missing := booked.unclaimed - len(booked.earmarks)) and kind not in hopeless:
            missing, new_reason = self._find_room(booked, missing, among)
            reason = new_reason or reason
        if missing:
            hopeless.add(kind)
        state, reason = ("at_risk", reason) if missing else ("confirmed", "")
        now = replace(booking, state=state, drawn=len(booked.vms), missing=missing, reason=reason)
        if now != booking:
            self._recorder.book(now)

    def _find_room(
        self, booked: Booked, missing: int, among: Collection[int] | None
    ) -> tuple[int, str]:
        """Returns how many are still missing, and why if that number is new."""
        claim, units = booked.claim(), new_units(booked, missing)
        with Earmarking(self._placer) as plan:
            left, earmarks = find(plan, units, among), plan.events()
            is_news = left and len(left) != booked.booking.missing
            reason = Refusals(self._placer).of([claim]).reason if is_news else ""
            is_tied = any(group.rule == "together" for group in claim.vm.groups)
            if left and is_tied and booked.earmarks and not booked.vms:  # it may start anew
                plan.roll_back(0)
                others = [Unit(booked, number) for number in sorted(booked.earmarks)]
                for unit in others:
                    plan.take_up(unit)
                if not find(plan, others + units):
                    left, earmarks, reason = [], plan.events(), ""
        self._recorder.note(*earmarks)
        return len(left), reason

    def _doubt_groups_of(self, vm: VmChange) -> None:
        for group in vm.vm.groups:
            for booked in self._bookings.by_group.get((vm.tenant, group.name), ()):
                self._doubt(booked)

    def _doubt(self, booked: Booked) -> None:
        self._doubtful.update(self._slots_of(booked))

    def _slots_of(self, booked: Booked) -> set[int]:
        return {self._slot_of(earmark.machine_id) for earmark in booked.earmarks.values()}

    def _slot_of(self, machine_id: str) -> int:
        return self._zone.fleet.slot_of[machine_id]

    def _its_terms(self) -> Hashable:
        settings = self._zone.settings
        notice = settings.confirm_release, settings.notice_seconds, settings.stop_timeout_seconds
        return self._zone.policy_version, settings.evictable_below, notice
