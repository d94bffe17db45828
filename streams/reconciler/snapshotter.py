"""When the leader takes snapshots."""

import logging
from collections.abc import Generator
from itertools import chain

from schemas.snapshots import Manifest
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.ledger.replica import Replica
from streams.ledger.snapshots import manifests, write_snapshot

log = logging.getLogger(__name__)

LEAST_EVENTS_BETWEEN = 200_000


class Snapshotter:
    """Takes one when the ledger has grown by twice the size of the last.

    So a rebuild replays no more than that, and snapshots cost a fixed share of the work.
    """

    def __init__(self, connection: Connection, replica: Replica) -> None:
        self._connection, self._replica = connection, replica
        self._writing: Generator[None, None, Manifest] | None = None
        self._due = LEAST_EVENTS_BETWEEN
        for manifest in manifests(connection, replica.name)[-1:]:
            self._schedule_after(manifest)

    @property
    def is_writing(self) -> bool:
        return self._writing is not None

    def step(self) -> None:
        """Call it between commits."""
        replica = self._replica
        if self._writing is None:
            # Answers are saved ahead of the zone, and a snapshot must have both at one point.
            if (
                replica.saved.sequence < self._due
                or replica.saved.ledger_offset < replica.ledger_offset
            ):
                return
            entries = replica.store.entries()
            frozen = chain([next(entries)], entries)
            self._writing = write_snapshot(self._connection, replica.name, replica.saved, frozen)
        try:
            next(self._writing)
        except StopIteration as done:
            self._writing = None
            self._schedule_after(done.value)
        except StreamError as error:
            log.warning("%s", error)
            self._writing, self._due = None, replica.saved.sequence + LEAST_EVENTS_BETWEEN

    def close(self) -> None:
        self._writing = None

    def _schedule_after(self, manifest: Manifest) -> None:
        self._due = manifest.checkpoint.sequence + max(2 * manifest.entries, LEAST_EVENTS_BETWEEN)
