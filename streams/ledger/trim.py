"""Deletes the start of a zone's history, only behind a complete snapshot and the audit horizon."""

import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import TopicPartition

from schemas.deferrals import Deferrals
from schemas.snapshots import Manifest
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.kafka.reading import TopicReader
from streams.ledger.replica import Replica
from streams.ledger.snapshots import read_snapshot, starting_points, write_snapshot
from streams.views.usage import archive_usage


def take_snapshot(connection: Connection, zone: str) -> Manifest:
    """Of the zone as it is now. It needs no reconciler, and does not slow one down."""
    with (
        TemporaryDirectory(prefix="berth-") as folder,
        closing(Replica(connection, zone, Path(folder), keeps_answers=True)) as replica,
    ):
        replica.load()
        for _ in replica.catch_up():
            pass
        writing = write_snapshot(connection, zone, replica.saved, replica.store.entries())
        try:
            while True:
                next(writing)
                time.sleep(0.001)
        except StopIteration as done:
            manifest: Manifest = done.value
            return manifest


def plan_trim(connection: Connection, zone: str, horizon: float) -> dict[tuple[str, int], int]:
    """The new first offset of each partition. All that happened after the `horizon` time stays."""
    points = [point for point in starting_points(connection, zone) if point]
    behind = [point for point in points if point.checkpoint.time <= horizon]
    if not behind:
        raise StreamError(
            f"zone {zone} has no snapshot from before the horizon; nothing is trimmed"
        )
    base = behind[-1]
    for _ in read_snapshot(connection, zone, base):  # raises unless it is whole
        pass
    positions = base.checkpoint.positions
    handled = Deferrals(positions).handled({(p.source, p.partition): p.offset for p in positions})
    firsts: dict[tuple[str, int], int] = {
        ("ledger", 0): base.checkpoint.ledger_offset + 1,
        ("snapshots", 0): min(point.first_offset for point in points[points.index(base) :]),
        **{place: offset + 1 for place, offset in handled.items() if place[0] != "proposals"},
    }
    return firsts


def trim(connection: Connection, zone: str, firsts: dict[tuple[str, int], int]) -> None:
    """The ledger goes first: while it is whole, a rebuild may choose any snapshot."""
    archive_usage(connection, zone, firsts["ledger", 0])
    for (name, partition), first in firsts.items():
        cut = TopicPartition(connection.topic(zone, name), partition, first)
        for future in connection.admin.delete_records([cut], request_timeout=60).values():
            future.result()


def records_before(
    connection: Connection, zone: str, firsts: dict[tuple[str, int], int]
) -> dict[str, int]:
    """How many offsets of each topic a trim would delete."""
    counts: dict[str, int] = {}
    for (name, partition), first in firsts.items():
        with TopicReader(connection, zone, name) as reader:
            counts[name] = counts.get(name, 0) + max(first - reader.bounds(partition)[0], 0)
    return counts
