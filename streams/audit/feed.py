"""Gives the ledger's records to the checks, many commits at a time.

They are skimmed first. That yields the digests which their events call for, and spares decoding the
verdicts of plain entries, which are most of a large ledger.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from schemas.binary import DecodeError, written
from schemas.codec import codec
from schemas.ledger import LedgerRecord
from streams.audit import digests
from streams.audit.commits import Commit
from streams.audit.expected import Expected
from streams.audit.findings import fail
from streams.audit.ledger import LedgerAudit
from streams.audit.plain import PLAIN_PATHS, PlainRun, plain_among
from streams.audit.skimming.outline import Columns, Outline
from streams.kafka.reading import Message

_ID = f"{digests.VERDICT}request_id"
_OWN_PATHS = ("sequence", "ends_commit", "events<", "events>", "events*<", "events*>")
_OUTLINE = Outline(
    LedgerRecord, (*digests.LEDGER_PATHS, *PLAIN_PATHS, *_OWN_PATHS, f"{_ID}#", f"{_ID}>"), "events"
)
_BYTES_AT_A_TIME = 200_000
"""Enough to pay for the calls of NumPy, and few enough to stay in the processor's cache."""


class Feed:
    def __init__(self, ledger: LedgerAudit, expected: Expected, whole_from: int) -> None:
        """The commits from the offset `whole_from` on come with all their entries."""
        self._ledger, self._expected, self._whole_from = ledger, expected, whole_from
        self._messages: list[Message] = []
        """Those that the checks have yet to get."""

    def commits(self, messages: Iterable[Message], end: int) -> Iterator[Commit]:
        """Each once it is checked. `end` is where the committed records ended before these came."""
        size, enough = 0, _BYTES_AT_A_TIME
        for message in messages:
            self._messages.append(message)
            if (size := size + len(message.value() or b"")) >= enough:
                yield from self._whole_commits()
                size = sum(len(left.value()) for left in self._messages)
                enough = max(_BYTES_AT_A_TIME, 2 * size)
        yield from self._whole_commits()
        if self._messages and self._messages[0].offset() < end:
            self._check_singly()
        self._ledger.check_end(end)

    def _whole_commits(self) -> Iterator[Commit]:
        """It leaves the records of a commit that has not ended."""
        values = [message.value() or b"" for message in self._messages]
        columns, is_readable = _OUTLINE.read(values), True
        if columns is None:
            values = codec(LedgerRecord).encode_all(list(_readable(values)))
            columns, is_readable = _OUTLINE.read(values), len(values) == len(self._messages)
        assert columns is not None
        if count := int(np.flatnonzero(columns["ends_commit"]).max(initial=-1)) + 1:
            columns.keep_first(count)
            messages, self._messages = self._messages[:count], self._messages[count:]
            yield from self._check(messages, columns)
        if not is_readable:
            self._check_singly()

    def _check_singly(self) -> None:
        """For records that cannot be right, so that the first fault among them is found."""
        for message in self._messages:
            self._give(message, _decoded(message, message.value() or b""))

    def _check(self, messages: list[Message], columns: Columns) -> Iterator[Commit]:
        counts = columns["events#"]
        firsts = counts.cumsum() - counts
        starts_commit = firsts[np.append(True, columns["ends_commit"][:-1] != 0)]
        starts_commit = starts_commit[starts_commit < columns.items]
        self._expected.extend(digests.called_for(columns, starts_commit), digests.answered(columns))
        plain = np.zeros(columns.items, bool)
        if self._ledger.has_short_way and columns.items > 1:
            sequences = np.arange(columns.items) + (columns["sequence"] - firsts).repeat(counts)
            plain[:-1] = plain_among(columns, sequences, starts_commit)
            plain[(firsts + counts - 1)[counts > 0]] = False  # its change is in the next record
            plain &= np.array([m.offset() < self._whole_from for m in messages]).repeat(counts)
        records = _Records(columns, plain)
        for number, message in enumerate(messages):
            for part in records.parts_of(number, message):
                if isinstance(part, PlainRun):
                    self._ledger.pass_over(part)
                elif commit := self._give(message, part):
                    self._expected.note(commit)
                    yield commit

    def _give(self, message: Message, record: LedgerRecord) -> Commit | None:
        return self._ledger.check(message.offset(), record, message.timestamp()[1] / 1000)


class _Records:
    """Skimmed records, to be decoded without the verdicts that are `plain`."""

    def __init__(self, columns: Columns, plain: NDArray[np.bool_]) -> None:
        data, self._plain = columns.data, plain
        self._data, self._starts, self._ends = data, columns["events*<"], columns["events*>"]
        places = data.starts, columns["events<"], columns["events>"], data.ends
        self._places = list(zip(*(column.tolist() for column in places), strict=False))
        self._firsts = [0, *columns["events#"].cumsum().tolist()]
        id_ends = columns[f"{_ID}>"][plain]
        ids = data.spans(id_ends - columns[f"{_ID}#"][plain], id_ends, b"\x80")  # they are ASCII
        self._request_ids, self._ids_taken = ids.decode("latin-1").split("\x80"), 0

    def parts_of(self, number: int, message: Message) -> Iterator[LedgerRecord | PlainRun]:
        """The first and the last are records, if only empty ones. Take the records in order."""
        first, end = self._firsts[number : number + 2]
        plain = self._plain[first:end]
        if not plain.any():
            start, *_, stop = self._places[number]
            yield _decoded(message, self._data.bytes[start:stop])
            return
        record = _decoded(message, self._with_only(number, first + np.flatnonzero(~plain)))
        in_runs = np.concatenate(([False], plain, [False]))
        in_runs[2:-1] |= plain[:-1]
        edges = [0, *np.flatnonzero(in_runs[1:] != in_runs[:-1]).tolist(), len(plain)]
        verdict_at = partial(self._event, number, first - record.sequence)
        events: tuple[Any, ...] = record.events
        at, time, version = 0, record.time, record.format
        for turn, (start, stop) in enumerate(pairwise(edges)):
            sequence, count = record.sequence + start, (stop - start) // (1 + turn % 2)
            own, at = events[at : at + count], at + count
            if turn % 2:
                ids = self._request_ids[self._ids_taken : self._ids_taken + count]
                self._ids_taken += count
                yield PlainRun(sequence, time, ids, own, verdict_at)
            elif turn < len(edges) - 2:
                yield LedgerRecord(sequence, time, own, (), False, version)
            else:
                yield LedgerRecord(
                    sequence, time, own, record.positions, record.ends_commit, version
                )

    def _event(self, number: int, shift: int, sequence: int) -> Any:
        return codec(LedgerRecord).decode(self._with_only(number, [sequence + shift])).events[0]

    def _with_only(self, number: int, rows: Any) -> bytes:
        """The record's Avro, with no other events."""
        data, (start, events_start, events_end, end) = self._data.bytes, self._places[number]
        events = written("long", len(rows)), self._data.spans(self._starts[rows], self._ends[rows])
        return b"".join((data[start:events_start], *events, b"\0", data[events_end:end]))


def _readable(values: list[bytes]) -> Iterator[LedgerRecord]:
    """Up to the first that is not."""
    try:
        yield from map(codec(LedgerRecord).decode, values)
    except DecodeError:
        return


def _decoded(message: Message, value: bytes) -> LedgerRecord:
    try:
        return codec(LedgerRecord).decode(value)
    except DecodeError as error:
        fail("unreadable", "ledger", message, str(error))
