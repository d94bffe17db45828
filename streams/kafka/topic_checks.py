"""Topic settings under which a zone could lose data, or stop."""

from collections.abc import Iterator, Mapping

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    ConfigResource,
    ResourceType,
    TopicMetadata,
)

from streams.kafka.connection import REACH_SECONDS, Connection
from streams.kafka.errors import BrokerDown, FatalError
from streams.kafka.topics import TopicSpec

# Order matters in these, and only partition 0 is read.
_OF_ONE_PARTITION = ("proposals", "ledger", "summary", "snapshots", "manifests", "heartbeats")
# Agents send proposals again, and the next summary replaces the last.
_EXPENDABLE = ("proposals", "summary", "repeats", "heartbeats", "questions", "replies")
_ESSENTIAL = ("cleanup.policy", "retention.ms", "retention.bytes")
# librdkafka's largest batch.
_LEAST_MESSAGE_BYTES = 1_000_000


def refuse_unsafe_topics(connection: Connection, zone: str, specs: Mapping[str, TopicSpec]) -> None:
    if faults := topic_faults(connection, zone, specs):
        raise FatalError(f"zone {zone} has unsafe topics: {'; '.join(faults)}")


def topic_faults(connection: Connection, zone: str, specs: Mapping[str, TopicSpec]) -> list[str]:
    """Each names a topic, what it has, and what it needs."""
    metadata, faults = connection.metadata(), []
    # A broker that is down is not listed, but is still named as a replica.
    partitions = [p for topic in metadata.topics.values() for p in topic.partitions.values()]
    brokers = len({*metadata.brokers, *(broker for p in partitions for broker in p.replicas)})
    names = {connection.topic(zone, name): name for name in specs}
    found = [ConfigResource(ResourceType.TOPIC, t) for t in names if t in metadata.topics]
    faults += [f"{topic} is missing" for topic in names if topic not in metadata.topics]
    configs = (
        connection.admin.describe_configs(found, request_timeout=REACH_SECONDS) if found else {}
    )
    for resource, future in configs.items():
        topic, name = resource.name, names[resource.name]
        try:
            config = {k: e.value for k, e in future.result().items() if e.value is not None}
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise BrokerDown(f"cannot describe {topic}: {error.args[0].str()}") from None
            faults.append(f"{topic} cannot be checked without the ACL DescribeConfigs")
            continue
        own = setting_faults(name, specs[name], metadata.topics[topic], config, brokers)
        faults += [f"{topic} has {fault}" for fault in own]
    return sorted(faults)


def setting_faults(
    name: str, spec: TopicSpec, layout: TopicMetadata, config: Mapping[str, str], brokers: int
) -> Iterator[str]:
    """Brokers other than Apache Kafka leave out the settings that they do not have."""
    if untold := [key for key in _ESSENTIAL if key not in config]:
        yield f"no {' or '.join(untold)} that the broker tells of, so it may lose records"
        return
    yield from _fit(name, layout, config)
    if name not in _EXPENDABLE:
        yield from _retention(spec.config, config)
    # The ledger holds offsets of `proposals`, and no leader is chosen without `heartbeats`.
    if name not in _EXPENDABLE or name in ("proposals", "heartbeats"):
        replicas = min((len(p.replicas) for p in layout.partitions.values()), default=0)
        yield from replication_faults(replicas, config, brokers)


def _fit(name: str, layout: TopicMetadata, config: Mapping[str, str]) -> Iterator[str]:
    if name in _OF_ONE_PARTITION and len(layout.partitions) != 1:
        yield f"{len(layout.partitions)} partitions, and needs 1"
    if int(config.get("max.message.bytes", _LEAST_MESSAGE_BYTES)) < _LEAST_MESSAGE_BYTES:
        yield _has(config, "max.message.bytes", f"at least {_LEAST_MESSAGE_BYTES}")
    if name == "heartbeats" and config.get("message.timestamp.type") != "LogAppendTime":
        yield _has(config, "message.timestamp.type", "LogAppendTime")
    if name == "proposals" and "compact" in config["cleanup.policy"]:
        yield _has(config, "cleanup.policy", "delete")


def _retention(wanted: Mapping[str, str], config: Mapping[str, str]) -> Iterator[str]:
    policy, wanted_policy = config["cleanup.policy"], wanted["cleanup.policy"]
    if "compact" in policy and "compact" not in wanted_policy:
        yield _has(config, "cleanup.policy", wanted_policy)
    elif "delete" in policy:
        least, kept = int(wanted.get("retention.ms", -1)), int(config["retention.ms"])
        if kept != -1 and "delete" not in wanted_policy:
            yield _has(config, "cleanup.policy", wanted_policy)
        elif kept != -1 and (least == -1 or kept < least):
            yield _has(config, "retention.ms", "-1" if least == -1 else f"at least {least}")
        if int(config["retention.bytes"]) != -1:
            yield _has(config, "retention.bytes", "-1")
    if "compact" in policy and "delete.retention.ms" in wanted:
        least = int(wanted["delete.retention.ms"])
        if 0 <= int(config.get("delete.retention.ms", -1)) < least:
            yield _has(config, "delete.retention.ms", f"at least {least}")


def replication_faults(replicas: int, config: Mapping[str, str], brokers: int) -> Iterator[str]:
    if replicas == 1 < brokers:
        yield f"1 replica on a cluster of {brokers} brokers, and needs {min(brokers, 3)}"
    # Redpanda has no such setting: it always waits for a majority.
    if (
        replicas > 1
        and max(replicas, brokers) >= 3
        and int(config.get("min.insync.replicas", 2)) < 2
    ):
        yield _has(config, "min.insync.replicas", "at least 2")
    if config.get("unclean.leader.election.enable") == "true":
        yield _has(config, "unclean.leader.election.enable", "false")


def _has(config: Mapping[str, str], key: str, needed: str) -> str:
    return f"{key}={config.get(key, '(none)')}, and needs {needed}"
