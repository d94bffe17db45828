"""A zone moves VMs by itself only as often as its operator allows."""

from collections import deque
from collections.abc import Iterable

from schemas.snapshots import Minute
from streams.audit.commits import Entry
from streams.audit.findings import Report
from streams.audit.zone import Zone

_HOUR, _MINUTE = 3600, 60


class ConsolidationChecks:
    def __init__(self, zone: Zone, report: Report, minutes: Iterable[Minute]) -> None:
        self._zone, self._report = zone, report
        self._moves = deque((minute.end - _MINUTE, minute.moves) for minute in minutes)
        self._count = sum(moves for _, moves in self._moves)

    def check(self, entry: Entry) -> None:
        while self._moves and self._moves[0][0] <= entry.time - _HOUR:
            self._count -= self._moves.popleft()[1]
        self._moves.append((entry.time, len(entry.changes)))
        self._count += len(entry.changes)
        limit = self._zone.settings.consolidate_moves_per_hour
        if entry.verdict.moves != len(entry.changes):
            fault = f"counts {entry.verdict.moves} moves, but starts {len(entry.changes)}"
            self._report("move_limit", entry.sequence, f"consolidation {fault}")
        elif self._count > limit:
            fault = f"starts {self._count} moves in an hour; consolidate_moves_per_hour is {limit}"
            self._report("move_limit", entry.sequence, f"consolidation {fault}")
