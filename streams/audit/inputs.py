"""Each record of the input topics has an answer or a dead letter, and no verdict is made up."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from schemas.deferrals import Deferrals
from schemas.inputs import (
    OPERATOR,
    ConfigChange,
    Input,
    InventoryChange,
    Request,
    Unreadable,
)
from schemas.outputs import DeadLetter
from streams.audit import digests
from streams.audit.expected import Expected
from streams.audit.findings import Broken, Violation, fail
from streams.audit.gathering import INPUT_TOPICS, Gathered, Place
from streams.audit.ledger import LedgerAudit
from streams.audit.terms import as_read_from_format_1
from streams.kafka.connection import Connection
from streams.kafka.encoding import decoder
from streams.kafka.reading import Message, TopicReader
from streams.ledger.input_reader import InputReader

Origin = tuple[str, int, int]
"""A topic less its prefix, a partition and an offset."""

_RECORDS: dict[str, Any] = {
    "requests": Request,
    "inventory": InventoryChange,
    "config": ConfigChange,
}
_WORTH_A_SEEK = 20_000


class Inputs:
    def __init__(self, connection: Connection, zone: str, ledger: LedgerAudit) -> None:
        self._connection, self._zone, self._ledger = connection, zone, ledger
        self._began_after: Mapping[Place, int] = dict(ledger.positions)
        self._deferred_before = Deferrals(ledger.deferrals.positions(ledger.positions))
        self.unreadable: set[Origin] = set()
        self._letters: set[Origin] = set()
        self.handled = self.pending = 0

    def compare(
        self, gathered: Gathered, expected: Expected, settled: bool, repeated: Mapping[Place, int]
    ) -> None:
        """Most inputs are in the ledger byte for byte. Only the others are read again, closely.

        `repeated` says up to which inputs all that went to `repeats` has been gathered.
        """
        in_ledger = np.array(expected.inputs)
        known, sent = np.sort(in_ledger), [np.zeros(1, np.int64)]
        for place, records in gathered.records.items():
            if place[0] not in INPUT_TOPICS:
                continue
            offsets = np.array(records.offsets)
            is_pending = _is_pending(offsets, place, self._ledger.positions, self._ledger.deferrals)
            is_due = _is_pending(offsets, place, self._began_after, self._deferred_before)
            is_handled = is_due & ~is_pending
            self.handled += int(is_handled.sum())
            self.pending += int(is_pending.sum())
            sent.append(np.array(records.digests)[is_handled])
            # An empty record has the digest 0, as does a verdict with no input.
            others = offsets[is_handled][~_among(sent[-1], known) | (sent[-1] == 0)].tolist()
            as_stored, old = [], self._ledger.positions_in_format_1.get(place, -1)
            for message, record in self._read_closely(place, others):
                stored = record if message.offset() > old else _in_format_1(record)
                as_stored.append(digests.of_input(stored))
                if (
                    old < message.offset() <= repeated.get(place, -1)
                    and gathered.repeats.misanswers(record, expected.waited)
                    and not _among(np.array(as_stored[-1:], np.int64), known)[0]
                ):
                    fault = "has other content than the first of that id, but is not refused"
                    fail("repeats", place[0], message, f"request {record.request_id!r} {fault}")
            sent.append(np.array(as_stored, np.int64))
            if settled and is_pending.any():
                fault = "the zone has not handled this record"
                raise Broken(Violation("one_answer", *place, int(offsets[is_pending][0]), fault))
        made_up = ~_among(in_ledger, np.sort(np.concatenate(sent)))
        if made_up.any():
            sequence = expected.first_sequence + int(made_up.argmax())
            fault = "its input is in none of the input topics"
            raise Broken(expected.at_event("as_sent", sequence, fault))

    def read_dead_letters(self, messages: Iterable[Message]) -> None:
        decode = decoder(self._connection, DeadLetter)
        for message in messages:
            try:
                letter = decode(message.value() or b"")
            except ValueError as error:
                fail("unreadable", "dead-letters", message, str(error))
            topic = letter.topic.rpartition(".")[2]
            place, origin = (topic, letter.partition), (topic, letter.partition, letter.offset)
            told = f"offset {letter.offset} of {topic} partition {letter.partition}"
            if origin in self._letters:
                fail("one_answer", "dead-letters", message, f"{told} has two dead letters")
            self._letters.add(origin)
            first, last = self._began_after.get(place, -1), self._ledger.positions.get(place, -1)
            if (
                topic in INPUT_TOPICS
                and first < letter.offset <= last
                and origin not in self.unreadable
                and not self._ledger.deferrals.holds(*origin)
            ):
                fail("one_answer", "dead-letters", message, f"{told} is readable")

    def first_without_letter(self) -> Violation | None:
        origin = min(self.unreadable - self._letters, default=None)
        return origin and Violation("one_answer", *origin, "it is unreadable, with no dead letter")

    def _read_closely(self, place: Place, offsets: list[int]) -> Iterator[tuple[Message, Input]]:
        """Yields those that are valid."""
        (topic, partition), answers = place, self._ledger.answers
        faulted = {(fault.tenant, fault.request_id) for fault in answers.faults.values()}
        intake = InputReader(self._connection, self._zone, _RECORDS[topic])
        for message in self._fetch(place, offsets):
            default_id = "" if topic == "requests" else f"{topic}@{partition}:{message.offset()}"
            record = intake.read(message, default_id)
            if isinstance(record, Unreadable):
                self.unreadable.add((*place, message.offset()))
                continue
            key = getattr(record, "tenant", OPERATOR), record.request_id
            if key not in answers.answered and key not in answers.waiting and key not in faulted:
                fault = f"the zone passed request {key[1]!r} of tenant {key[0]!r} without an answer"
                fail("one_answer", topic, message, fault)
            if isinstance(record, Input):
                yield message, record

    def _fetch(self, place: Place, offsets: list[int]) -> Iterator[Message]:
        if not offsets:
            return
        with TopicReader(self._connection, self._zone, place[0]) as reader:
            at = -_WORTH_A_SEEK
            for offset in offsets:
                if offset - at >= _WORTH_A_SEEK:
                    messages = reader.start_at({place[1]: offset}).to_end()
                yield next(message for message in messages if message.offset() >= offset)
                at = offset


def _in_format_1(record: Input) -> Input:
    """An input in JSON keeps words that the ledger of that time cannot show."""
    if isinstance(record, Request):
        return replace(record, vms=tuple(map(as_read_from_format_1, record.vms)))
    if isinstance(record, InventoryChange):
        adoptees = (replace(one, vm=as_read_from_format_1(one.vm)) for one in record.adoptees)
        return replace(record, adoptees=tuple(adoptees))
    return record


def _is_pending(
    offsets: Any, place: Place, positions: Mapping[Place, int], deferrals: Deferrals
) -> Any:
    return (offsets > positions.get(place, -1)) | np.isin(offsets, deferrals.offsets_in(*place))


def _among(values: Any, ordered: Any) -> Any:
    if not len(ordered):
        return np.zeros(len(values), bool)
    # Looking them up in order spares the cache, and most often all are there.
    rising = np.sort(values)
    absent = rising[ordered[np.searchsorted(ordered, rising).clip(max=len(ordered) - 1)] != rising]
    return np.isin(values, absent, invert=True)
