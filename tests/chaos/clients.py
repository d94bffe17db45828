"""The load's own Kafka clients. A frozen broker may cut them off for good, as it may Berth's."""

from contextlib import suppress

from confluent_kafka import KafkaError

from streams.kafka.errors import BrokerDown
from streams.kafka.lifeline import Lifeline
from streams.kafka.reading import TopicReader
from tests.chaos.crew import ZONE

_PURGED = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)


class Sender:
    def __init__(self, connection):
        self._connection, self._purged = connection, []
        self.undelivered = []
        self._connect()

    def send(self, topic, value, partition):
        self._producer.produce(topic, value, partition=partition)

    def poll(self):
        """Returns whether all is delivered."""
        self._producer.poll(0)
        if self._lifeline.is_cut:
            self.close()
            self._connect()
            purged, self._purged = self._purged, []
            for message in purged:
                self.send(message.topic(), message.value(), message.partition())
        return not len(self._producer)

    def close(self):
        self._producer.purge()
        self._producer.flush(5)

    def _connect(self):
        self._lifeline = Lifeline()
        self._producer = self._connection.producer(
            message_timeout_ms=0, on_delivery=self._delivered, **self._lifeline.settings
        )

    def _delivered(self, error, message):
        if error and error.code() in _PURGED:
            self._purged.append(message)
        elif error:
            self.undelivered.append(error)


class Reader:
    def __init__(self, connection, topic):
        self._open = lambda offsets: TopicReader(connection, ZONE, topic, is_watched=True).start_at(
            offsets
        )
        self._reader = self._open({0: 0})

    def read(self, to_end):
        reader = self._reader
        try:
            yield from reader.to_end() if to_end else reader.poll(0, 100_000)
        except BrokerDown:
            with suppress(BrokerDown):
                self._reader = self._open(reader.reached)
                reader.close()

    def close(self):
        self._reader.close()
