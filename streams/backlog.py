"""How far a zone is behind its inputs."""

from collections.abc import Mapping
from typing import Any

import msgspec
from confluent_kafka import IsolationLevel, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from schemas.ledger import Source
from streams.connection import BrokerDown, Connection
from streams.reading import Message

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
    """The offsets that the ledger has yet to deal with. Kafka gets `seconds` for each question."""
    admin, sources = connection.admin, {connection.topic(zone, name): name for name in INPUTS}
    try:
        topics = admin.describe_topics(TopicCollection(list(sources)), request_timeout=seconds)
        latest = {
            TopicPartition(topic, partition.id): OffsetSpec.latest()  # type: ignore[no-untyped-call]
            for topic, future in topics.items()
            for partition in future.result().partitions
        }
        futures = admin.list_offsets(
            latest, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=seconds
        )
        ends = {(sources[p.topic], p.partition): f.result().offset for p, f in futures.items()}
    except KafkaException as error:
        raise BrokerDown(f"cannot reach the inputs of {zone}: {error.args[0].str()}") from None
    return {place: max(end - 1 - positions.get(place, -1), 0) for place, end in ends.items()}
