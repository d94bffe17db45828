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
_OF_ONE_PARTITION = ("proposals", "ledger", "summary", "snapshots", "manifests")
# Agents send proposals again, and the next summary replaces the last.
_EXPENDABLE = ("proposals", "summary", "repeats", "heartbeats")
# librdkafka's largest batch.
_LEAST_MESSAGE_BYTES = 1_000_000


def refuse_unsafe_topics(connection: Connection, zone: str, specs: Mapping[str, TopicSpec]) -> None:
    if faults := topic_faults(connection, zone, specs):
        raise FatalError(f"zone {zone} has unsafe topics: {'; '.join(faults)}")


def topic_faults(connection: Connection, zone: str, specs: Mapping[str, TopicSpec]) -> list[str]:
    """Each names a topic, what it has, and what it needs."""
    metadata, faults = connection.metadata(), []
    names = {connection.topic(zone, name): name for name in specs}
    found = [ConfigResource(ResourceType.TOPIC, t) for t in names if t in metadata.topics]
    faults += [f"{topic} is missing" for topic in names if topic not in metadata.topics]
    configs = (
        connection.admin.describe_configs(found, request_timeout=REACH_SECONDS) if found else {}
    )
    for resource, future in configs.items():
        topic, name = resource.name, names[resource.name]
        try:
            config = {key: entry.value for key, entry in future.result().items()}
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise BrokerDown(f"cannot describe {topic}: {error.args[0].str()}") from None
            faults.append(f"{topic} cannot be checked without the ACL DescribeConfigs")
            continue
        layout = metadata.topics[topic]
        own = list(_fit(name, layout, config))
        if name not in _EXPENDABLE:
            own += _retention(specs[name].config, config)
        if name not in _EXPENDABLE or name == "proposals":  # the ledger holds offsets of it
            replicas = min((len(p.replicas) for p in layout.partitions.values()), default=0)
            own += replication_faults(replicas, config, len(metadata.brokers))
        faults += [f"{topic} has {fault}" for fault in own]
    return sorted(faults)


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
        if int(config["delete.retention.ms"]) < least:
            yield _has(config, "delete.retention.ms", f"at least {least}")


def replication_faults(replicas: int, config: Mapping[str, str], brokers: int) -> Iterator[str]:
    if replicas == 1 < brokers:
        yield f"1 replica on a cluster of {brokers} brokers, and needs {min(brokers, 3)}"
    if replicas >= 3 and int(config["min.insync.replicas"]) < 2:
        yield _has(config, "min.insync.replicas", "at least 2")
    if config.get("unclean.leader.election.enable") == "true":
        yield _has(config, "unclean.leader.election.enable", "false")


def _has(config: Mapping[str, str], key: str, needed: str) -> str:
    return f"{key}={config[key]}, and needs {needed}"
