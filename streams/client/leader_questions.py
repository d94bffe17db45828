"""Asks the reconciler that leads a zone, which has it in memory."""

import threading
import time
import uuid
from collections import defaultdict
from typing import TypeVar

import msgspec

from schemas.codec import MAX_RECORD_BYTES
from schemas.questions import Reply
from schemas.zone_questions import ReplyPart, ZoneQuestion
from streams.client.own_exchange import result_in
from streams.kafka.connection import Connection
from streams.kafka.errors import BrokerDown, StreamError
from streams.kafka.reading import TopicReader
from streams.kafka.renewal import LastingProducer

T = TypeVar("T")

# A leader that is at work on a question says so several times a second.
SILENCE_SECONDS = 1.5
# After so long it skips the replies that others have had meanwhile.
_IDLE_SECONDS = 10


class Unanswered(Exception):
    """No reconciler leads, or it is too busy, or the asker may not use the topics."""


class LeaderQuestions:
    """It connects when it is first asked. Threads take turns."""

    def __init__(self, connection: Connection, zone: str) -> None:
        self._connection, self._zone, self._turn = connection, zone, threading.Lock()
        self._link: tuple[TopicReader, LastingProducer] | None = None
        self._asked_at = 0.0

    def ask(self, question: ZoneQuestion, kind: type[T]) -> T:
        """Raises Unanswered, or LookupError if the zone has no such thing."""
        if len(value := msgspec.json.encode(question)) > MAX_RECORD_BYTES:
            raise Unanswered("the question is too long for a Kafka record")
        with self._turn:
            try:
                reply = self._reply_to(value)
            except StreamError as error:
                self._disconnect()
                raise error if isinstance(error, BrokerDown) else Unanswered(error) from None
        if reply.code == "unavailable":
            raise Unanswered(reply.reason)
        return result_in(reply, kind)

    def close(self) -> None:
        with self._turn:
            self._disconnect()

    def _disconnect(self) -> None:
        if self._link:
            self._link[0].close()
        self._link = None

    def _connected(self) -> tuple[TopicReader, LastingProducer]:
        if self._link is None:
            # One that is refused or lost meets silence. One that comes late is of no use.
            settings = {"linger_ms": 0, "enable_idempotence": False, "message_timeout_ms": 5000}
            producer = LastingProducer(self._connection, lambda _: None, **settings)
            reader = TopicReader(self._connection, self._zone, "replies", decodes=False)
            self._link, self._asked_at = (reader, producer), -_IDLE_SECONDS
        if time.monotonic() - self._asked_at > _IDLE_SECONDS:
            self._link[0].start_at_end()
        self._asked_at = time.monotonic()
        return self._link

    def _reply_to(self, question: bytes) -> Reply:
        (reader, producer), key = self._connected(), uuid.uuid4().hex.encode()
        producer.produce(self._connection.topic(self._zone, "questions"), question, key, 0)
        by_sender, heard_at = defaultdict[str, dict[int, bytes]](dict), time.monotonic()
        while time.monotonic() - heard_at < SILENCE_SECONDS:
            for message in reader.poll(0.1):
                if message.key() != key:
                    continue
                part = msgspec.msgpack.decode(message.value(), type=ReplyPart)
                parts, heard_at = by_sender[part.sender], time.monotonic()
                if part.count:
                    parts[part.index] = part.data
                    if len(parts) == part.count:
                        whole = b"".join(parts[index] for index in range(part.count))
                        return msgspec.json.decode(whole, type=Reply)
            producer.poll()
        raise Unanswered("no reconciler answers")
