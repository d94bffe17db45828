"""Where Kafka is, and the settings that every client of Berth's starts from."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer
from confluent_kafka.admin import AdminClient, ClusterMetadata  # type: ignore[attr-defined]

DEFAULT_BOOTSTRAP = "127.0.0.1:9092"
DEFAULT_PREFIX = "berth"
REACH_SECONDS = 5
_ZONE = re.compile(r"[A-Za-z0-9_-]{1,100}")
_PREFIX = re.compile(r"[A-Za-z0-9_.-]{1,100}")

kafka_log = logging.getLogger("berth.librdkafka")
kafka_log.addHandler(logging.NullHandler())


class StreamError(Exception):
    """Kafka, or what a zone has in it, is not as it needs to be."""


class BrokerDown(StreamError):
    """No broker answers."""


def check_zone_name(zone: str) -> str:
    if not _ZONE.fullmatch(zone):
        raise ValueError(f"a zone's name is 1 to 100 letters, digits, - and _, not {zone!r}")
    return zone


@dataclass(frozen=True)
class Connection:
    bootstrap: str = DEFAULT_BOOTSTRAP
    prefix: str = DEFAULT_PREFIX
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)
    """librdkafka's, such as TLS and SASL. They cannot override those that safety rests on."""

    def __post_init__(self) -> None:
        if not _PREFIX.fullmatch(self.prefix):
            raise ValueError(
                f"a prefix is 1 to 100 letters, digits, ., - and _, not {self.prefix!r}"
            )

    def topic(self, zone: str, name: str) -> str:
        """Also names the zone's consumer groups and its transactional id."""
        return f"{self.prefix}.{check_zone_name(zone)}.{name}"

    @cached_property
    def admin(self) -> AdminClient:
        return AdminClient(self._config({}, {}))

    def metadata(self) -> ClusterMetadata:
        try:
            return self.admin.list_topics(timeout=REACH_SECONDS)
        except KafkaException as error:
            raise BrokerDown(
                f"no Kafka broker answers at {self.bootstrap} ({error.args[0].str()}); "
                "start one with `berth up`, or give --bootstrap"
            ) from None

    def producer(self, **required: Any) -> Producer:
        """In keyword arguments, `_` stands for `.`, but for the names of callbacks."""
        defaults = {"linger.ms": 1, "compression.type": "lz4", "queue.buffering.max.messages": 0}
        # Java's partitioner, so that a tenant's order holds across producers of both kinds.
        safety = {"enable_idempotence": True, "partitioner": "murmur2_random"}
        return Producer(self._config(defaults, safety | required))

    def consumer(self, group_id: str = "", **required: Any) -> Consumer:
        """It commits no offsets: positions are in the ledger. A gap is an error, never skipped."""
        defaults = {
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 5,
            "fetch.error.backoff.ms": 50,
            "queued.max.messages.kbytes": 8192,
        }
        safety = {
            "group_id": group_id or f"{self.prefix}.readers",
            "isolation_level": "read_committed",
            "enable_auto_commit": False,
            "enable_auto_offset_store": False,
            "auto_offset_reset": "error",
        }
        return Consumer(self._config(defaults, safety | required))

    def member(self, group_id: str) -> Consumer:
        """A consumer whose partitions pass to another within seconds of its death."""
        return self.consumer(
            group_id,
            partition_assignment_strategy="cooperative-sticky",
            session_timeout_ms=self.settings.get("session.timeout.ms", 6000),
            heartbeat_interval_ms=self.settings.get("heartbeat.interval.ms", 500),
        )

    def _config(self, defaults: Mapping[str, Any], required: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "logger": kafka_log,
            "retry.backoff.ms": 5,
            "reconnect.backoff.max.ms": 1000,
            "socket.nagle.disable": True,
            **defaults,
            **self.settings,
            "bootstrap.servers": self.bootstrap,
            **{n if callable(v) else n.replace("_", "."): v for n, v in required.items()},
        }
