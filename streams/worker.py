"""One zone's agent or reconciler, on a thread of its own, started again after any passing fault."""

import logging
import threading
from abc import ABC, abstractmethod
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import ClassVar

from state.folder import FolderInUse
from state.layout import NewerFormat
from state.store import StoreDamaged
from streams.connection import Connection, StreamError
from streams.ledger import LedgerBroken
from streams.replica import Replica
from streams.topics import DEFAULT_PARTITIONS, create_zone

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.5


class Unfit(StreamError):
    """Trying again cannot help: the operator must act."""


class Worker(ABC):
    role: ClassVar[str]
    keeps_answers: ClassVar[bool]

    def __init__(
        self, connection: Connection, zone: str, state: Path, partitions: int = DEFAULT_PARTITIONS
    ) -> None:
        self.connection, self.zone, self._partitions = connection, zone, partitions
        self._folder = state / connection.prefix / zone / self.role
        self.stopping = threading.Event()
        self.ready = threading.Event()
        """Set while it has caught up with the ledger, and works or stands by."""
        self.counts: Counter[str] = Counter()
        self.failure: Exception | None = None
        self._rebuilt_for = ""

    def run(self) -> None:
        while not self.stopping.is_set():
            try:
                create_zone(self.connection, self.zone, self._partitions)
                replica = Replica(self.connection, self.zone, self._folder, self.keeps_answers)
                with closing(replica):
                    self._run_once(replica)
            except (Unfit, NewerFormat, FolderInUse, PermissionError) as error:
                self.failure = error
                return
            except Exception as error:
                self.counts["restarts"] += 1
                trace = None if isinstance(error, StreamError | StoreDamaged) else error
                log.warning(
                    "zone %s: %s starts over: %s", self.zone, self.role, error, exc_info=trace
                )
                self.stopping.wait(_PAUSE_SECONDS)
            finally:
                self.ready.clear()

    @abstractmethod
    def work(self, replica: Replica) -> None:
        """Returns when `stopping` is set. After an error, all in memory is dropped and reloaded."""

    def _run_once(self, replica: Replica) -> None:
        try:
            replica.load()
            for _ in replica.catch_up():
                if self.stopping.is_set():
                    return
            self.work(replica)
        except StoreDamaged:
            replica.store.discard()
            raise
        except LedgerBroken as error:
            if self._rebuilt_for == str(error):
                raise Unfit(f"the ledger is damaged, or from a newer release: {error}") from None
            self._rebuilt_for = str(error)  # the fault may be the folder's
            replica.store.discard()
            raise
