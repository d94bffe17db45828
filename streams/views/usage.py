"""Adds up the room that VMs have held, for any period."""

import sqlite3
import time
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

from schemas.ledger import LedgerRecord
from schemas.snapshots import Checkpoint, Manifest
from schemas.units import GIB
from schemas.usage import Stretch
from schemas.views import UsageReport, UsageRow
from streams.kafka.connection import Connection
from streams.views import spans
from streams.views.archive import Archive, write_stretch
from streams.views.follower import LedgerIndex
from streams.views.spans import ALL_SPANS, Spans, unpacked

_BY_METADATA = "metadata."
_GROUPS = {
    "tenant": "tenant",
    "type": "type",
    "state": "CASE WHEN stopped THEN 'stopped' ELSE 'running' END",
    "vm": "vm_id",
}
_MOST_GROUPS = 16
# In the order of a row's figures.
_WEIGHTS = ("1", "cpu / 1e3", f"memory / {GIB}.0", "gpu / 1e3", f"disk / {GIB}.0", "stopped")


class UsageIndex(LedgerIndex):
    TABLES = spans.TABLES

    def report(
        self,
        since: float | None = None,
        until: float | None = None,
        by: Sequence[str] = ("tenant",),
        tenant: str | None = None,
    ) -> UsageReport:
        """It counts no time that is still to come."""
        if since is not None and until is not None and not since <= until:
            raise ValueError("the period ends before it starts")
        end = time.time() if until is None else min(until, time.time())
        with self.database.reading() as sql:
            rows = totals(sql, since or 0.0, end, by, tenant)
            (known_from,) = sql.execute("SELECT max(known_from) FROM times").fetchone()
        is_whole = known_from is None or (since is not None and since >= known_from)
        return UsageReport(self.zone, since, end, rows, None if is_whole else known_from)

    def _preferred(self, points: list[Manifest | None]) -> list[Manifest | None]:
        return points

    def _load(self, sql: sqlite3.Connection, at: Checkpoint, items: Iterable[object]) -> None:
        archive = Archive(self._connection, self.zone, at)
        Spans(sql).load(archive.until, items, archive.known_from)
        Spans(sql).add(archive.spans())

    def _apply(self, sql: sqlite3.Connection, records: Sequence[LedgerRecord]) -> None:
        Spans(sql).apply(records)


class _Archiver(UsageIndex):
    """Holds only what the ledger still has."""

    def _load(self, sql: sqlite3.Connection, at: Checkpoint, items: Iterable[object]) -> None:
        self._first_sequence = at.sequence
        self._since = Archive(self._connection, self.zone, at).until
        Spans(sql).load(self._since, items)

    def archive(self, first_kept: int) -> None:
        reader = self._start()
        with self.database.writing() as sql:
            end = self._first_sequence
            for commit in takewhile(lambda commit: commit.offset < first_kept, reader.to_end()):
                self._apply(sql, commit.records)
                end = commit.records[-1].sequence + len(commit.records[-1].events)
            if end > self._first_sequence:
                (until,) = sql.execute("SELECT latest FROM times").fetchone()
                stretch = Stretch(self._first_sequence, end, self._since, until)
                write_stretch(self._connection, self.zone, stretch, Spans(sql).cut_off(until))


def archive_usage(connection: Connection, zone: str, first_kept: int) -> None:
    """Keeps in Kafka the usage that the ledger holds before that offset."""
    with (
        TemporaryDirectory(prefix="berth-") as folder,
        _Archiver(connection, zone, Path(folder) / "usage.db") as archiver,
    ):
        archiver.archive(first_kept)


def totals(
    sql: sqlite3.Connection, since: float, until: float, by: Sequence[str], tenant: str | None
) -> list[UsageRow]:
    check_groups(by := list(dict.fromkeys(by)))
    sql.create_function("value_of", 2, lambda packed, key: unpacked(packed).get(key, ""))
    groups = [_GROUPS.get(name) or f"value_of(metadata, :key{n})" for n, name in enumerate(by)]
    sums = [f"total(hours * {weight})" for weight in _WEIGHTS]
    places = ", ".join(str(n + 1) for n in range(len(by)))
    query = f"""
        SELECT {", ".join(groups + sums)} FROM (
            SELECT *, (min(ended, :until) - max(began, :since)) / 3600.0 AS hours FROM {ALL_SPANS}
            WHERE ended > :since {"" if tenant is None else "AND tenant = :tenant"})
        WHERE hours > 0 GROUP BY {places} ORDER BY {places}"""
    keys = {f"key{n}": name.removeprefix(_BY_METADATA) for n, name in enumerate(by)}
    rows = sql.execute(query, {"since": since, "until": until, "tenant": tenant, **keys})
    return [UsageRow(dict(zip(by, row, strict=False)), *row[len(by) :]) for row in rows]


def check_groups(by: Sequence[str]) -> None:
    if not 1 <= len(by) <= _MOST_GROUPS:
        raise ValueError(f"usage is added up by 1 to {_MOST_GROUPS} things, not {len(by)}")
    for name in by:
        if name not in _GROUPS and (name == _BY_METADATA or not name.startswith(_BY_METADATA)):
            choices = f"{', '.join(_GROUPS)} or {_BY_METADATA}KEY"
            raise ValueError(f"usage is added up by {choices}, not by {name!r}")
