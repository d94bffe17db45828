"""A zone as it stands or stood, built in memory from Kafka, for questions about it."""

from collections.abc import Iterator
from itertools import takewhile

from allocator.model.zone import Zone
from schemas.ledger import Event, Verdict, VmChange
from schemas.snapshots import Checkpoint
from state.image import restore
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.kafka.reading import TopicReader
from streams.ledger.commits import CommitReader
from streams.ledger.snapshots import read_snapshot, starting_points


def zone_now(connection: Connection, name: str) -> Zone:
    zone, events = _from_snapshot(connection, name, None)
    for event in events:
        zone.apply(event)
    return zone


def zone_before(connection: Connection, name: str, sequence: int) -> tuple[Zone, list[Event]]:
    """The verdict with that number and its changes, and the zone just before them."""
    zone, events = _from_snapshot(connection, name, sequence)
    for event in events:
        if zone.sequence == sequence:
            now = zone.now
            own = takewhile(lambda later: type(later) is not Verdict, events)
            changes = [later for later in own if type(later) is VmChange]
            zone.now = now
            return zone, [event, *changes]
        zone.apply(event)
    raise StreamError(f"the ledger of zone {name} has no event {sequence}")


def _from_snapshot(
    connection: Connection, name: str, sequence: int | None
) -> tuple[Zone, Iterator[Event]]:
    points = [
        point
        for point in starting_points(connection, name)
        if point is None or sequence is None or point.checkpoint.sequence <= sequence
    ]
    if not points:
        raise StreamError(f"event {sequence} has been trimmed from the ledger of zone {name}")
    zone, checkpoint = restore(name, read_snapshot(connection, name, points[-1]))
    return zone, _events(connection, zone, checkpoint)


def _events(connection: Connection, zone: Zone, after: Checkpoint) -> Iterator[Event]:
    with TopicReader(connection, zone.name, "ledger") as reader:
        for commit in CommitReader(reader, after).to_end():
            for record in commit.records:
                zone.begin(record.time, record.format)
                yield from record.events
