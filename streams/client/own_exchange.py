"""An exchange over the two topics of a tenant or a dispatcher, which needs no other rights."""

import logging
import threading
import time
import uuid
from collections.abc import Sequence
from contextlib import closing
from typing import TypeVar

import msgspec
from confluent_kafka import TopicPartition
from msgspec.structs import replace

from schemas.codec import codec
from schemas.inputs import Input, Request
from schemas.keys import key_of
from schemas.outputs import Decision
from schemas.questions import Question, Reply
from schemas.validation import InvalidInput
from streams.client.exchange import Exchange, Ticket
from streams.client.own_events import event_in
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.kafka.own_topics import QUESTION_KEY, Owner
from streams.kafka.reading import TopicReader, bounds_of, records_among, take
from streams.kafka.renewal import LastingProducer
from streams.kafka.topics import partitions_of

log = logging.getLogger(__name__)

T = TypeVar("T")

_ANSWERS = ("decision", "repeat")


class OwnExchange(Exchange):
    def __init__(
        self, connection: Connection, owner: Owner, tenant: str, linger_ms: int = 10
    ) -> None:
        """`tenant` is the one that its answers are filed under."""
        super().__init__(connection, linger_ms)
        self._owner, self._tenant = owner, tenant
        self._requests: dict[str, str] = {}

    def listens_to(self, zone: str) -> bool:
        return zone in self._requests

    def listen(self, zone: str) -> None:
        partitions_of(self._connection, zone, self._owner.events)
        events = self._connection.topic(zone, self._owner.events)
        self._zone_of_topic[events] = zone
        with closing(self._connection.consumer()) as scout:
            self._unassigned.append(TopicPartition(events, 0, bounds_of(scout, events, 0)[1]))
        self._requests[zone] = self._connection.topic(zone, self._owner.requests)

    def send_requests(self, zone: str, requests: Sequence[Request]) -> None:
        self.awaited.update([(zone, key_of(each.tenant, each.request_id)) for each in requests])
        produce, topic = self._producer.produce, self._requests[zone]
        for value in codec(Request).encode_all(requests):
            produce(topic, value, None, 0)

    def produce(self, zone: str, record: Input, value: bytes) -> None:
        self._producer.produce(self._requests[zone], value, None, 0)

    def receive_values(self, timeout: float, once: bool = True) -> tuple[list[Ticket], list[bytes]]:
        self._prepare_to_receive()
        tickets, values, awaited, start = [], [], self.awaited, key_of(self._tenant, "")
        for message in records_among(take(self._consumer, 2048, timeout)):
            kind, _, name = message.key().decode().partition("/")
            if kind not in _ANSWERS:
                continue
            if (ticket := (self._zone_of_topic[message.topic()], start + name)) in awaited:
                if once:
                    awaited.discard(ticket)
                is_json = (value := message.value()).startswith(b"{")
                tickets.append(ticket)
                values.append(codec(Decision).encode(event_in(message)) if is_json else value)
        return tickets, values


def result_in(reply: Reply, kind: type[T]) -> T:
    if reply.code:
        errors = {"invalid": InvalidInput, "unknown": LookupError}
        raise errors.get(reply.code, StreamError)(reply.reason)
    return msgspec.json.decode(reply.result, type=kind)


class Questions:
    """Asks a zone's gateway, and waits for its reply. Threads take turns."""

    def __init__(self, connection: Connection, zone: str, owner: Owner, timeout: float) -> None:
        self._reader, self._timeout = TopicReader(connection, zone, owner.events), timeout
        self._producer = LastingProducer(connection, log.warning)
        self._topic = connection.topic(zone, owner.requests)
        self._zone, self._turn = zone, threading.Lock()

    def ask(self, question: Question, kind: type[T]) -> T:
        """Raises LookupError if the asker has no such thing."""
        return result_in(self._reply_to(replace(question, question_id=uuid.uuid4().hex)), kind)

    def past_decision(self, request_id: str) -> Decision | None:
        """Reads all that the topic keeps."""
        key, found = f"decision/{request_id}".encode(), None
        with self._turn:
            for message in self._reader.start_at_first().to_end():
                found = event_in(message) if message.key() == key else found
            self._reader.stop()
        return found

    def close(self) -> None:
        self._reader.close()

    def _reply_to(self, question: Question) -> Reply:
        key, deadline = f"reply/{question.question_id}".encode(), time.monotonic() + self._timeout
        with self._turn:
            self._reader.start_at_end()
            try:
                self._producer.produce(self._topic, msgspec.json.encode(question), QUESTION_KEY, 0)
                while time.monotonic() < deadline:
                    self._producer.poll()
                    for message in self._reader.poll(0.1):
                        if message.key() == key:
                            reply: Reply = event_in(message)
                            return reply
            finally:
                self._reader.stop()
        raise TimeoutError(f"zone {self._zone} has not answered in time. Does its gateway run?")
