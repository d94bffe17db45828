"""A zone's ledger, read from the nearest snapshot that serves."""

import math
from collections.abc import Callable, Iterable, Iterator
from heapq import merge
from typing import NamedTuple

from berth.analysis.replay.export import iso
from berth.analysis.replay.rerun import Rerun, SideBySide
from berth.analysis.replay.rows import EventRow, booking_rows, event_rows, moment
from berth.analysis.replay.what_if import Comparison, WhatIf
from schemas.binary import DecodeError
from schemas.codec import codec
from schemas.keys import key_of
from schemas.ledger import LedgerRecord
from schemas.outputs import Decision
from schemas.snapshots import Checkpoint, Manifest
from state.image import restore
from state.layout import ANSWERS, items_in
from streams.audit.commits import Commit, Commits
from streams.audit.start import read_start
from streams.audit.zone import Zone
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.kafka.reading import TopicReader
from streams.ledger.commits import RECORDS_AT_A_TIME, LedgerBroken
from streams.ledger.snapshots import read_snapshot, starting_points


class Until(NamedTuple):
    """Takes in each commit that ends at or before both."""

    time: float = math.inf
    offset: float = math.inf

    def covers(self, time: float, offset: int) -> bool:
        return time <= self.time and offset <= self.offset


class Past(NamedTuple):
    zone: Zone
    point: Checkpoint
    """Only its offset, sequence and time are set."""


def _point(manifest: Manifest | None) -> Checkpoint:
    return manifest.checkpoint if manifest else Checkpoint(time=-math.inf)


class Recording:
    def __init__(
        self, connection: Connection, zone: str, progress: Callable[[int, int], None]
    ) -> None:
        self._connection, self._zone, self._progress = connection, zone, progress
        self._starts = starting_points(connection, zone)

    @property
    def trimmed(self) -> str:
        """Says where the ledger starts, if its head is gone."""
        if (oldest := self._starts[0]) is None:
            return ""
        offset, time = oldest.checkpoint.ledger_offset, iso(moment(oldest.checkpoint.time))
        return f"the ledger of zone {self._zone} is trimmed up to offset {offset}, at {time}"

    def zone_at(self, until: Until) -> Past:
        manifest = self._last_start(until)
        zone, point = read_start(self._connection, self._zone, manifest).zone, _point(manifest)
        for commit in self._commits(point, until):
            for entry in commit.entries:
                zone.change_setup(entry.verdict)
                for _, change in entry.changes:
                    zone.change_vm(change)
                for _, note in entry.notes:
                    zone.take_note(note)
            point = Checkpoint(commit.last_offset, commit.end, commit.time)
        return Past(zone, point)

    def events(self, since: float, until: Until) -> Iterator[EventRow]:
        earlier = [start for start in self._starts if _point(start).time < since]
        self._last_start(until)
        for commit in self._commits(_point(earlier[-1] if earlier else self._starts[0]), until):
            if commit.time >= since:
                rows = (row for entry in commit.entries for row in event_rows(commit, entry))
                yield from merge(rows, booking_rows(commit), key=lambda row: row.sequence)

    def what_if(self, policy: str, until: Until) -> Comparison:
        sides, commits = self.rerun([policy], until)
        what_if = WhatIf(sides)
        for commit in commits:
            what_if.play(commit)
        return what_if.comparison()

    def rerun(self, policies: Iterable[str], until: Until) -> tuple[SideBySide, Iterator[Commit]]:
        """The zones as of the oldest point that is still recorded, and the commits to play."""
        self._last_start(until)
        entries = list(read_snapshot(self._connection, self._zone, self._starts[0]))
        answers = items_in((entry for entry in entries if entry[0] >= ANSWERS), with_answers=True)
        decisions = {key_of(d.tenant, d.request_id): d for d in answers if isinstance(d, Decision)}
        reruns = [Rerun(restore(self._zone, entries)[0], text, decisions) for text in policies]
        sides = SideBySide(restore(self._zone, entries)[0], reruns)
        return sides, self._commits(_point(self._starts[0]), until)

    def _last_start(self, until: Until) -> Manifest | None:
        for start in reversed(self._starts):
            if until.covers(_point(start).time, _point(start).ledger_offset):
                return start
        raise StreamError(f"{self.trimmed}; ask for that point or a later one")

    def _commits(self, after: Checkpoint, until: Until) -> Iterator[Commit]:
        commits, first = Commits(after.sequence, after.time), after.ledger_offset + 1
        with TopicReader(self._connection, self._zone, "ledger") as reader:
            end = int(min(reader.bounds()[1], until.offset + 1))
            for message in reader.start_at({0: first}).to_end(RECORDS_AT_A_TIME):
                offset = message.offset()
                try:
                    record = codec(LedgerRecord).decode(message.value() or b"")
                except DecodeError as error:
                    raise LedgerBroken(f"{reader.topic}, offset {offset}: {error}") from None
                if offset >= end or not until.covers(record.time, offset):
                    return
                if fault := commits.discontinuity(record):
                    raise LedgerBroken(f"{reader.topic}, offset {offset}: {fault[1]}")
                self._progress(offset - first, end - first)
                if commit := commits.add(offset, record):
                    yield commit
