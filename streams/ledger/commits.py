"""Reads the ledger a whole commit at a time. It needs nothing of the allocator."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from schemas.binary import DecodeError
from schemas.codec import codec
from schemas.ledger import LedgerRecord
from schemas.snapshots import Checkpoint
from streams.kafka.errors import StreamError
from streams.kafka.reading import Message, TopicReader

# Ledger records are large, so few are taken at a time.
RECORDS_AT_A_TIME = 16


class LedgerBroken(StreamError):
    """A record cannot be read, or does not follow from the state that it was applied to."""


class Commit(NamedTuple):
    records: list[LedgerRecord]
    offset: int
    """That of the last record."""


class CommitReader:
    def __init__(
        self,
        reader: TopicReader,
        after: Checkpoint,
        decode: Callable[[bytes], LedgerRecord] | None = None,
    ) -> None:
        self._decode = decode or codec(LedgerRecord).decode
        self._reader = reader.start_at({0: after.ledger_offset + 1})
        self._sequence = after.sequence
        self._records: list[LedgerRecord] = []

    def poll(self, timeout: float) -> Iterator[Commit]:
        return self._commits(self._reader.poll(timeout, RECORDS_AT_A_TIME))

    def to_end(self) -> Iterator[Commit]:
        return self._commits(self._reader.to_end(RECORDS_AT_A_TIME))

    def _commits(self, messages: Iterable[Message]) -> Iterator[Commit]:
        for message in messages:
            where = f"{self._reader.topic}, offset {message.offset()}"
            try:
                record = self._decode(message.value() or b"")
            except DecodeError as error:
                raise LedgerBroken(f"{where}: {error}") from None
            if record.sequence != self._sequence:
                raise LedgerBroken(f"{where}: has event {record.sequence}, not {self._sequence}")
            self._sequence += record.event_count
            self._records.append(record)
            if record.ends_commit:
                records, self._records = self._records, []
                yield Commit(records, message.offset())
