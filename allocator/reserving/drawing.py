"""Places VMs that draw on a reservation: where the policy likes best, or else on an earmark."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from allocator.model.bookings import Booked
from allocator.model.columns import NOWHERE
from allocator.placing.placer import Placer
from allocator.placing.plan import Plan
from allocator.refusal import Refusal
from allocator.reserving.earmarking import Earmarking
from allocator.reserving.lending import make_way
from allocator.reserving.units import Unit
from allocator.table.layout import GROUPS, HELD
from schemas.ledger import VmChange

# Where spot VMs are in the way, so many earmarks are compared for a request.
_EARMARKS_COMPARED = 32

Allows = Callable[[Sequence[VmChange], Sequence[int]], bool]
"""Whether VMs, which are on trial on those machines, leave the zone its headroom."""


def draw(placer: Placer, claims: Sequence[VmChange], allows: Allows) -> Plan:
    """It gives the claims their seats. Any holds of their own request must be lifted."""
    booked = placer.zone.bookings[claims[0].tenant, claims[0].vm.reservation]
    with Earmarking(placer) as plan:
        drawing = _Drawing(plan, booked, max(_EARMARKS_COMPARED // len(claims), 2))
        slots = [drawing.place(claim, allows) for claim in claims]
        waits = drawing.waits or bool(drawing.victims and plan.zone.settings.confirm_release)
        return Plan(slots, drawing.victims, waits, () if waits else plan.events())


class _Drawing:
    def __init__(self, plan: Earmarking, booked: Booked, compared: int) -> None:
        self._plan, self._zone, self._booked, self._compared = plan, plan.zone, booked, compared
        self.victims: list[VmChange] = []
        self.waits = False
        table, waiters = plan.zone.table, plan.zone.waitlist.drawing.get(booked.key, ())
        self._holds = {row for w in waiters for row in w.hold_rows if table.takes_room(row)}
        """Of the other creates that wait for this reservation's room."""
        self._numbers = dict.fromkeys(self._not_spoken_for())
        self._spoken_for = booked.rows.keys() - self._numbers.keys()
        if booked.has_hard_spread:  # the group must be even by the VMs that run
            plan.lift(booked.rows.values(), GROUPS)

    def place(self, claim: VmChange, allows: Allows) -> int:
        plan, booked, mark = self._plan, self._booked, self._plan.mark()
        if self._numbers and not booked.has_hard_spread:
            plan.take_up(Unit(booked, number := next(reversed(self._numbers))))
            if (slot := plan.placer.choose(claim)) != NOWHERE:
                claim.seat = self._zone.table.seat_of(plan.add(claim, slot))
                if allows([claim], [slot]):
                    del self._numbers[number]
                    return slot
            plan.roll_back(mark)
        return self._on_an_earmark(claim)

    def _on_an_earmark(self, claim: VmChange) -> int:
        if self._holds and self._booked.has_hard_spread and not next(self._choices(claim), None):
            # The group will be even enough for it once the creates that wait are placed.
            for number in self._spoken_for:
                self._plan.put_back(self._booked.rows[number], GROUPS)
            self.waits = True
        plan, best = self._plan, None
        for number, victims, waits in islice(self._choices(claim), self._compared):
            cost = len(victims), waits, sum(victim.priority for victim in victims)
            if best is None or cost < best[0]:
                best = cost, number, victims
            if not (victims or waits):
                break
        if best is None:
            cause = self._booked.booking.reason or "its room is lost"
            raise Refusal("reservation_at_risk", f"the reservation is at risk: {cause}")
        (_, waits, _), number, victims = best
        del self._numbers[number]
        slot, claim.seat, _ = plan.take_up(Unit(self._booked, number))
        for victim in victims:
            plan.take_out(victim)
        plan.add_seated(claim, slot)
        self.victims += victims
        self.waits |= waits
        return slot

    def _choices(self, claim: VmChange) -> Iterator[tuple[int, list[VmChange], bool]]:
        plan, zone, seen = self._plan, self._zone, set()
        suitable = plan.placer.engine.suitable(claim)
        for number in reversed(self._numbers):
            slot, seat, _ = plan.place_of(unit := Unit(self._booked, number))
            if (slot, seat) in seen or not suitable[slot]:
                continue
            seen.add((slot, seat))
            mark, way = plan.mark(), None
            plan.take_up(unit)
            if plan.placer.limiter.admits(claim, slot):
                holds = set(zone.table.rows_on(slot, HELD).tolist()) - self._holds
                own = [b.rows[n] for b, n in zone.bookings.on_slot[slot] if b is self._booked]
                way = make_way(zone, replace(claim, seat=seat), slot, list(holds), own)
            plan.roll_back(mark)
            if way:
                yield number, *way

    def _not_spoken_for(self) -> Iterator[int]:
        """In order, less one for each hold of another create."""
        table = self._zone.table
        held = Counter((table.slot_of(row), table.seat_of(row)) for row in self._holds)
        for number in sorted(self._booked.earmarks):
            place = self._plan.place_of(Unit(self._booked, number))[:2] if held else None
            if place and held[place]:
                held[place] -= 1
            else:
                yield number
