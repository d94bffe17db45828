"""The topic `usage`: the spans of the parts of the ledger that have been trimmed.

A trim may be cut short and run again, so a stretch may be unclosed, or overlap the next one or
the ledger. Readers take only closed stretches, and each moment from just one of them.
"""

import uuid
from collections.abc import Iterable, Iterator
from itertools import islice

from confluent_kafka import KafkaError

from schemas.codec import codec
from schemas.snapshots import Checkpoint
from schemas.usage import Span, Stretch, UsageRecord
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.kafka.reading import read_all
from streams.kafka.topics import TOPICS, create_topics

_SPANS_IN_A_RECORD = 2048


class Archive:
    """As far as it leads up to one point of the ledger."""

    def __init__(self, connection: Connection, zone: str, up_to: Checkpoint) -> None:
        self._connection, self._zone = connection, zone
        self._taken: dict[bytes, tuple[float, float]] = {}
        """By the key of its records, the period that is taken from each stretch."""
        self.known_from: float | None = None
        """Set if some earlier usage is in no stretch."""
        reached = Stretch(0, 0, 0.0, 0.0)
        for key, stretch in self._closed() if up_to.sequence else ():
            if reached.end_sequence < min(stretch.end_sequence, up_to.sequence):
                if stretch.first_sequence > reached.end_sequence:
                    self.known_from = min(stretch.since, up_to.time)
                self._taken[key], reached = (reached.until, stretch.until), stretch
        if reached.end_sequence < up_to.sequence:
            self.known_from = up_to.time
        # Two snapshots of one point may differ in their times.
        self.until = reached.until if reached.end_sequence == up_to.sequence else up_to.time
        """From then on, the ledger tells."""

    def spans(self) -> Iterator[Span]:
        for message in read_all(self._connection, self._zone, "usage") if self._taken else ():
            if period := self._taken.get(message.key()):
                for span in codec(UsageRecord).decode(message.value()).spans:
                    span.start = max(span.start, period[0])
                    span.end = min(span.end, period[1], self.until)
                    if span.start < span.end:
                        yield span

    def _closed(self) -> list[tuple[bytes, Stretch]]:
        connection, zone = self._connection, self._zone
        if connection.topic(zone, "usage") not in connection.metadata().topics:
            return []  # no service of this release has run yet
        closing = (message for message in read_all(connection, zone, "usage") if message.headers())
        found = [(m.key(), codec(UsageRecord).decode(m.value()).closes) for m in closing]
        stretches = [(key, stretch) for key, stretch in found if stretch]
        return sorted(stretches, key=lambda each: (each[1].first_sequence, each[1].end_sequence))


def write_stretch(
    connection: Connection, zone: str, stretch: Stretch, spans: Iterable[Span]
) -> None:
    """Returns once Kafka has it all."""
    create_topics(connection, zone, {"usage": TOPICS["usage"]})
    topic, key, spans = connection.topic(zone, "usage"), uuid.uuid4().hex, iter(spans)
    errors: list[KafkaError] = []
    producer = connection.producer(
        message_timeout_ms=60_000,
        delivery_report_only_error=True,
        on_delivery=lambda error, _: errors.append(error),
    )

    def flush() -> None:
        producer.flush()
        if errors:
            raise StreamError(f"cannot write {topic}, so nothing is trimmed: {errors[0].str()}")

    while run := tuple(islice(spans, _SPANS_IN_A_RECORD)):
        for value in _encoded(run):
            producer.produce(topic, value, key, partition=0)
        flush()
    last = codec(UsageRecord).encode(UsageRecord(closes=stretch))
    producer.produce(topic, last, key, partition=0, headers=[("closes", b"")])
    flush()


def _encoded(spans: tuple[Span, ...]) -> Iterator[bytes]:
    return codec(UsageRecord).encode_split(spans, lambda first, end: UsageRecord(spans[first:end]))
