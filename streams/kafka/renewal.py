"""Replaces a Kafka client that has lost its brokers (see `lifeline`), for owners that must go on.

It asks the client, since a lifeline's reports would pile up in one that lies unused for days.
"""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

from streams.kafka.connection import REACH_SECONDS, Connection
from streams.kafka.errors import StreamError

log = logging.getLogger(__name__)

ASK_EVERY_SECONDS = 2.0
# A client that reports no error is seldom asked, since confluent-kafka leaks each exception.
ASK_ANYWAY_SECONDS = 60.0
# It connects only on demand, so the first question may just wake it.
_MISSES_TO_BE_SURE = 3
_PURGED = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)


def has_broker(client: Consumer | Producer, topic: str) -> bool:
    """Whether it has a connection on which to ask about the topic. It waits for no answer."""
    try:
        client.list_topics(topic, timeout=0)
    except KafkaException as error:
        return bool(error.args[0].code() != KafkaError._TRANSPORT)
    return True


class Pulse:
    """Of one client at a time, which is made with `settings`. Call it as often as you like."""

    def __init__(self) -> None:
        self._misses, self._asked_at = 0, time.monotonic()
        self._is_in_doubt = False

    @property
    def settings(self) -> dict[str, Any]:
        return {"error_cb": self._doubt}

    def has_stopped(self, client: Consumer | Producer, topic: str) -> bool:
        """Also true now and then while Kafka is down."""
        pause = ASK_EVERY_SECONDS if self._is_in_doubt else ASK_ANYWAY_SECONDS
        if time.monotonic() - self._asked_at < pause:
            return False
        self._asked_at = time.monotonic()
        self._misses = 0 if has_broker(client, topic) else self._misses + 1
        self._is_in_doubt = bool(self._misses)
        if self._misses < _MISSES_TO_BE_SURE:
            return False
        self._misses = 0
        return True

    def _doubt(self, _: KafkaError) -> None:
        self._is_in_doubt = True


class LastingProducer:
    """Hands what is unsent to a new producer, so a record may be stored twice, and has no headers.

    One thread may produce and flush while another polls.
    """

    def __init__(
        self, connection: Connection, on_failure: Callable[[str], object], **settings: Any
    ) -> None:
        purged: list[Any] = []

        def note(error: KafkaError, message: Any) -> None:
            if error.code() in _PURGED:
                purged.append(message)
            else:
                on_failure(f"cannot write to {message.topic()}: {error.str()}")

        self._connection, self._purged = connection, purged
        self._pulse, self._lock, self._topic = Pulse(), threading.Lock(), ""
        reports = {"on_delivery": note, "delivery_report_only_error": True}
        self._settings = settings | reports | self._pulse.settings
        self._producer = connection.producer(**self._settings)

    def produce(
        self, topic: str, value: bytes | None, key: str | bytes | None, partition: int = -1
    ) -> None:
        with self._lock:
            self._topic = topic
            self._producer.produce(topic, value, key, partition)

    def flush(self, timeout: float) -> int:
        """Returns how many records are unsent."""
        return self._producer.flush(timeout)

    def poll(self) -> None:
        producer = self._producer
        producer.poll(0)
        # Through a mere outage it keeps its producer, which alone can retry without doubling.
        if (
            self._topic
            and len(producer)
            and self._pulse.has_stopped(producer, self._topic)
            and self._connection.is_answering()
            and not has_broker(producer, self._topic)
        ):
            self._renew()

    def abandon(self) -> None:
        self._producer.purge(blocking=False)
        self._producer.poll(0)

    def _renew(self) -> None:
        log.warning("the producer of %s has lost its brokers, and is made anew", self._topic)
        new = self._connection.producer(**self._settings)
        with self._lock:
            old, self._producer = self._producer, new
            old.purge(blocking=False)
            lost = old.flush(REACH_SECONDS)
            for message in self._purged:
                new.produce(message.topic(), message.value(), message.key(), _partition(message))
            self._purged.clear()
        if lost:
            raise StreamError(f"{lost} records were lost with a producer that had no broker")


def _partition(message: Any) -> int:
    return -1 if message.partition() is None else int(message.partition())
