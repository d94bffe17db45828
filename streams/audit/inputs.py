"""Each record of the input topics has an answer or a dead letter, and no verdict is made up."""

from collections.abc import Iterable
from typing import Any

from schemas.codec import codec
from schemas.inputs import OPERATOR, ConfigChange, InventoryChange, Request, Unreadable
from schemas.intake import Intake
from schemas.outputs import DeadLetter
from streams.audit.commits import Commit
from streams.audit.findings import Violation, fail
from streams.audit.ledger import LedgerAudit
from streams.reading import Message

INPUT_TOPICS: dict[str, Any] = {
    "requests": Request,
    "inventory": InventoryChange,
    "config": ConfigChange,
}

Origin = tuple[str, int, int]
"""A topic less its prefix, a partition and an offset."""


class Inputs:
    def __init__(self, ledger: LedgerAudit) -> None:
        self._ledger = ledger
        self._encoders = {kind: codec(kind).encode for kind in INPUT_TOPICS.values()}
        self._waited_before = set(ledger.answers.waiting)
        self._began_after = dict(ledger.positions)
        self.unmatched: dict[int, int] = {}
        """The hash of each input of the ledger that no topic has shown yet, with its event."""
        self._unreadable: set[Origin] = set()
        self._letters: dict[Origin, Message] = {}
        self.handled = self.pending = 0

    def note(self, commit: Commit) -> None:
        encoders, unmatched, waited = self._encoders, self.unmatched, self._waited_before
        for entry in commit.entries:
            verdict = entry.verdict
            if (given := verdict.input) is None or type(given) not in encoders:
                continue
            if not waited or (verdict.tenant, verdict.request_id) not in waited:
                unmatched[hash(encoders[type(given)](given))] = entry.sequence

    def first_offset(self, topic: str, partition: int) -> int:
        return self._began_after.get((topic, partition), -1) + 1

    def read(self, topic: str, messages: Iterable[Message], settled: bool) -> None:
        intake, match = Intake(INPUT_TOPICS[topic]), self.unmatched.pop
        reached = {p: at for (source, p), at in self._ledger.positions.items() if source == topic}
        for message in messages:
            if message.offset() > reached.get(message.partition(), -1):
                self.pending += 1
                if settled:
                    fail("one_answer", topic, message, "the zone has not handled this record")
                continue
            self.handled += 1
            # Most records are in the ledger byte for byte, and need no decoding.
            if match(hash(message.value()), None) is None:
                self._read_closely(topic, message, intake)

    def read_dead_letters(self, messages: Iterable[Message]) -> None:
        for message in messages:
            try:
                letter = codec(DeadLetter).decode(message.value() or b"")
            except ValueError as error:
                fail("unreadable", "dead-letters", message, str(error))
            origin = letter.topic.rpartition(".")[2], letter.partition, letter.offset
            if origin in self._letters:
                fail("one_answer", "dead-letters", message, f"{_told(origin)} has two dead letters")
            self._letters[origin] = message
            reached = self._ledger.positions.get(origin[:2], -1)
            was_read = origin[0] in INPUT_TOPICS and self.first_offset(*origin[:2]) <= origin[2]
            if was_read and origin[2] <= reached and origin not in self._unreadable:
                fail("one_answer", "dead-letters", message, f"{_told(origin)} is readable")

    def first_without_letter(self) -> Violation | None:
        origin = min(self._unreadable - self._letters.keys(), default=None)
        return origin and Violation("one_answer", *origin, "it is unreadable, with no dead letter")

    @property
    def dead_letters(self) -> int:
        return len(self._unreadable)

    def _read_closely(self, topic: str, message: Message, intake: Intake[Any]) -> None:
        partition, offset = message.partition(), message.offset()
        default_id = "" if topic == "requests" else f"{topic}@{partition}:{offset}"
        record = intake.read(message.value(), default_id)
        if isinstance(record, Unreadable):
            self._unreadable.add((topic, partition, offset))
            return
        if encode := self._encoders.get(type(record)):
            self.unmatched.pop(hash(encode(record)), None)
        key, answers = (
            (getattr(record, "tenant", OPERATOR), record.request_id),
            self._ledger.answers,
        )
        if key not in answers.answered and key not in answers.waiting:
            fault = f"the zone passed request {key[1]!r} of tenant {key[0]!r} without an answer"
            fail("one_answer", topic, message, fault)


def _told(origin: Origin) -> str:
    return f"offset {origin[2]} of {origin[0]} partition {origin[1]}"
