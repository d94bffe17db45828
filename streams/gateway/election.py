"""Chooses the gateway that leads. It is only a suggestion: the transactional id makes it safe."""

from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from streams.kafka.connection import Connection
from streams.kafka.lifeline import Lifeline
from streams.kafka.reading import records_among


class Election:
    def __init__(self, connection: Connection, zone: str) -> None:
        """Whoever is given partition 0 of `config` has won."""
        self._won, self._lifeline = False, Lifeline()
        self._consumer = connection.member(
            connection.topic(zone, "gateways"), **self._lifeline.settings
        )
        self._consumer.subscribe(
            [connection.topic(zone, "config")],
            on_assign=self._assigned,
            on_revoke=self._revoked,
            on_lost=self._revoked,
        )

    def is_won(self) -> bool:
        if message := self._consumer.poll(0):
            records_among([message])
        self._lifeline.check()
        return self._won

    def close(self) -> None:
        self._consumer.close()

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.incremental_assign(
            [TopicPartition(p.topic, p.partition, OFFSET_END) for p in partitions]
        )
        consumer.pause(partitions)  # this consumer is only a ballot
        self._won |= any(partition.partition == 0 for partition in partitions)

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._won &= all(partition.partition != 0 for partition in partitions)
