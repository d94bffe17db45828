"""The growth that a zone's ledger records."""

from collections.abc import Sequence

from berth.analysis.forecast.growth import Growth
from berth.analysis.replay.bars import ledger_progress
from schemas.ledger import VmChange
from schemas.snapshots import Checkpoint, Manifest
from state.layout import items_in
from streams.kafka.connection import Connection
from streams.kafka.reading import TopicReader
from streams.ledger.commits import CommitReader
from streams.ledger.snapshots import read_snapshot, starting_points

USUAL_SECONDS = 28 * 86400
USUAL_EVENTS = 2_000_000


def growth_in_ledger(
    connection: Connection, zone: str, now: float, sequence: int, seconds: float | None
) -> Growth:
    """Over those last seconds. With none given, over as much of four weeks as is quickly read."""
    since = now - (USUAL_SECONDS if seconds is None else seconds)
    least = sequence - USUAL_EVENTS if seconds is None else 0
    manifest = _start_among(starting_points(connection, zone), since, least)
    items = items_in(read_snapshot(connection, zone, manifest))
    growth = Growth((item for item in items if type(item) is VmChange), since)
    after = manifest.checkpoint if manifest else Checkpoint()
    with TopicReader(connection, zone, "ledger") as reader, ledger_progress() as progress:
        first, end = after.ledger_offset, reader.bounds()[1]
        for commit in CommitReader(reader, after).to_end():
            progress(commit.offset - first, end - first)
            for record in commit.records:
                growth.add(record.time, record.events)
    return growth


def _start_among(points: Sequence[Manifest | None], since: float, least: int) -> Manifest | None:
    """The last before that time, or a later one if it lies before the event `least`."""
    near = [p for p in points if (p.checkpoint.sequence if p else 0) >= least] or [points[-1]]
    before = [point for point in near if point is None or point.checkpoint.time <= since]
    return before[-1] if before else near[0]
