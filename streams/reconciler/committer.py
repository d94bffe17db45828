"""Writes a batch's outputs and its ledger records in one Kafka transaction."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from allocator.batch import Batch, Run, Stretch
from allocator.outputs import order_of, placement_of, placements_in
from schemas.codec import codec, in_parts
from schemas.columns import Columns
from schemas.hosts import MachineStatus, StopOrder
from schemas.keys import key_of
from schemas.ledger import Event, LedgerRecord, Position, Remnant, VmChange
from schemas.model import Record
from schemas.outputs import DeadLetter, Decision, Placement, ZoneSummary
from schemas.releases import FORMAT
from schemas.reservations import Booking
from streams.client.backlog import Positions, TopicIds, headers_with
from streams.client.reservations import publish_booking
from streams.kafka.connection import Connection
from streams.kafka.encoding import RECONCILER_OUTPUTS, publisher
from streams.kafka.errors import StreamError
from streams.kafka.topics import TOPICS

_EVENTS_IN_A_RECORD = 2048
_TRANSACTION_SECONDS = 30
_ATTEMPT_SECONDS = 5
_FOR_HOSTS = (
    "tenant",
    "vm",
    "machine_id",
    "cause",
    "previous_machine_id",
    "generation",
    "request_id",
    "reason",
)
_for_hosts = attrgetter(*_FOR_HOSTS)


class LedgerEvent(Record):
    """Bare, it is encoded as an item of a ledger record's events."""

    event: Event


def _encoded_events(part: Run | Stretch) -> Iterable[bytes]:
    def encoded(events: object) -> list[bytes]:
        return codec(LedgerEvent).encode_columns(Columns(LedgerEvent, event=events), is_bare=True)

    if isinstance(part, Stretch):
        return encoded(part.events)
    return chain.from_iterable(zip(encoded(part.verdicts), encoded(part.changes), strict=True))


class Deposed(StreamError):
    """The transaction did not commit, or it is unknown whether it did. The ledger will tell."""


class Committer:
    def __init__(self, connection: Connection, zone: str) -> None:
        self._zone = zone
        self._topics = {name: connection.topic(zone, name) for name in TOPICS}
        self._producer = connection.producer(
            transactional_id=connection.topic(zone, "reconciler"),
            transaction_timeout_ms=_TRANSACTION_SECONDS * 1000,
            linger_ms=50,  # the commit flushes
        )
        self._publish = publisher(connection, zone, RECONCILER_OUTPUTS, self._producer.produce)
        self.ledger_offset = -1

    def fence(self) -> None:
        """Ends any transaction of an earlier leader, which can never commit again."""
        self._insist(self._producer.init_transactions)

    def begin(self) -> None:
        self._insist(lambda _: self._producer.begin_transaction())

    def write_outputs(
        self, batch: Batch, now: float, letters: Sequence[DeadLetter]
    ) -> dict[str, bytes]:
        """Returns the encoded decisions."""
        produce, topics, topic = self._publish, self._topics, self._topics["decisions"]
        answers: dict[str, bytes] = {}
        for part in batch.parts():
            if isinstance(part, Run):
                keys, values = part.keys, codec(Decision).encode_columns(part.decisions)
                self._write_run(part, now)
            else:
                keys = list(part.decisions)
                values = codec(Decision).encode_all([*part.decisions.values()])
                self._write_events(part, now)
            answers.update(zip(keys, values, strict=True))
        for key, answer in answers.items():
            produce(topic, answer, key)
        repeats = codec(Decision).encode_all(batch.repeats)
        for repeat, answer in zip(batch.repeats, repeats, strict=True):
            produce(topics["repeats"], answer, key_of(repeat.tenant, repeat.request_id))
        for letter in letters:
            produce(topics["dead-letters"], codec(DeadLetter).encode(letter))
        return answers

    def _write_run(self, run: Run, now: float) -> None:
        changes, count = run.changes, len(run.keys)
        values = codec(Placement).encode_columns(placements_in(changes, now, self._zone))
        columns = [changes.fields.get(name) or [""] * count for name in _FOR_HOSTS]
        self._write_placements(zip(*columns, strict=True), values, now)

    def _write_events(self, stretch: Stretch, now: float) -> None:
        produce, topics, zone = self._publish, self._topics, self._zone
        changes: list[tuple[int, VmChange]] = []
        for sequence, event in enumerate(stretch.events, stretch.sequence):
            if type(event) is VmChange:
                changes.append((sequence, event))
            elif type(event) is MachineStatus:
                produce(topics["machines"], codec(MachineStatus).encode(event), event.machine_id)
            elif type(event) is Booking:
                publish_booking(produce, topics["reservations"], event)
            elif type(event) is Remnant and event.kind == "stopping":
                order = order_of(event, sequence, now, zone)
                produce(topics["stops"], codec(StopOrder).encode(order), order.machine_id)
        running = [placement_of(c, at, now, zone) for at, c in changes if c.machine_id]
        rows = [_for_hosts(change) for _, change in changes]
        self._write_placements(rows, codec(Placement).encode_all(running), now)

    def _write_placements(self, changes: Iterable[Any], values: list[bytes], now: float) -> None:
        """Each change is the fields _FOR_HOSTS. One that leaves its VM running has a value."""
        produce, topic, time_text = self._publish, self._topics["placements"], repr(now)
        running = iter(values)
        for tenant, vm, machine_id, cause, previous, generation, request_id, reason in changes:
            key = key_of(tenant, vm.vm_id)
            if machine_id:
                produce(topic, next(running), key)
            else:
                headers: list[tuple[str, Any]] = [
                    ("cause", cause),
                    ("previous_machine_id", previous),
                    ("generation", str(generation)),
                    ("request_id", request_id),
                    ("sequence", str(generation - 1)),
                    ("time", time_text),
                ]
                if reason:
                    headers.append(("reason", reason))
                produce(topic, None, key, headers=headers)

    def write_ledger(self, batch: Batch, now: float, positions: tuple[Position, ...]) -> None:
        events = [event for part in batch.parts() for event in _encoded_events(part)]

        def encode(first: int, end: int) -> bytes:
            last = end == len(events)
            record = LedgerRecord(
                batch.sequence + first, now, (), positions if last else (), last, FORMAT
            )
            return codec(LedgerRecord).encode_around(record, "events", events[first:end])

        for first in range(0, max(len(events), 1), _EVENTS_IN_A_RECORD):
            for value in in_parts(encode, first, min(first + _EVENTS_IN_A_RECORD, len(events))):
                self._producer.produce(
                    self._topics["ledger"], value, partition=0, on_delivery=self._stored
                )

    def write_summary(self, summary: ZoneSummary, positions: Positions, ids: TopicIds) -> None:
        value, headers = codec(ZoneSummary).encode(summary), headers_with(positions, ids)
        self._publish(self._topics["summary"], value, self._zone, headers=headers)

    def commit(self) -> None:
        self._insist(self._producer.commit_transaction)

    def abandon(self) -> None:
        """Whoever leads next aborts what is open."""
        with suppress(KafkaException):  # a producer that is fenced raises it at every call
            self._producer.purge(blocking=False)
            self._producer.poll(0)

    def _stored(self, error: KafkaError | None, message: Any) -> None:
        if error is None:
            self.ledger_offset = max(self.ledger_offset, message.offset())

    def _insist(self, call: Callable[[float], None]) -> None:
        """A call that timed out may have succeeded, so it is asked again and never undone."""
        deadline = time.monotonic() + _TRANSACTION_SECONDS
        while True:
            try:
                return call(_ATTEMPT_SECONDS)
            except KafkaException as error:
                cause = error.args[0]
                timed_out = cause.code() == KafkaError._TIMED_OUT and not cause.txn_requires_abort()
                if not (cause.retriable() or timed_out) or time.monotonic() > deadline:
                    raise Deposed(cause.str()) from None
