"""Which request ids have been answered, when, and whether the zone must still remember that."""

from array import array
from bisect import bisect_right

from streams.audit.start import Start

RequestKey = tuple[str, str]
"""The tenant, and the request's id."""


class RequestIds:
    def __init__(self, start: Start) -> None:
        self.answered: dict[RequestKey, int] = {}
        """The sequence of each request's latest final verdict."""
        self.remembered_from = 0
        """The zone may have forgotten the verdicts before this sequence."""
        self._times, self._ends, self._forgotten = array("d"), array("q"), 0
        for sequence, time, tenant, request_id in sorted(start.answers):
            self.answered[tenant, request_id] = sequence
            self.note_time(time, sequence + 1)

    def note_time(self, time: float, end: int) -> None:
        """That of the verdicts which are new before the sequence `end`."""
        if len(self._times) > self._forgotten and self._times[-1] == time:
            self._ends[-1] = end
        else:
            self._times.append(time)
            self._ends.append(end)

    def forget_up_to(self, time: float) -> None:
        while self._forgotten < len(self._times) and self._times[self._forgotten] <= time:
            self.remembered_from = self._ends[self._forgotten]
            self._forgotten += 1

    def answered_at(self, key: RequestKey) -> float | None:
        sequence = self.answered.get(key)
        return None if sequence is None else self._times[bisect_right(self._ends, sequence)]
