"""A process's own copy of a zone: in memory, saved in RocksDB, and kept up from the ledger."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from allocator.model.zone import Zone
from allocator.outputs import decisions_in
from schemas.binary import DecodeError
from schemas.codec import codec
from schemas.deferrals import Deferrals
from schemas.keys import key_of
from schemas.ledger import MAX_SKEW_SECONDS, Event, LedgerRecord, Position, Source
from schemas.outputs import Decision
from schemas.picked import PickedRecord, pick
from schemas.releases import FORMAT
from schemas.snapshots import Checkpoint
from state.layout import ANSWERS
from state.store import StoreDamaged, ZoneStore
from streams.kafka.connection import Connection
from streams.kafka.reading import TopicReader
from streams.kafka.topics import origin_of
from streams.ledger.commits import Commit, CommitReader, LedgerBroken
from streams.ledger.snapshots import SnapshotBroken, read_snapshot, starting_points

log = logging.getLogger(__name__)

# The zone is saved only for a quick restart, and requests wait meanwhile. So it is saved seldom
# enough that brief VMs are never written, and often enough that one save is short.
_SAVE_EVERY_SECONDS = 10
# Between these, a save may take about as long as the last commit did.
_LEAST_ENTRIES, _MOST_ENTRIES, _ENTRIES_FOR_AN_EVENT = 1024, 8192, 2
_SAVE_EVERY_EVENTS = 200_000


class Replica:
    """Only a reconciler's replica `keeps_answers`, which it needs to know a repeated request id."""

    zone: Zone
    saved: Checkpoint

    def __init__(
        self, connection: Connection, name: str, folder: Path, keeps_answers: bool
    ) -> None:
        self._connection, self.name, self._keeps_answers = connection, name, keeps_answers
        self.store = ZoneStore(folder, name)
        try:
            self._ledger = TopicReader(connection, name, "ledger", is_watched=True)
        except BaseException:
            self.store.close()
            raise

    def load(self) -> None:
        """From the folder if it is sound, else from the newest snapshot that is."""
        origin = origin_of(self._connection, self.name) + ("" if self._keeps_answers else "/agent")
        try:
            self._load(origin)
            if self.saved.format < FORMAT and self.saved.time > time.time() + MAX_SKEW_SECONDS:
                raise StoreDamaged("a clock that was ahead may have made it forget request ids")
        except StoreDamaged as error:
            log.info("zone %s: building the state folder from Kafka: %s", self.name, error)
            self._rebuild(origin)
            self._load(origin)

    def position(self, source: Source, partition: int) -> int:
        """The last offset that the ledger has handled or deferred, or -1."""
        return self.positions.get((source, partition), -1)

    @property
    def read_up_to(self) -> int:
        """The next offset of the ledger, past any markers and aborted records."""
        return self._ledger.reached[0]

    def poll(self, timeout: float) -> Iterator[Commit]:
        """Yields each commit once it is applied."""
        return self._follow(self._commits.poll(timeout))

    def catch_up(self) -> Iterator[Commit]:
        yield from self._follow(self._commits.to_end())
        self.save()

    def apply_events(self, events: Sequence[Event]) -> None:
        self.zone.apply_all(events)

    def stop_following(self) -> None:
        """For the leader, whose zone is ahead of the ledger. `poll` then yields nothing."""
        self._ledger.stop()

    def committed(self, offset: int, positions: Iterable[Position]) -> None:
        self.ledger_offset = offset
        for position in positions:
            self.positions[position.source, position.partition] = position.offset
            self.deferrals.apply(position)

    def save_answers(self, answers: Mapping[str, bytes], now: float) -> None:
        """The encoded decisions of the last commit, which were made at that time."""
        if answers:
            kept_for = self.zone.policy.request_id_seconds
            self.store.save_answers(answers, self.ledger_offset, now, kept_for)

    def is_save_due(self, last_began_at: int) -> bool:
        """The argument is the sequence at which the last commit began."""
        zone, events = self.zone, self.zone.sequence - self.saved.sequence
        assert zone.unsaved is not None
        is_old = events > 0 and time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS
        entries = len(zone.unsaved.rows) + len(zone.unsaved.machines)
        worth = _ENTRIES_FOR_AN_EVENT * (zone.sequence - last_began_at)
        is_large = entries > min(max(worth, _LEAST_ENTRIES), _MOST_ENTRIES)
        return is_old or is_large or events > _SAVE_EVERY_EVENTS

    def save(self) -> None:
        """Only while the zone is just what has been committed."""
        zone = self.zone
        if self.saved.ledger_offset == self.ledger_offset:
            return
        self.saved = Checkpoint(
            self.ledger_offset,
            zone.sequence,
            zone.now,
            self.deferrals.positions(self.positions),
            zone.policy_text,
            zone.policy_version,
            zone.machines_added,
            zone.settings,
            zone.format,
            zone.last_hour.copied(),
        )
        self.store.save(zone, self.saved)
        self._saved_at = time.monotonic()

    def close(self) -> None:
        self._ledger.close()
        self.store.close()

    def _load(self, origin: str) -> None:
        self.zone, self.saved = self.store.load(origin)
        first, end = self._ledger.bounds()
        is_ahead = self.store.answered_up_to() >= max(end, 1)
        if is_ahead or not first <= self.saved.ledger_offset + 1 <= end:
            raise StoreDamaged(
                f"it stands at offset {self.saved.ledger_offset}, "
                f"but the ledger runs from {first} to {end - 1}"
            )
        self.positions: dict[tuple[Source, int], int] = {}
        self.deferrals = Deferrals()
        self.committed(self.saved.ledger_offset, self.saved.positions)
        self._saved_at = time.monotonic()
        self._commits = CommitReader(self._ledger, self.saved, self._decode)

    def _decode(self, value: bytes) -> LedgerRecord:
        """Answers are made from the events, so those must be records."""
        if self._keeps_answers or not self.zone.takes_picked:
            return codec(LedgerRecord).decode(value)
        return pick(value)

    def _rebuild(self, origin: str) -> None:
        points = starting_points(self._connection, self.name)
        while True:
            entries = read_snapshot(self._connection, self.name, points.pop())
            try:
                self.store.rebuild(
                    origin, (e for e in entries if self._keeps_answers or e[0] < ANSWERS)
                )
                return
            except SnapshotBroken as error:
                if not points:
                    raise
                log.warning("zone %s: %s; trying an earlier start", self.name, error)

    def _apply(self, record: LedgerRecord) -> None:
        self.zone.begin(record.time, record.format)
        try:
            if isinstance(record, PickedRecord):
                self.zone.apply_picked(record)
            else:
                self.apply_events(record.events)
        except DecodeError as error:  # some text of a picked record is read only now
            raise LedgerBroken(f"the events from {record.sequence} on: {error}") from None

    def _follow(self, commits: Iterator[Commit]) -> Iterator[Commit]:
        for commit in commits:
            for record in commit.records:
                self._apply(record)
            self.committed(commit.offset, commit.records[-1].positions)
            if self._keeps_answers:
                decisions = list(decisions_in(commit.records, self.name))
                keys = [key_of(decision.tenant, decision.request_id) for decision in decisions]
                encoded = codec(Decision).encode_all(decisions)
                self.save_answers(dict(zip(keys, encoded, strict=True)), self.zone.now)
            if self.is_save_due(commit.records[0].sequence):
                self.save()
            yield commit
