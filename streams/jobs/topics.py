"""The topics of a zone's batch jobs, and which partition holds what."""

import zlib

from confluent_kafka import TopicCollection

from streams.kafka.connection import REACH_SECONDS, Connection
from streams.kafka.errors import StreamError
from streams.kafka.own_topics import owner_named
from streams.kafka.topics import (
    COMPACTED,
    DEFAULT_PARTITIONS,
    TopicSpec,
    create_topics,
    kept_for,
    partitions_of,
)

JOBS, STATE, ORDERS, REPORTS, LOAD = (
    "jobs",
    "job-state",
    "task-orders",
    "task-reports",
    "server-load",
)
WORKER = "worker"
_MINUTE, _DAY = 60_000, 86_400_000


def job_topics(partitions: int) -> dict[str, TopicSpec]:
    # A server that has not reported for a day is forgotten.
    latest = {**kept_for(_DAY), "cleanup.policy": "compact,delete", "segment.ms": str(10 * _MINUTE)}
    return {
        JOBS: TopicSpec(kept_for(7 * _DAY), partitions),
        STATE: TopicSpec(COMPACTED, partitions),
        REPORTS: TopicSpec(kept_for(7 * _DAY), partitions),
        ORDERS: TopicSpec(kept_for(_DAY), partitions),
        LOAD: TopicSpec(latest),
    }


def vm_load_topic(server: str) -> str:
    return f"{WORKER}.{owner_named(WORKER, server).label}.vm-load"


def worker_topics(server: str) -> dict[str, TopicSpec]:
    """A worker's own. It reads only what comes after its start."""
    brief = {**kept_for(60 * _MINUTE), "segment.ms": str(60 * _MINUTE)}
    return {vm_load_topic(server): TopicSpec(brief)}


def create_job_topics(
    connection: Connection, zone: str, partitions: int = DEFAULT_PARTITIONS
) -> int:
    """Create those that are missing. Return the number of partitions that jobs are spread over."""
    create_topics(connection, zone, {JOBS: job_topics(partitions)[JOBS]})
    partitions = len(partitions_of(connection, zone, JOBS))
    create_topics(connection, zone, job_topics(partitions))
    for name in (STATE, REPORTS, ORDERS):
        if (found := len(partitions_of(connection, zone, name))) != partitions:
            raise StreamError(
                f"{connection.topic(zone, name)} has {found} partitions, and must have as many as "
                f"{connection.topic(zone, JOBS)}, which has {partitions}"
            )
    return partitions


def partition_for(key: str, partitions: int) -> int:
    """Of a job's id or a server's name."""
    return zlib.crc32(key.encode()) % partitions


def state_origin(connection: Connection, zone: str) -> str:
    """Tells this changelog from any other of the same name."""
    topic = connection.topic(zone, STATE)
    described = connection.admin.describe_topics(
        TopicCollection([topic]), request_timeout=REACH_SECONDS
    )
    return f"{topic}/{described[topic].result().topic_id}"
