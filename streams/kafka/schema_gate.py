"""Holds a partition back at the first record whose schema the registry has not told of yet."""

import time
from typing import Any

from confluent_kafka import Consumer, TopicPartition

from schemas.wire import schema_id_in
from streams.kafka.connection import Connection

_HOLD_SECONDS = 0.25


class SchemaGate:
    """The record and all after it are fetched again shortly. Other partitions flow on."""

    def __init__(self, connection: Connection, consumer: Consumer) -> None:
        self._registry, self._consumer = connection.registry, consumer
        self._held: dict[tuple[str, int], float] = {}
        self.has_held = False
        """Whether the last record that came was held back."""

    def admit(self, messages: list[Any]) -> list[Any]:
        """Those that can be decoded, or refused, without waiting. Call it after every poll."""
        if self._registry is None:
            return messages
        admitted = []
        stopped: set[tuple[str, int]] = set()
        answered: set[int | None] = set()
        for message in messages:
            place = message.topic(), message.partition()
            if place in stopped:
                continue
            schema_id = None if message.error() else schema_id_in(message.value())
            if (
                schema_id is None
                or schema_id in answered
                or self._registry.has_answered(schema_id, place[0])
            ):
                answered.add(schema_id)
                admitted.append(message)
            else:
                stopped.add(place)
                self._hold(place, message.offset())
        self.has_held = bool(stopped) if messages else self.has_held
        self._release_due()
        return admitted

    def _hold(self, place: tuple[str, int], offset: int) -> None:
        # In this order: a pause goes back only to the last record that was polled.
        self._consumer.pause([TopicPartition(*place)])
        self._consumer.seek(TopicPartition(*place, offset))
        self._held[place] = time.monotonic() + _HOLD_SECONDS

    def _release_due(self) -> None:
        for place, due in list(self._held.items()):
            if due <= time.monotonic():
                del self._held[place]
                self._consumer.resume([TopicPartition(*place)])
