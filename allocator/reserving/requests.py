"""Reserves, amends and cancels. An answer is final, so all the room is found before it is given."""

from bisect import bisect_left

from msgspec.structs import replace

from allocator.model.bookings import Booked
from allocator.model.zone import Zone, size_of
from allocator.placing.claims import check_groups_agree, resolve_type
from allocator.placing.placer import Placer
from allocator.placing.refusals import Refusals
from allocator.recorder import Recorder
from allocator.refusal import Refusal
from allocator.requests.admission import Admission
from allocator.reserving.earmarking import Earmarking
from allocator.reserving.finding import find, out_of_the_way
from allocator.reserving.keeper import Keeper
from allocator.reserving.shifting import find_all, shift_for_unit
from allocator.reserving.terms import open_booking
from allocator.reserving.units import Unit, new_units, surplus_of
from allocator.reserving.within_headroom import find_within_headroom
from schemas.inputs import Request
from schemas.ledger import Verdict
from schemas.model import Vm
from schemas.reservations import Booking, Earmark, Reservation

MAX_BOOKINGS = 100_000
# Each may take milliseconds.
_MOST_SHIFTS = 64


class _Short(Refusal):
    def __init__(self, cause: Refusal, could_promise: int) -> None:
        super().__init__(cause.code, f"{could_promise} could be promised; {cause.reason}")
        self.could_promise = could_promise


class Reserving:
    def __init__(
        self, recorder: Recorder, placer: Placer, admission: Admission, keeper: Keeper
    ) -> None:
        self._recorder, self._zone, self._placer = recorder, recorder.zone, placer
        self._headroom, self._first_in_line = admission.headroom, admission.first_in_line
        self._keeper = keeper

    def handle(self, request: Request) -> None:
        zone, recorder, asked = self._zone, self._recorder, request.reservation
        assert asked is not None
        if request.op == "unreserve":
            booked = open_booking(zone, request.tenant, asked.reservation_id)
            recorder.record_verdict(request, "applied")
            self._keeper.close(booked)
            return
        if request.op == "reserve":
            booked, had = Booked(Booking(request.tenant, _filled(zone, request.tenant, asked))), 0
            terms = booked.booking.reservation
        else:
            booked = open_booking(zone, request.tenant, asked.reservation_id)
            terms, had = _amended(zone, booked, asked), booked.unclaimed + len(booked.vms)
        before, booked.booking = booked.booking, replace(booked.booking, reservation=terms)
        try:
            earmarks = self._room_for(booked, had, before.reservation)
        except _Short as short:
            about = request.tenant, request.request_id, request.op
            verdict = Verdict(*about, "rejected", request, short.code, short.reason)
            recorder.record(replace(verdict, could_promise=short.could_promise))
            return
        finally:
            booked.booking = before
        recorder.record_verdict(request, "applied")
        recorder.book(replace(before, reservation=terms))
        recorder.note(*earmarks)
        self._keeper.review(zone.bookings[booked.key])

    def _room_for(self, booked: Booked, had: int, before: Reservation) -> list[Earmark]:
        """With the reservation on its new terms. `had` is its count until now."""
        count = booked.booking.reservation.count or 0
        most, cause = self._within_quota(booked, had, count)
        self._headroom.look()
        self._first_in_line.kept()
        limits = [] if booked in self._zone.bookings.at_risk else self._first_in_line.limits()
        with Earmarking(self._placer, new=booked) as plan:
            for unit in surplus_of(self._zone, booked):
                plan.take_up(unit)
            kept = [n for n in sorted(booked.earmarks) if plan.place_of(Unit(booked, n)).row]
            is_longer = had and (
                booked.start < (before.start or 0) or booked.end > (before.end or 0)
            )
            if is_longer:
                kept = self._refit(plan, booked, kept)
            # One that is at risk may ask for less, and go on waiting for what it lacks.
            wanted = most - len(booked.vms) - len(kept) if count > had or is_longer else 0
            units = new_units(booked, wanted)
            with self._placer.limiter.keeping_off(*limits):
                left, obstacle = self._find(plan, units) if units else (0, None)
            if refusal := obstacle or cause:
                raise _Short(refusal, most - left)
            return plan.events()

    def _within_quota(self, booked: Booked, had: int, count: int) -> tuple[int, Refusal | None]:
        size, tenant = size_of(booked.claim()), booked.booking.tenant

        def refusal(more: int) -> Refusal | None:
            return self._zone.quotas.refusal(tenant, [size] * more, None) if more > 0 else None

        if (cause := refusal(count - had)) is None:
            return count, None
        fitting = bisect_left(range(count - had), True, key=lambda n: bool(refusal(n + 1)))
        return had + fitting, cause

    def _refit(self, plan: Earmarking, booked: Booked, kept: list[int]) -> list[int]:
        """A longer period may end its sharing of room. Returns its earmarks that still hold."""
        table, tenant = self._zone.table, booked.booking.tenant
        rows = [*booked.rows.values(), *(table.find(tenant, vm_id) for vm_id in booked.vms)]
        own = {Unit(booked, number): plan.take_up(Unit(booked, number)) for number in kept}
        for slot in self._zone.fleet.in_order(map(table.slot_of, rows)):
            if not find_all(plan, plan.refit(slot)):
                reason = "its VMs' room is promised to another reservation after their end"
                raise _Short(Refusal("enough_resources", reason), 0)
        left = {unit for unit, place in own.items() if plan.put_all(place.slot, {unit: place})}
        if not self._headroom.allows([], []):
            raise _Short(self._headroom.refusal(), 0)
        return [unit.number for unit in own if unit not in left]

    def _find(self, plan: Earmarking, units: list[Unit]) -> tuple[int, Refusal | None]:
        """How many are left without room, and why."""
        claim = units[0].booked.claim()
        if not self._headroom.is_on:
            left = out_of_the_way(plan, units)
            left = left and find(plan, left)
            for _ in range(_MOST_SHIFTS):
                if not (left and shift_for_unit(plan, left[0])):
                    break
                left = left[1:] and find(plan, left[1:])
            return len(left), Refusals(self._placer).of([claim]) if left else None
        return find_within_headroom(plan, units, self._headroom)


def _filled(zone: Zone, tenant: str, asked: Reservation) -> Reservation:
    name = asked.reservation_id
    if (tenant, name) in zone.bookings:
        raise Refusal("reservation_exists", f"the tenant already has a reservation {name!r}")
    if len(zone.bookings) >= MAX_BOOKINGS:
        raise Refusal("too_many_reservations", f"the zone has {MAX_BOOKINGS} reservations")
    vm = Vm(name, asked.size, asked.type, asked.needs, asked.groups)
    vm = resolve_type(zone, vm) if vm.type else vm
    start = zone.now if asked.start is None else max(asked.start, zone.now)
    terms = _in_time(zone, replace(asked, size=vm.size, needs=vm.needs, start=start))
    claim = Booked(Booking(tenant, terms)).claim()
    check_groups_agree(zone, [replace(claim, vm=replace(claim.vm, groups=terms.groups))])
    for group in (g for g in terms.groups if g.hard and g.rule == "spread"):
        if (tenant, group.name) in zone.groups.members:
            reason = f"group {group.name!r} has members; a reservation needs a new `spread` group"
            raise Refusal("group_conflict", reason)
    return terms


def _amended(zone: Zone, booked: Booked, asked: Reservation) -> Reservation:
    terms = booked.booking.reservation
    start = booked.start if asked.start is None else asked.start
    terms = replace(
        terms,
        count=asked.count or terms.count,
        start=max(start, min(booked.start, zone.now)),
        end=terms.end if asked.end is None else asked.end,
    )
    in_use = len(booked.vms) + sum(
        len(waiter.request.vms) for waiter in zone.waitlist.drawing.get(booked.key, ())
    )
    if (terms.count or 0) < in_use or (in_use and start > zone.now):
        raise Refusal("reservation_in_use", f"{in_use} of its VMs run or wait; delete them first")
    return _in_time(zone, terms)


def _in_time(zone: Zone, terms: Reservation) -> Reservation:
    if (terms.end or 0) <= max(terms.start or 0, zone.now):
        raise Refusal("invalid", "a reservation must end in the future, and after it starts")
    return terms
