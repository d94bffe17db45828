"""Where Kafka is, and the settings that every client of Berth's starts from."""

import logging
import os
import re
import socket
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, ClusterMetadata  # type: ignore[attr-defined]

from streams.kafka.errors import BrokerDown, FatalError

if TYPE_CHECKING:
    from streams.kafka.registry import Registry

Client = TypeVar("Client")

DEFAULT_BOOTSTRAP = "127.0.0.1:9092"
DEFAULT_PREFIX = "berth"
REACH_SECONDS = 5
_PROBE_SECONDS = 2
REGISTRY_SETTINGS = "schema.registry."
REGISTRY_URL = "schema.registry.url"
_ZONE = re.compile(r"[A-Za-z0-9_-]{1,100}")
_PREFIX = re.compile(r"[A-Za-z0-9_.-]{1,100}")
_SECRET = re.compile(
    r"password|passphrase|secret|key\.pem|jaas|oauthbearer\.config|user\.info|auth\.token|\.proxy"
)
_OWN_TO_A_CLIENT = {"transactional.id", "group.instance.id"}
_TURNED_AWAY = (KafkaError._AUTHENTICATION, KafkaError._SSL)
_NO_KERBEROS = (
    "this build of confluent-kafka has no GSSAPI, which is also the default; set sasl.mechanism "
    "to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER"
)

kafka_log = logging.getLogger("berth.librdkafka")
kafka_log.addHandler(logging.NullHandler())


def check_zone_name(zone: str) -> str:
    if not _ZONE.fullmatch(zone):
        raise ValueError(f"a zone's name is 1 to 100 letters, digits, - and _, not {zone!r}")
    return zone


def _redact(settings: Mapping[str, str], text: str) -> str:
    for name, value in settings.items():
        if value and _SECRET.search(name):
            text = text.replace(str(value), "[redacted]")
    return text


@dataclass(frozen=True)
class Connection:
    bootstrap: str = DEFAULT_BOOTSTRAP
    prefix: str = DEFAULT_PREFIX
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)
    """librdkafka's, such as TLS and SASL. They cannot override those that safety rests on.

    Those that start with `schema.registry.` are for the registry's client instead.
    """
    _retired: deque[AdminClient] = field(
        default_factory=lambda: deque(maxlen=16), init=False, repr=False, compare=False
    )
    """Other threads may still wait for their answers."""
    _refusals: list[str] = field(default_factory=list, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not _PREFIX.fullmatch(self.prefix):
            raise ValueError(
                f"a prefix is 1 to 100 letters, digits, ., - and _, not {self.prefix!r}"
            )

    def topic(self, zone: str, name: str) -> str:
        """Also names the zone's consumer groups and its transactional id."""
        return f"{self.prefix}.{check_zone_name(zone)}.{name}"

    @property
    def readers_group(self) -> str:
        """Nobody joins it, but every consumer must name a group."""
        return f"{self.prefix}.readers"

    @property
    def client_id(self) -> str:
        return self.settings.get("client.id", f"berth-{socket.gethostname()}-{os.getpid()}")

    @property
    def signs_in(self) -> bool:
        """Whether it has credentials: by SASL, or a client's certificate."""
        by_sasl = self.settings.get("security.protocol", "").lower().startswith("sasl")
        return by_sasl or any(name.startswith("ssl.key") for name in self.settings)

    def check_settings(self) -> None:
        """Raises ValueError for a setting that no client would take. It connects to nothing."""
        for name in _OWN_TO_A_CLIENT & self.settings.keys():
            raise ValueError(f"the Kafka settings cannot have {name}: all clients would share it")
        try:
            if self._kafka_settings:
                Producer({**self._kafka_settings, "logger": kafka_log})
        except KafkaException as error:
            cause = self.redact(error.args[0].str())
            if "No provider for SASL mechanism GSSAPI" in cause:
                cause = _NO_KERBEROS
            raise ValueError(f"the Kafka settings cannot be used: {cause}") from None
        self.registry  # noqa: B018 (making it checks its settings)

    def redact(self, text: str) -> str:
        return _redact(self.settings, text)

    @cached_property
    def registry(self) -> "Registry | None":
        settings = {
            name.removeprefix(REGISTRY_SETTINGS): value
            for name, value in self.settings.items()
            if name.startswith(REGISTRY_SETTINGS)
        }
        if not settings:
            return None
        from streams.kafka.registry import Registry  # slow to import, and most zones have none

        return Registry(settings, partial(_redact, self.settings))

    @property
    def _kafka_settings(self) -> dict[str, str]:
        return {n: v for n, v in self.settings.items() if not n.startswith(REGISTRY_SETTINGS)}

    @cached_property
    def admin(self) -> AdminClient:
        refusals = self._refusals  # not `self`, or the client would never be freed

        def note(error: KafkaError) -> None:
            if error.code() in _TURNED_AWAY:
                refusals[:] = [error.str()]

        return AdminClient(self._config({}, {"error_cb": note}))

    def metadata(self) -> ClusterMetadata:
        admin = self.admin
        try:
            return admin.list_topics(timeout=REACH_SECONDS)
        except KafkaException as error:
            admin.poll(0)
            self.retire_admin()
            if self._refusals:
                cause = self.redact(self._refusals.pop())
                raise BrokerDown(f"cannot sign in to Kafka at {self.bootstrap}: {cause}") from None
            raise BrokerDown(
                f"no Kafka broker answers at {self.bootstrap} ({error.args[0].str()}); "
                "start one with `berth up`, or give --bootstrap"
            ) from None

    def is_answering(self) -> bool:
        if error := self.admin.describe_cluster(request_timeout=_PROBE_SECONDS).exception():
            self.retire_admin()
        return error is None

    def retire_admin(self) -> None:
        """Call it when `admin` got no answer, since it may never connect again: see `lifeline`."""
        if (admin := vars(self).pop("admin", None)) is not None:
            self._retired.append(admin)

    def producer(self, **required: Any) -> Producer:
        """In keyword arguments, `_` stands for `.`, but for the names of callbacks."""
        defaults = {"linger.ms": 1, "compression.type": "lz4", "queue.buffering.max.messages": 0}
        # Java's partitioner, so that a tenant's order holds across producers of both kinds.
        safety = {"enable_idempotence": True, "acks": "all", "partitioner": "murmur2_random"}
        return self._made(Producer, self._config(defaults, safety | required))

    def consumer(self, group_id: str = "", **required: Any) -> Consumer:
        """It commits no offsets: positions are in the ledger. A gap is an error, never skipped."""
        defaults = {
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 5,
            "fetch.error.backoff.ms": 50,
            "queued.max.messages.kbytes": 8192,
        }
        safety = {
            "group_id": group_id or self.readers_group,
            "group_protocol": "classic",  # the other leaves sessions and assignors to the broker
            "isolation_level": "read_committed",
            "enable_auto_commit": False,
            "enable_auto_offset_store": False,
            "auto_offset_reset": "error",
        }
        return self._made(Consumer, self._config(defaults, safety | required))

    def member(self, group_id: str, **required: Any) -> Consumer:
        """A consumer whose partitions pass to another within seconds of its death."""
        return self.consumer(
            group_id,
            partition_assignment_strategy="cooperative-sticky",
            session_timeout_ms=self.settings.get("session.timeout.ms", 6000),
            heartbeat_interval_ms=self.settings.get("heartbeat.interval.ms", 500),
            # A fetch is unpacked whole, and what tenants send may have shrunk 250 times.
            max_partition_fetch_bytes=self.settings.get("max.partition.fetch.bytes", 65536),
            **required,
        )

    def _made(self, kind: Callable[[dict[str, Any]], Client], config: dict[str, Any]) -> Client:
        try:
            return kind(config)
        except KafkaException as error:
            cause = self.redact(error.args[0].str())
            if "`" not in cause:  # it quotes no setting, so it may be a passing lack of files
                raise
            raise FatalError(f"the Kafka settings cannot be used: {cause}") from None

    def _config(self, defaults: Mapping[str, Any], required: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "logger": kafka_log,
            "client.id": self.client_id,
            "retry.backoff.ms": 5,
            "reconnect.backoff.max.ms": 1000,
            "socket.nagle.disable": True,
            **defaults,
            **self._kafka_settings,
            "bootstrap.servers": self.bootstrap,
            "allow.auto.create.topics": False,  # they would get the broker's retention
            **{n if callable(v) else n.replace("_", "."): v for n, v in required.items()},
        }
