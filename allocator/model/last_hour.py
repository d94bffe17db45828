"""What the zone remembers of its last hour: which events are that recent, and its own moves."""

from collections import deque
from collections.abc import Iterable
from copy import copy

from schemas.snapshots import Minute

HOUR, MINUTE = 3600, 60


class LastHour:
    """It counts in whole minutes, so its hour may be a minute too long, but is never short."""

    def __init__(self, minutes: Iterable[Minute] = ()) -> None:
        self.minutes = deque(map(copy, minutes))
        """Those in which something happened. The first may be older than the hour."""

    def copied(self) -> tuple[Minute, ...]:
        return tuple(map(copy, self.minutes))

    def pass_time(self, before: float, now: float, sequence: int) -> None:
        """`sequence` events had happened by the time `before`."""
        minutes = self.minutes
        if now // MINUTE == before // MINUTE:
            return
        if not minutes or minutes[-1].sequence < sequence:
            self._minute_of(before).sequence = sequence
        if now < before:  # a wrong clock has been set back
            for minute in minutes:
                minute.end = min(minute.end, _end_of(now))
        while len(minutes) > 1 and minutes[1].end <= now - HOUR:
            minutes.popleft()

    def count_moves(self, now: float, moves: int) -> None:
        self._minute_of(now).moves += moves

    def moves_since(self, time: float) -> int:
        """Those that consolidation started."""
        return sum(minute.moves for minute in self.minutes if minute.end > time)

    def sequence_at(self, time: float) -> int:
        """At least so many events had happened by then."""
        return max((minute.sequence for minute in self.minutes if minute.end <= time), default=0)

    def _minute_of(self, time: float) -> Minute:
        if not self.minutes or self.minutes[-1].end < _end_of(time):
            self.minutes.append(Minute(_end_of(time)))
        return self.minutes[-1]


def _end_of(time: float) -> float:
    return (time // MINUTE + 1) * MINUTE
