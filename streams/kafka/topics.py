"""A zone's topics and their settings."""

import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import NewTopic  # type: ignore[attr-defined]

from streams.kafka.connection import REACH_SECONDS, Connection
from streams.kafka.errors import BrokerDown, FatalError, StreamError

DEFAULT_PARTITIONS = 8
_HOUR, _DAY = 3_600_000, 86_400_000
_ADMIN_SECONDS = 30
_FORBIDDEN = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
)
_REFUSED = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG)


class TopicSpec(NamedTuple):
    config: Mapping[str, str]
    partitions: int = 1


def kept_for(milliseconds: int) -> dict[str, str]:
    return {"cleanup.policy": "delete", "retention.ms": str(milliseconds)}


# Kafka's defaults would erase the record in a week.
UNTIL_TRIMMED = {**kept_for(-1), "retention.bytes": "-1"}
STAMPED_BY_THE_BROKER = {"message.timestamp.type": "LogAppendTime"}
COMPACTED = {
    "cleanup.policy": "compact",
    "delete.retention.ms": str(7 * _DAY),
    "segment.ms": str(_DAY),
}
_BRIEF = {**kept_for(_HOUR // 6), "segment.ms": str(_HOUR // 6), **STAMPED_BY_THE_BROKER}

TOPICS: dict[str, TopicSpec] = {
    "requests": TopicSpec(UNTIL_TRIMMED, DEFAULT_PARTITIONS),
    "inventory": TopicSpec(UNTIL_TRIMMED),
    "config": TopicSpec(UNTIL_TRIMMED),
    # Kafka would refuse the stamps of an agent whose clock is over an hour ahead.
    "proposals": TopicSpec(
        {**kept_for(6 * _HOUR), "segment.ms": str(_HOUR), **STAMPED_BY_THE_BROKER}
    ),
    "ledger": TopicSpec({**UNTIL_TRIMMED, **STAMPED_BY_THE_BROKER}),
    "heartbeats": TopicSpec({**kept_for(_HOUR), "segment.ms": str(_HOUR), **STAMPED_BY_THE_BROKER}),
    "questions": TopicSpec(_BRIEF),
    "replies": TopicSpec(_BRIEF),
    "decisions": TopicSpec({**COMPACTED, **kept_for(7 * _DAY), "cleanup.policy": "compact,delete"}),
    "repeats": TopicSpec(kept_for(_DAY)),
    "placements": TopicSpec(COMPACTED),
    "reservations": TopicSpec(COMPACTED),
    "machines": TopicSpec(COMPACTED),
    "stops": TopicSpec(kept_for(30 * _DAY)),
    "dead-letters": TopicSpec(kept_for(30 * _DAY)),
    "summary": TopicSpec({**COMPACTED, "segment.ms": str(_HOUR)}),
    "snapshots": TopicSpec(UNTIL_TRIMMED),
    "manifests": TopicSpec(UNTIL_TRIMMED),
    "usage": TopicSpec(UNTIL_TRIMMED),  # and no trim deletes from it
    "alerts": TopicSpec(COMPACTED),
    "observer-clusters": TopicSpec(COMPACTED),
    "observer-windows": TopicSpec(COMPACTED),
}


def zone_topics(partitions: int = DEFAULT_PARTITIONS) -> dict[str, TopicSpec]:
    return {**TOPICS, "requests": TOPICS["requests"]._replace(partitions=partitions)}


def durable(spec: TopicSpec, replicas: int) -> TopicSpec:
    """A write is confirmed only once it would outlive a broker, where there are enough."""
    safe = {
        "min.insync.replicas": str(min(max(replicas - 1, 1), 2)),
        "unclean.leader.election.enable": "false",
        "retention.bytes": "-1",
    }
    return spec._replace(config={**safe, **spec.config})


def create_topics(
    connection: Connection, zone: str, specs: Mapping[str, TopicSpec], option: str = ""
) -> None:
    """Creates those that are missing, and returns once they can be used.

    `option` is what `berth topics` needs to take them in, with a space after it.
    """
    wanted = {connection.topic(zone, name): spec for name, spec in specs.items()}
    absent = wanted.keys() - connection.metadata().topics.keys()
    replicas = _most_replicas(connection, min(absent)) if absent else 0
    missing = [
        NewTopic(topic, spec.partitions, replicas, config=dict(durable(spec, replicas).config))
        for topic, spec in wanted.items()
        if topic in absent
    ]
    created = (
        connection.admin.create_topics(missing, request_timeout=_ADMIN_SECONDS) if missing else {}
    )
    for topic, future in created.items():
        try:
            future.result()
        except KafkaException as error:
            if error.args[0].code() in _FORBIDDEN:
                raise FatalError(
                    f"{topic} is missing or hidden by ACLs, and may not be created "
                    f"({error.args[0].str()}); `berth topics --zone {zone} {option}--print` gives "
                    "the commands for Kafka's administrator"
                ) from None
            if error.args[0].code() in _REFUSED:
                needed = ", ".join(map("=".join, durable(wanted[topic], replicas).config.items()))
                raise FatalError(
                    f"this Kafka refuses to create {topic} ({error.args[0].str()}); Berth asks "
                    f"for {needed}"
                ) from None
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise StreamError(f"cannot create {topic}: {error.args[0].str()}") from None
    _await_topics(connection, wanted)


def _most_replicas(connection: Connection, topic: str) -> int:
    """Up to 3. The controller is asked, since metadata leaves out the brokers that are down."""
    for replicas in (3, 2):
        (trial,) = connection.admin.create_topics(
            [NewTopic(topic, 1, replicas)], validate_only=True, request_timeout=_ADMIN_SECONDS
        ).values()
        error: Any = trial.exception()
        if error is None or error.args[0].code() in (*_FORBIDDEN, *_REFUSED):
            return replicas  # creating it will tell of a refusal
        if error.args[0].code() == KafkaError.TOPIC_ALREADY_EXISTS:
            return _replicas_of(connection, topic)  # another process has just chosen
        if error.args[0].code() != KafkaError.INVALID_REPLICATION_FACTOR:
            raise StreamError(f"cannot create {topic}: {error.args[0].str()}")
    return 1


def _replicas_of(connection: Connection, topic: str) -> int:
    _await_topics(connection, [topic])
    return len(connection.metadata().topics[topic].partitions[0].replicas)


def _await_topics(connection: Connection, topics: Iterable[str]) -> None:
    deadline = time.monotonic() + _ADMIN_SECONDS
    while absent := set(topics) - {
        n for n, t in connection.metadata().topics.items() if t.partitions
    }:
        if time.monotonic() > deadline:
            raise StreamError(f"Kafka has not yet made {min(absent)}")
        time.sleep(0.05)


def create_zone(connection: Connection, zone: str, partitions: int = DEFAULT_PARTITIONS) -> None:
    create_topics(connection, zone, zone_topics(partitions))


def list_zones(connection: Connection, with_topic: str = "requests") -> list[str]:
    start, end = f"{connection.prefix}.", f".{with_topic}"
    topics = connection.metadata().topics
    names = (t[len(start) : -len(end)] for t in topics if t.startswith(start) and t.endswith(end))
    return sorted(name for name in names if name and "." not in name)


def partitions_of(connection: Connection, zone: str, name: str) -> list[int]:
    topic = connection.metadata().topics.get(connection.topic(zone, name))
    if topic is None:
        zones = ", ".join(list_zones(connection)) or "none"
        raise StreamError(
            f"there is no topic {connection.topic(zone, name)}, or ACLs hide it; "
            f"the zones are: {zones}"
        )
    return sorted(topic.partitions)


def ask_about_topics(
    connection: Connection, zone: str, names: Iterable[str]
) -> dict[str, Future[Any]]:
    topics = {connection.topic(zone, name): name for name in names}
    asked = connection.admin.describe_topics(
        TopicCollection(list(topics)), request_timeout=REACH_SECONDS
    )
    return {topics[topic]: answer for topic, answer in asked.items()}


def topic_ids(connection: Connection, zone: str, names: Iterable[str]) -> dict[str, str]:
    """A topic that is deleted and made again has another."""
    ids = {}
    for name, answer in ask_about_topics(connection, zone, names).items():
        try:
            ids[name] = str(answer.result().topic_id)
        except KafkaException as error:
            connection.retire_admin()
            topic = connection.topic(zone, name)
            raise BrokerDown(f"cannot describe {topic}: {error.args[0].str()}") from None
    return ids


def origin_of(connection: Connection, zone: str) -> str:
    """Differs between two clusters, and between a ledger and a later one of the same name."""
    cluster, topic = connection.metadata().cluster_id, connection.topic(zone, "ledger")
    described = connection.admin.describe_topics(
        TopicCollection([topic]), request_timeout=_ADMIN_SECONDS
    )
    return f"{cluster}/{topic}/{described[topic].result().topic_id}"
