"""Room that is too small for a waiter may still take an earmark that is in its way.

Finding that out takes a search, so only a few kinds of waiter are tried for it in each period.
"""

import math
from collections import deque

from allocator.model.waitlist import Waiter
from allocator.model.zone import Zone
from allocator.waiting.blocked import Blocked

_TRIES_IN_A_PERIOD = 8
# A period is a second, or in a large zone one for each so many machines.
_MACHINES_A_SECOND = 20_000


class SecondLooks:
    def __init__(self, zone: Zone) -> None:
        self._zone, self._is_owed = zone, False
        self._round: deque[Waiter] = deque()
        self._tries_left, self._period_ends = 0, -math.inf

    @property
    def next_time(self) -> float:
        is_pending = (self._is_owed or self._round) and self._zone.bookings.on_slot
        return self._period_ends if is_pending else math.inf

    def note_freed(self) -> None:
        self._is_owed = bool(self._zone.bookings.on_slot)

    def wake_next(self, blocked: Blocked) -> bool:
        """In the order of the queue, round after round. Returns whether it has woken any."""
        if self.next_time == math.inf:
            return False
        zone = self._zone
        period = max(len(zone.fleet.records) // _MACHINES_A_SECOND, 1)
        if self._period_ends != (end := (zone.now // period + 1) * period):
            self._tries_left, self._period_ends = _TRIES_IN_A_PERIOD, end
        while self._tries_left and (self._round or self._is_owed):
            if not self._round:
                self._round, self._is_owed = deque(blocked.first_of_each_kind()), False
            elif (waiter := self._round.popleft()) in blocked and not waiter.booking:
                self._tries_left -= 1
                blocked.wake(waiter)
                return True
        return False
