"""The inputs that a zone has yet to deal with, and how long they have waited."""

import time
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import msgspec
from confluent_kafka import IsolationLevel, KafkaError, TopicPartition

from schemas.ledger import Source
from streams.kafka.connection import REACH_SECONDS, Connection
from streams.kafka.errors import BrokerDown
from streams.kafka.offsets import offsets_of
from streams.kafka.reading import Message, records_among
from streams.kafka.topics import partitions_of

INPUTS: tuple[Source, ...] = ("requests", "inventory", "config")
IDENTIFIED = (*INPUTS, "ledger")
Place = tuple[Source, int]
Positions = Mapping[Place, int]
"""The last offset that the ledger has dealt with, by topic and partition."""
TopicIds = Mapping[str, str]

_KEPT_SIGHTINGS = 10_000


def headers_with(positions: Positions, ids: TopicIds) -> dict[str, Any]:
    """For a summary. A ledger record has only the positions that moved."""
    listed = [(*at, offset) for at, offset in positions.items()]
    return {"positions": msgspec.json.encode(listed), "topic_ids": msgspec.json.encode(ids)}


def positions_in(summary: Message | None) -> Positions:
    text = _header(summary, "positions") or b"[]"
    listed = msgspec.json.decode(text, type=list[tuple[Source, int, int]])
    return {(source, partition): offset for source, partition, offset in listed}


def topic_ids_in(summary: Message | None) -> TopicIds:
    return msgspec.json.decode(_header(summary, "topic_ids") or b"{}", type=dict[str, str])


def _header(message: Message | None, name: str) -> bytes | None:
    return dict(message.headers() or ()).get(name) if message else None


def recreated_among(before: TopicIds, now: TopicIds) -> list[Source]:
    """None if the ledger is another too, as in a zone that was restored whole."""
    if before.get("ledger") != now["ledger"]:
        return []
    return [name for name in INPUTS if before[name] != now[name]]


def recreated_text(connection: Connection, zone: str, name: str) -> str:
    return (
        f"{connection.topic(zone, name)} was deleted and made again; to have it read from its "
        f"start, run `berth topics --zone {zone} --accept-recreated`"
    )


class Pending(NamedTuple):
    """Of one partition."""

    offsets: int = 0
    """From the oldest record that is not dealt with to the end."""
    seconds: float = 0.0
    """That record's age."""
    is_in_transaction: bool = False
    """That record's transaction is open, so that nothing behind it can be read."""
    key: bytes | None = None


class Backlog:
    """A record's timestamp is its sender's word. Earlier looks at its partition correct it."""

    def __init__(self, connection: Connection, zone: str) -> None:
        self._connection, self._zone = connection, zone
        self._sightings: dict[Place, list[tuple[int, float, float]]] = {}
        """Each end that a partition had, with when it was first and last seen there."""

    def measure(self, positions: Positions) -> dict[Place, Pending]:
        connection, zone, began = self._connection, self._zone, time.monotonic()
        places = {
            (connection.topic(zone, name), partition): (name, partition)
            for name in INPUTS
            for partition in partitions_of(connection, zone, name)
        }
        stable = offsets_of(connection, places, IsolationLevel.READ_COMMITTED)
        ends = offsets_of(connection, places, IsolationLevel.READ_UNCOMMITTED)
        starts = {at: positions.get(place, -1) + 1 for at, place in places.items()}
        # Markers and aborted records take offsets too, and nobody is to answer those.
        committed = self._first_records((at, s) for at, s in starts.items() if s < stable[at])
        held = ((at, s) for at, s in stable.items() if s < ends[at] and at not in committed)
        uncommitted = self._first_records(held, isolation_level="read_uncommitted")
        found = dict.fromkeys(places.values(), Pending())
        for at, place in places.items():
            self._note_end(place, ends[at], began)
            record = committed.get(at, uncommitted.get(at))
            if record is not None and record.offset() < ends[at]:
                age = self._age(place, record)
                found[place] = Pending(
                    ends[at] - record.offset(), age, at in uncommitted, record.key()
                )
        return found

    def _first_records(
        self, starts: Iterable[tuple[tuple[str, int], int]], **settings: str
    ) -> dict[tuple[str, int], Message]:
        awaited, found = dict(starts), dict[tuple[str, int], Message]()
        if not awaited:
            return found
        consumer = self._connection.consumer(
            enable_partition_eof=True,
            auto_offset_reset="earliest",
            max_partition_fetch_bytes=4096,  # the first batch comes whatever its size
            queued_min_messages=1,
            **settings,
        )
        with closing(consumer):
            consumer.assign([TopicPartition(*at, start) for at, start in awaited.items()])
            deadline = time.monotonic() + 2 * REACH_SECONDS
            while awaited:
                if time.monotonic() > deadline:
                    raise BrokerDown(f"nothing comes from {min(awaited)[0]}")
                message: Message = consumer.poll(0.1)
                if message is None or (at := (message.topic(), message.partition())) not in awaited:
                    continue
                if records_among([message]):
                    found[at] = message
                elif message.error().code() != KafkaError._PARTITION_EOF:
                    continue
                del awaited[at]
                consumer.pause([TopicPartition(*at)])
        return found

    def _note_end(self, place: Place, end: int, began: float) -> None:
        seen = self._sightings.setdefault(place, [])
        if seen and seen[-1][0] == end:
            seen[-1] = end, seen[-1][1], began
            return
        if seen and seen[-1][0] > end:  # it is another topic
            seen.clear()
        seen.append((end, time.monotonic(), began))
        if len(seen) > _KEPT_SIGHTINGS:
            del seen[1:-1:2]

    def _age(self, place: Place, record: Message) -> float:
        seen, now, stamp = self._sightings[place], time.monotonic(), record.timestamp()[1]
        after = bisect_right(seen, record.offset(), key=lambda sighting: sighting[0])
        claimed: float = time.time() - stamp / 1000 if stamp > 0 else 0.0
        at_most = now - seen[after - 1][2] if after else claimed
        return max(min(claimed, at_most), now - seen[after][1])
