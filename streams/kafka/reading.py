"""Reading committed records of a topic from given offsets, outside any consumer group."""

import logging
import time
from collections.abc import Iterator, Mapping
from typing import Any, Self

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from streams.kafka.connection import REACH_SECONDS, Connection
from streams.kafka.errors import BrokerDown, StreamError
from streams.kafka.lifeline import Lifeline
from streams.kafka.renewal import Pulse, has_broker
from streams.kafka.schema_gate import SchemaGate
from streams.kafka.topics import partitions_of

log = logging.getLogger(__name__)

# confluent-kafka types every part of a message as optional, which none is once errors are out.
Message = Any
_STALLED_SECONDS = 30
_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)


class Gap(StreamError):
    """The next record to read is no longer, or not yet, in the topic."""


def take(consumer: Consumer, limit: int, timeout: float) -> list[Message]:
    """Waits for one message, and adds what else has arrived. `consume` alone waits for them all."""
    first = consumer.poll(timeout)
    if first is None:
        return []
    return [first, *consumer.consume(limit - 1, 0)] if limit > 1 else [first]


def records_among(messages: list[Message]) -> list[Message]:
    """Raises the errors that the client will not get over by itself."""
    records = [message for message in messages if not message.error()]
    for message in messages if len(records) < len(messages) else ():
        if (error := message.error()) is None or error.code() == KafkaError._PARTITION_EOF:
            continue
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise Gap(f"{message.topic()}, partition {message.partition()}: {error.str()}")
        if error.fatal() or error.code() in _DENIED:
            raise StreamError(error.str())
        log.warning("while reading %s: %s", message.topic(), error.str())
    return records


def bounds_of(consumer: Consumer, topic: str, partition: int) -> tuple[int, int]:
    """The first offset, and the end of what is committed."""
    deadline = time.monotonic() + REACH_SECONDS
    while True:
        try:
            first, end = consumer.get_watermark_offsets(
                TopicPartition(topic, partition), REACH_SECONDS
            )
        except KafkaException as error:
            if error.args[0].code() in _DENIED:
                raise StreamError(f"cannot read {topic}: {error.args[0].str()}") from None
            if time.monotonic() > deadline:
                raise BrokerDown(f"cannot reach {topic}: {error.args[0].str()}") from None
            time.sleep(0.05)  # a new topic, or one whose leader is changing
        else:
            return first, end


class TopicReader:
    def __init__(
        self,
        connection: Connection,
        zone: str,
        name: str,
        decodes: bool = True,
        is_watched: bool = False,
    ) -> None:
        """One that `decodes` no values does not wait for a schema registry.

        If it loses its brokers, it reads on with a new consumer. One that `is_watched` raises
        BrokerDown instead, for an owner that then starts over. Keep polling that one.
        """
        self._decodes, self._lifeline = decodes, Lifeline()
        self._is_watched, self._pulse = is_watched, Pulse()
        self.connection, self.topic = connection, connection.topic(zone, name)
        self.partitions = partitions_of(connection, zone, name)
        self._connect()
        self._reached: dict[int, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._consumer.close()

    def bounds(self, partition: int = 0) -> tuple[int, int]:
        try:
            return bounds_of(self._consumer, self.topic, partition)
        except BrokerDown:
            if not (self._is_watched or has_broker(self._consumer, self.topic)):
                self._renew()
            raise

    def first_since(self, seconds: float, partition: int = 0) -> int:
        """The first offset with a timestamp from that time on, or else the end."""
        asked = TopicPartition(self.topic, partition, int(seconds * 1000))
        end = self.bounds(partition)[1]
        try:
            (found,) = self._consumer.offsets_for_times([asked], REACH_SECONDS)
        except KafkaException as error:
            raise BrokerDown(f"cannot reach {self.topic}: {error.args[0].str()}") from None
        return found.offset if found.offset >= 0 else end

    def start_at(self, offsets: Mapping[int, int]) -> Self:
        self._reached = dict(offsets)
        self._consumer.assign([TopicPartition(self.topic, *start) for start in offsets.items()])
        return self

    def start_at_first(self) -> Self:
        return self.start_at(
            {partition: self.bounds(partition)[0] for partition in self.partitions}
        )

    def start_at_end(self) -> Self:
        return self.start_at(
            {partition: self.bounds(partition)[1] for partition in self.partitions}
        )

    @property
    def reached(self) -> dict[int, int]:
        """The next offset of each partition, past any commit markers."""
        return dict(self._reached)

    def stop(self) -> None:
        self._consumer.unassign()

    def poll(self, timeout: float, limit: int = 1000) -> list[Message]:
        self._lifeline.check()
        messages = take(self._consumer, limit, timeout)
        if not (messages or self._is_watched) and self._pulse.has_stopped(
            self._consumer, self.topic
        ):
            self._renew()
        if self._decodes:
            messages = self._gate.admit(messages)
        records = records_among(messages)
        for message in messages:
            # Only the notice of a partition's end tells that its last commit marker is passed.
            if not (error := message.error()):
                self._reached[message.partition()] = message.offset() + 1
            elif error.code() == KafkaError._PARTITION_EOF:
                self._reached[message.partition()] = message.offset()
        return records

    def to_end(self, limit: int = 1000) -> Iterator[Message]:
        """At least all that was committed when this began."""
        ends = {partition: self.bounds(partition)[1] for partition in self._reached}
        progress, since = dict(self._reached), time.monotonic()
        while any(self._reached[partition] < end for partition, end in ends.items()):
            yield from self.poll(0.1, limit)
            if progress != self._reached:
                progress, since = dict(self._reached), time.monotonic()
            elif time.monotonic() - since > _STALLED_SECONDS:
                if self.connection.registry and self._gate.has_held:
                    raise self.connection.registry.outage()
                raise BrokerDown(f"nothing has come from {self.topic} for {_STALLED_SECONDS} s")

    def _connect(self) -> None:
        watch = self._lifeline if self._is_watched else self._pulse
        self._consumer = self.connection.consumer(enable_partition_eof=True, **watch.settings)
        self._gate = SchemaGate(self.connection, self._consumer)

    def _renew(self) -> None:
        log.info("the reader of %s has no broker, and is made anew", self.topic)
        old = self._consumer
        self._connect()
        if old.assignment():
            self.start_at(self._reached)
        old.close()


def read_all(connection: Connection, zone: str, name: str) -> Iterator[Message]:
    with TopicReader(connection, zone, name) as reader:
        yield from reader.start_at_first().to_end()
