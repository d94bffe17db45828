"""A request that is costly to try, and keeps failing, rests between tries."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from allocator.model.waitlist import Waiter
from allocator.model.zone import Zone
from allocator.placing.claims import are_alike
from allocator.placing.placer import MAX_EXTRA_CHOICES
from schemas.ledger import VmChange

# From so many choices on, after so many tries, it rests: for so many of the zone's events for each
# choice, or else for a share of the time that it has waited.
_COSTLY, _FREE_TRIES, _EVENTS_FOR_A_CHOICE = 32, 4, 20
_LEAST_SECONDS, _SHARE = 1.0, 1 / 8


class _Rest(NamedTuple):
    tries: int
    sequence: int
    time: float


class Rests:
    def __init__(self, zone: Zone) -> None:
        self._zone = zone
        self._rests: dict[Waiter, _Rest] = {}
        self._owed: dict[Waiter, _Rest] = {}
        """Those that missed a chance while they rested."""
        self.next_time = self._next_sequence = math.inf
        """None of their rests ends before either."""

    def take_owed(self) -> list[Waiter]:
        """Those that missed a chance, and have now rested."""
        if self._zone.now < self.next_time and self._zone.sequence < self._next_sequence:
            return []
        rested = [waiter for waiter, rest in self._owed.items() if self._is_over(rest)]
        for waiter in rested:
            del self._owed[waiter]
        rests = self._owed.values()
        self.next_time = min((rest.time for rest in rests), default=math.inf)
        self._next_sequence = min((rest.sequence for rest in rests), default=math.inf)
        return rested

    def forget(self, waiter: Waiter) -> None:
        self._rests.pop(waiter, None)
        self._owed.pop(waiter, None)

    def note_failure(self, waiter: Waiter, claims: Sequence[VmChange]) -> None:
        zone = self._zone
        is_searched = len(claims) > 1 and (claims[0].vm.groups or not are_alike(claims))
        if (cost := len(claims) + MAX_EXTRA_CHOICES * bool(is_searched)) >= _COSTLY:
            tries = self._rests[waiter].tries + 1 if waiter in self._rests else 1
            pause = max(_SHARE * (zone.now - waiter.since), _LEAST_SECONDS)
            sequence = zone.sequence + _EVENTS_FOR_A_CHOICE * cost
            self._rests[waiter] = _Rest(tries, sequence, zone.now + pause)

    def skips(self, waiter: Waiter) -> bool:
        """Whether it lets this chance pass. It does not once the room that it holds is free."""
        zone, rest = self._zone, self._rests.get(waiter)
        self._owed.pop(waiter, None)
        if rest is None or rest.tries < _FREE_TRIES or self._is_over(rest):
            return False
        held = zone.fleet.machines.free[:, list(zone.waitlist.slots_of(waiter))]
        if waiter.deadline <= zone.now or (waiter.holds and (held >= 0).all()):
            return False
        self._owed[waiter], self.next_time = rest, min(self.next_time, rest.time)
        self._next_sequence = min(self._next_sequence, rest.sequence)
        return True

    def _is_over(self, rest: _Rest) -> bool:
        return self._zone.sequence >= rest.sequence or self._zone.now >= rest.time
