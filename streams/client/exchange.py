"""Sends inputs and picks out their answers. One thread may send while another receives."""

from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress

from confluent_kafka import KafkaException, TopicPartition

from schemas.codec import codec
from schemas.inputs import OPERATOR, ConfigChange, Input, InventoryChange, Request
from schemas.intake import check_length
from schemas.keys import key_of
from schemas.outputs import Decision
from schemas.validation import check
from streams.kafka.connection import Connection
from streams.kafka.encoding import Produce, decoder, publisher
from streams.kafka.errors import StreamError
from streams.kafka.reading import bounds_of, records_among, take
from streams.kafka.renewal import LastingProducer, Pulse
from streams.kafka.schema_gate import SchemaGate
from streams.kafka.topics import partitions_of

Ticket = tuple[str, str]
"""A zone, and the key of an answer there."""


def ticket_of(zone: str, record: Input) -> Ticket:
    return zone, key_of(record.tenant if type(record) is Request else OPERATOR, record.request_id)


def encoded(record: Input) -> bytes:
    """Raises InvalidInput for what the zone would only refuse."""
    check(record)
    value = codec(type(record)).encode(record)
    check_length(value)
    return value


class Exchange:
    def __init__(self, connection: Connection, linger_ms: int = 10) -> None:
        """Inputs leave at a flush, or else once they have lingered that long."""
        self._connection = connection
        self._producer = LastingProducer(
            connection, self._failed, message_timeout_ms=30_000, linger_ms=linger_ms
        )
        self._pulse = Pulse()
        self._consumer = connection.consumer(**self._pulse.settings)
        self._gate, self._decode = (
            SchemaGate(connection, self._consumer),
            decoder(connection, Decision),
        )
        self._publishers: dict[str, Produce] = {}
        self._zone_of_topic: dict[str, str] = {}
        self._topics: dict[str, dict[type, str]] = {}
        self._unassigned: deque[TopicPartition] = deque()
        self._assigned: list[TopicPartition] = []
        self.awaited: set[Ticket] = set()
        self._failure: str = ""

    def listens_to(self, zone: str) -> bool:
        return zone in self._topics

    def listen(self, zone: str) -> None:
        """From here on, no answer of the zone's is missed."""
        connection = self._connection
        names = {Request: "requests", InventoryChange: "inventory", ConfigChange: "config"}
        partitions_of(connection, zone, "requests")  # no subject is made for a zone that is none
        self._publishers[zone] = publisher(connection, zone, names.values(), self._producer.produce)
        # A consumer serves one thread at a time, and the receiving thread hardly ever lets go.
        with closing(connection.consumer()) as scout:
            for name in ("decisions", "repeats"):
                topic = connection.topic(zone, name)
                self._zone_of_topic[topic] = zone
                for partition in partitions_of(connection, zone, name):
                    end = bounds_of(scout, topic, partition)[1]
                    self._unassigned.append(TopicPartition(topic, partition, end))
        self._topics[zone] = {kind: connection.topic(zone, name) for kind, name in names.items()}

    def send(self, zone: str, record: Input, value: bytes) -> None:
        """`value` is the record from the codec."""
        self.awaited.add(ticket_of(zone, record))
        self.produce(zone, record, value)

    def send_requests(self, zone: str, requests: Sequence[Request]) -> None:
        """As `send` would one by one. They must be valid."""
        publish, topic = self._publishers[zone], self._topics[zone][Request]
        self.awaited.update([(zone, key_of(each.tenant, each.request_id)) for each in requests])
        for request, value in zip(requests, codec(Request).encode_all(requests), strict=True):
            publish(topic, value, request.tenant)

    def produce(self, zone: str, record: Input, value: bytes) -> None:
        """Sends it, and leaves `awaited` to the caller."""
        self._publishers[zone](self._topics[zone][type(record)], value, _key(record))

    def flush(self, timeout: float) -> None:
        self._producer.flush(timeout)

    def receive(self, timeout: float, once: bool = True) -> list[tuple[Ticket, Decision]]:
        """The answers that are awaited. Raises StreamError if an input could not be stored.

        Unless `once`, a ticket is awaited until the caller discards it.
        """
        tickets, values = self.receive_values(timeout, once)
        found = zip(tickets, values, codec(Decision).decode_usual(values), strict=True)
        return [(ticket, decision or self._decode(value)) for ticket, value, decision in found]

    def receive_values(self, timeout: float, once: bool = True) -> tuple[list[Ticket], list[bytes]]:
        """The same, with the answers left undecoded."""
        self._prepare_to_receive()
        tickets, values, awaited = [], [], self.awaited
        for message in records_among(self._gate.admit(take(self._consumer, 2048, timeout))):
            key = (message.key() or b"").decode(errors="replace")
            if (ticket := (self._zone_of_topic[message.topic()], key)) in awaited:
                if once:
                    awaited.discard(ticket)
                tickets.append(ticket)
                values.append(message.value() or b"")
        return tickets, values

    def close(self, timeout: float = 5) -> int:
        """Returns how many inputs were left unsent."""
        unsent = self._producer.flush(timeout)
        self._producer.abandon()
        self._consumer.close()
        return unsent

    def _prepare_to_receive(self) -> None:
        while self._unassigned:
            partition = self._unassigned.popleft()
            with suppress(KafkaException):  # else it learns of the topic only at its next timer
                self._consumer.list_topics(partition.topic, timeout=1)
            self._consumer.incremental_assign([partition])
            self._assigned.append(partition)
        if (
            self.awaited
            and self._assigned
            and self._pulse.has_stopped(self._consumer, self._assigned[0].topic)
        ):
            self._renew_consumer()
        self._producer.poll()
        if self._failure:
            failure, self._failure = self._failure, ""
            raise StreamError(failure)

    def _renew_consumer(self) -> None:
        old, self._consumer = self._consumer, self._connection.consumer(**self._pulse.settings)
        self._gate = SchemaGate(self._connection, self._consumer)
        self._assigned = [
            TopicPartition(start.topic, start.partition, max(start.offset, now.offset))
            for start, now in zip(self._assigned, old.position(self._assigned), strict=True)
        ]
        self._consumer.incremental_assign(self._assigned)
        old.close()

    def _failed(self, failure: str) -> None:
        self._failure = failure


def _key(record: Input) -> str:
    if isinstance(record, Request):
        return record.tenant
    if isinstance(record, InventoryChange):
        return record.machine.machine_id if record.machine else record.machine_id
    if record.vm_type:
        return record.vm_type.name
    return record.quota.tenant if record.quota else record.name or "policy"
