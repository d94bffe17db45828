"""When each reservation next needs attention: for spot VMs' notice, or for its end."""

import heapq
import math
from collections.abc import Iterator

from allocator.model.bookings import Booked, BookingKey
from allocator.model.zone import Zone


class Timetable:
    def __init__(self, zone: Zone) -> None:
        """Times that have passed are due at once, since nobody may have seen to them."""
        self._zone = zone
        self._due: list[tuple[float, BookingKey]] = []
        self._latest: dict[BookingKey, float] = {}
        for booked in zone.bookings.values():
            self.enter(booked, after=-math.inf)

    @property
    def next_time(self) -> float:
        return self._due[0][0] if self._due and self._zone.bookings else math.inf

    def enter(self, booked: Booked, after: float) -> None:
        lends_until = booked.lends_until(self._zone.settings) if booked.is_open else math.inf
        time = min((time for time in (lends_until, booked.end) if time > after), default=math.inf)
        if time < math.inf and self._latest.get(booked.key) != time:
            self._latest[booked.key] = time
            heapq.heappush(self._due, (time, booked.key))

    def take_due(self) -> Iterator[Booked]:
        """One whose terms have changed may come early too."""
        while self._due and self._due[0][0] <= self._zone.now:
            _, key = heapq.heappop(self._due)
            self._latest.pop(key, None)
            if booked := self._zone.bookings.get(key):
                yield booked
