"""Follows the ledger into the index, apart from the checks, so that either can be rebuilt alone."""

from collections.abc import Callable
from contextlib import suppress

from berth.dashboard.feed import POLL_SECONDS, Feed
from berth.dashboard.index import Index, Span
from schemas.binary import DecodeError
from schemas.codec import codec
from schemas.ledger import LedgerRecord, Position
from schemas.snapshots import Checkpoint
from state.layout import items_in
from streams.audit.commits import Commits
from streams.kafka.connection import Connection
from streams.kafka.reading import TopicReader
from streams.ledger.commits import RECORDS_AT_A_TIME
from streams.ledger.snapshots import read_snapshot, starting_points

OnCommit = Callable[[tuple[Position, ...], int], None]
"""Takes the input positions that a commit moved, and its Kafka timestamp in milliseconds."""

_POLLS_BETWEEN_TRIM_CHECKS = 10_000


class Indexer(Feed):
    def __init__(self, connection: Connection, zone: str, index: Index, on_commit: OnCommit):
        super().__init__(connection, zone)
        self._index, self._on_commit = index, on_commit

    def follow(self) -> None:
        with TopicReader(self.connection, self.zone, "ledger") as reader:
            end = self._span_to_extend().end
            reader.start_at({0: end.ledger_offset + 1})
            commits, self.trouble = Commits(end.sequence, end.time), ""
            for _ in range(_POLLS_BETWEEN_TRIM_CHECKS):
                for message in reader.poll(POLL_SECONDS, RECORDS_AT_A_TIME):
                    # The checks raise an alert for such a record, or for a time that is no date.
                    with suppress(DecodeError, ValueError, OverflowError):
                        record = codec(LedgerRecord).decode(message.value() or b"")
                        if commit := commits.add(message.offset(), record):
                            self._on_commit(commit.positions, message.timestamp()[1])
                            self._index.add(commit)
                if self.stopping.is_set():
                    return

    def _span_to_extend(self) -> Span:
        """The index starts over once over half of what it holds is trimmed from the ledger."""
        oldest = starting_points(self.connection, self.zone)[0]
        first, span = oldest.checkpoint if oldest else Checkpoint(), self._index.span
        if span is None or 2 * first.ledger_offset > (
            span.start.ledger_offset + span.end.ledger_offset
        ):
            entries = read_snapshot(self.connection, self.zone, oldest)
            self._index.start_over(first, items_in(entries))
        assert self._index.span is not None
        return self._index.span
