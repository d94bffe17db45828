"""Writes a batch's outputs and its ledger records in one Kafka transaction."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from allocator.outputs import order_of, placement_of
from allocator.recorder import Batch
from schemas.codec import codec
from schemas.hosts import MachineStatus, StopOrder
from schemas.keys import key_of
from schemas.ledger import LedgerRecord, Position, Remnant, VmChange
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
        produce, topics, encode = self._publish, self._topics, codec(Decision).encode_all
        answers = dict(zip(batch.decisions, encode([*batch.decisions.values()]), strict=True))
        topic = topics["decisions"]
        for key, answer in answers.items():
            produce(topic, answer, key)
        self._write_events(batch, now)
        for repeat, answer in zip(batch.repeats, encode(batch.repeats), strict=True):
            produce(topics["repeats"], answer, key_of(repeat.tenant, repeat.request_id))
        for letter in letters:
            produce(topics["dead-letters"], codec(DeadLetter).encode(letter))
        return answers

    def _write_events(self, batch: Batch, now: float) -> None:
        produce, topics, zone = self._publish, self._topics, self._zone
        changes: list[tuple[int, VmChange]] = []
        for sequence, event in enumerate(batch.events, batch.sequence):
            if type(event) is VmChange:
                changes.append((sequence, event))
            elif type(event) is MachineStatus:
                produce(topics["machines"], codec(MachineStatus).encode(event), event.machine_id)
            elif type(event) is Booking:
                publish_booking(produce, topics["reservations"], event)
            elif type(event) is Remnant and event.kind == "stopping":
                order = order_of(event, sequence, now, zone)
                produce(topics["stops"], codec(StopOrder).encode(order), order.machine_id)
        self._write_placements(changes, now)

    def _write_placements(self, changes: list[tuple[int, VmChange]], now: float) -> None:
        produce, topic, time_text = self._publish, self._topics["placements"], repr(now)
        running = [placement_of(c, at, now, self._zone) for at, c in changes if c.machine_id]
        values = iter(codec(Placement).encode_all(running))
        for sequence, change in changes:
            key = key_of(change.tenant, change.vm.vm_id)
            if change.machine_id:
                produce(topic, next(values), key)
            else:
                headers: list[tuple[str, Any]] = [
                    ("cause", change.cause),
                    ("previous_machine_id", change.previous_machine_id),
                    ("generation", str(change.generation)),
                    ("request_id", change.request_id),
                    ("sequence", str(sequence)),
                    ("time", time_text),
                ]
                if change.reason:
                    headers.append(("reason", change.reason))
                produce(topic, None, key, headers=headers)

    def write_ledger(self, batch: Batch, now: float, positions: tuple[Position, ...]) -> None:
        events = batch.events

        def record(first: int, end: int) -> LedgerRecord:
            last = end == len(events)
            run = tuple(events[first:end])
            return LedgerRecord(
                batch.sequence + first, now, run, positions if last else (), last, FORMAT
            )

        for first in range(0, max(len(events), 1), _EVENTS_IN_A_RECORD):
            run = events[first : first + _EVENTS_IN_A_RECORD]
            for value in codec(LedgerRecord).encode_split(run, record, first):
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
