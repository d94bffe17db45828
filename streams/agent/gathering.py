"""Reads requests in batches that are worth their fixed cost."""

import time

from confluent_kafka import Consumer

from streams.kafka.reading import Message, take

_MOST = 2048
_IDLE_SECONDS = 0.05
_PAUSE_FOR_EACH_SECONDS = 0.0002
# Less than a transaction takes, so it adds little to an answer's wait.
_LONGEST_PAUSE_SECONDS = 0.015


class Gatherer:
    """Lone requests are taken at once. The more arrive together, the longer the next pile up.

    Taken one by one, a stream would cost a record, a round trip and cold caches for each request.
    """

    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._next_at = 0.0

    def take(self, limit: int) -> list[Message]:
        """By partition, and in order within each."""
        if (early := self._next_at - time.monotonic()) > 0:
            time.sleep(early)
        limit = min(limit, _MOST)
        messages = take(self._consumer, limit, _IDLE_SECONDS)
        if 1 < len(messages) < limit:
            pause = min(len(messages) * _PAUSE_FOR_EACH_SECONDS, _LONGEST_PAUSE_SECONDS)
            self._next_at = time.monotonic() + pause
        return sorted(messages, key=lambda message: message.partition() or 0)
