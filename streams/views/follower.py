"""What both indexes do: start from a snapshot, and follow the ledger a whole commit at a time."""

import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar, Self

from schemas.ledger import LedgerRecord
from schemas.releases import FORMAT
from schemas.snapshots import Checkpoint, Manifest
from state.layout import items_in
from streams.kafka.connection import Connection
from streams.kafka.reading import Gap, TopicReader
from streams.kafka.topics import origin_of
from streams.ledger.commits import Commit, CommitReader, LedgerBroken
from streams.ledger.snapshots import SnapshotBroken, read_snapshot, starting_points
from streams.views.database import Database

_POSITION = "CREATE TABLE position (origin TEXT, ledger_offset INT, sequence INT);"
# Readers wait while a transaction is written.
_EVENTS_IN_A_WRITE = 10_000


class LedgerIndex(ABC):
    """Any thread may call it. Processes may share a file: each skips what another has done."""

    TABLES: ClassVar[str]

    def __init__(self, connection: Connection, zone: str, path: Path | None = None) -> None:
        self._connection, self.zone = connection, zone
        self._ledger = TopicReader(connection, zone, "ledger")
        try:
            self.database = Database(path, _POSITION + self.TABLES)
        except BaseException:
            self._ledger.close()
            raise
        self._commits: CommitReader | None = None
        self._following, self._progress = threading.Lock(), threading.Condition()
        self.sequence = 0
        """How many of the ledger's events it holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._following:
            self._ledger.close()
            self.database.close()

    def catch_up(self) -> None:
        self._follow(CommitReader.to_end)

    def poll(self, timeout: float) -> bool:
        before = self.sequence
        self._follow(lambda commits: commits.poll(timeout))
        return self.sequence != before

    def wait_for(self, sequence: int, timeout: float) -> bool:
        """Whether it comes to hold that event and the rest of its commit, while another polls."""
        with self._progress:
            return self._progress.wait_for(lambda: self.sequence > sequence, timeout)

    @abstractmethod
    def _preferred(self, points: list[Manifest | None]) -> list[Manifest | None]:
        """The order in which to try these starting points, which come oldest first."""

    @abstractmethod
    def _load(self, sql: sqlite3.Connection, at: Checkpoint, items: Iterable[object]) -> None:
        """Replaces all that it holds."""

    @abstractmethod
    def _apply(self, sql: sqlite3.Connection, records: Sequence[LedgerRecord]) -> None: ...

    def _follow(self, read: Callable[[CommitReader], Iterator[Commit]]) -> None:
        with self._following:
            try:
                self._write_all(read)
            except Gap:  # a trim has overtaken it
                self._write_all(read)
            except LedgerBroken:  # or it has followed a ledger that a backup has since replaced
                with self.database.writing() as sql:
                    sql.execute("DELETE FROM position")
                self._write_all(read)

    def _write_all(self, read: Callable[[CommitReader], Iterator[Commit]]) -> None:
        # After any failure it starts again from what is stored.
        reader, self._commits = self._commits or self._start(), None
        run: list[Commit] = []
        for commit in read(reader):
            run.append(commit)
            if commit.records[0].sequence - run[0].records[0].sequence > _EVENTS_IN_A_WRITE:
                self._write(run)
                run = []
        if run:
            self._write(run)
        self._commits = reader

    def _start(self) -> CommitReader:
        origin = f"{FORMAT}/{origin_of(self._connection, self.zone)}"
        with self.database.writing() as sql:
            first, end = self._ledger.bounds()
            query = "SELECT ledger_offset, sequence FROM position WHERE origin = ?"
            stored = sql.execute(query, [origin]).fetchone()
            if stored and first <= stored[0] + 1 <= end:
                at = Checkpoint(*stored)
            else:
                at = self._rebuild(sql)
                sql.execute("DELETE FROM position")
                position = origin, at.ledger_offset, at.sequence
                sql.execute("INSERT INTO position VALUES (?, ?, ?)", position)
        self._reach(at.sequence)
        return CommitReader(self._ledger, at)

    def _rebuild(self, sql: sqlite3.Connection) -> Checkpoint:
        points = self._preferred(starting_points(self._connection, self.zone))
        while True:
            point = points.pop(0)
            at = point.checkpoint if point else Checkpoint()
            try:
                self._load(sql, at, items_in(read_snapshot(self._connection, self.zone, point)))
                return at
            except SnapshotBroken:
                if not points:
                    raise

    def _write(self, run: list[Commit]) -> None:
        with self.database.writing() as sql:
            stored = sql.execute("SELECT ledger_offset, sequence FROM position").fetchone()
            offset, sequence = stored or (-1, -1)
            if records := [r for commit in run if commit.offset > offset for r in commit.records]:
                if records[0].sequence != sequence:
                    raise Gap("another process has built the index anew")
                self._apply(sql, records)
                sequence = records[-1].sequence + len(records[-1].events)
                query = "UPDATE position SET ledger_offset = ?, sequence = ?"
                sql.execute(query, (run[-1].offset, sequence))
        self._reach(sequence)

    def _reach(self, sequence: int) -> None:
        with self._progress:
            self.sequence = sequence
            self._progress.notify_all()
