"""How far a zone is behind its inputs."""

import time
from collections.abc import Mapping
from typing import Any

import msgspec
from confluent_kafka import IsolationLevel, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from schemas.ledger import Source
from streams.kafka.connection import Connection
from streams.kafka.errors import BrokerDown
from streams.kafka.reading import Message

INPUTS: tuple[Source, ...] = ("requests", "inventory", "config")
Positions = Mapping[tuple[Source, int], int]
"""The last offset that the ledger has dealt with, by topic and partition."""


def headers_with(positions: Positions) -> dict[str, Any]:
    """For a summary. A ledger record has only the positions that moved."""
    return {"positions": msgspec.json.encode([(*at, offset) for at, offset in positions.items()])}


def positions_in(summary: Message) -> Positions:
    text = dict(summary.headers() or ()).get("positions", b"[]")
    listed = msgspec.json.decode(text, type=list[tuple[Source, int, int]])
    return {(source, partition): offset for source, partition, offset in listed}


def backlog_of(
    connection: Connection, zone: str, positions: Positions, seconds: float
) -> dict[tuple[Source, int], int]:
    """The offsets that the ledger has yet to deal with. It gives up after about `seconds`."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            ends = _ends(connection, zone, seconds)
        except KafkaException as error:
            if time.monotonic() > deadline:
                cause = error.args[0].str()
                raise BrokerDown(f"cannot read the inputs of zone {zone}: {cause}") from None
            time.sleep(0.05)  # a new topic, or one whose leader is changing
        else:
            return {at: max(end - 1 - positions.get(at, -1), 0) for at, end in ends.items()}


def _ends(connection: Connection, zone: str, seconds: float) -> dict[tuple[Source, int], int]:
    admin, sources = connection.admin, {connection.topic(zone, name): name for name in INPUTS}
    topics = admin.describe_topics(TopicCollection(list(sources)), request_timeout=seconds)
    latest = {
        TopicPartition(topic, partition.id): OffsetSpec.latest()  # type: ignore[no-untyped-call]
        for topic, future in topics.items()
        for partition in future.result().partitions
    }
    futures = admin.list_offsets(
        latest, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=seconds
    )
    return {(sources[p.topic], p.partition): f.result().offset for p, f in futures.items()}
