"""The room that copies of VMs still hold on one machine, though `placements` no longer names it.

They are the sources of moves, and VMs that have yet to stop. Only the ledger says when they end.
"""

from collections.abc import Iterable

from schemas.codec import codec
from schemas.ledger import Cleared, LedgerRecord, Remnant
from schemas.model import Resources
from state.layout import items_in
from streams.kafka.connection import Connection
from streams.kafka.reading import Message, TopicReader
from streams.ledger.commits import RECORDS_AT_A_TIME
from streams.ledger.snapshots import read_snapshot, starting_points


class Remnants:
    def __init__(self, connection: Connection, zone: str, machine_id: str) -> None:
        self._connection, self._zone, self._machine_id = connection, zone, machine_id
        self._name = machine_id.encode()  # a value without it is not worth decoding
        self._ledger: TopicReader | None = None
        self.sizes: dict[int, tuple[int, Resources]] = {}
        """By each remnant's generation: that of its copy, and its size."""

    def catch_up(self) -> None:
        """A zone that has only jobs has no ledger, until it gets one."""
        connection = self._connection
        if (
            not self._ledger
            and connection.topic(self._zone, "ledger") in connection.metadata().topics
        ):
            snapshot = starting_points(connection, self._zone)[-1]
            entries = read_snapshot(connection, self._zone, snapshot)
            self._apply(items_in(entry for entry in entries if self._name in entry[1]))
            start = snapshot.checkpoint.ledger_offset + 1 if snapshot else 0
            self._ledger = TopicReader(connection, self._zone, "ledger").start_at({0: start})
        if self._ledger:
            self._read(self._ledger.to_end(RECORDS_AT_A_TIME))

    def follow(self) -> None:
        if self._ledger:
            self._read(self._ledger.poll(0))

    def close(self) -> None:
        if self._ledger:
            self._ledger.close()

    def _read(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if self._name in (value := message.value() or b""):
                self._apply(codec(LedgerRecord).decode(value).events)

    def _apply(self, events: Iterable[object]) -> None:
        for event in events:
            if type(event) is Cleared and event.machine_id == self._machine_id:
                self.sizes.pop(event.generation, None)
            elif type(event) is Remnant and event.copy.machine_id == self._machine_id:
                # One that is `away` counts too: this worker runs, so that copy may as well.
                self.sizes[event.generation] = (
                    event.copy.generation,
                    event.copy.vm.size or Resources(),
                )
