"""One zone's agent or reconciler, on a thread of its own, started again after any passing fault."""

import gc
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from pathlib import Path
from typing import ClassVar

from confluent_kafka import KafkaException

from state.folder import FolderInUse
from state.layout import NewerFormat
from state.store import StoreDamaged
from streams.kafka.connection import Connection
from streams.kafka.encoding import register
from streams.kafka.errors import FatalError, StreamError
from streams.kafka.topic_checks import refuse_unsafe_topics
from streams.kafka.topics import DEFAULT_PARTITIONS, TOPICS, create_zone
from streams.ledger.commits import LedgerBroken
from streams.ledger.replica import Replica
from streams.runtime.timings import Histogram

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.5
_FORESEEN = (StreamError, StoreDamaged, KafkaException)


class Worker(ABC):
    role: ClassVar[str]
    keeps_answers: ClassVar[bool]
    publishes: ClassVar[tuple[str, ...]] = ()
    """Public topics, whose schemas are registered first: a takeover then needs no registry."""

    def __init__(
        self, connection: Connection, zone: str, state: Path, partitions: int = DEFAULT_PARTITIONS
    ) -> None:
        self.connection, self.zone, self._partitions = connection, zone, partitions
        self._folder = state / connection.prefix / zone / self.role
        self.stopping = threading.Event()
        self.ready = threading.Event()
        """Set while it has caught up with the ledger, and works or stands by."""
        self.obstacle = ""
        """Why the process is not fit for its work, for as long as it is not."""
        self.counts: Counter[str] = Counter()
        self.failure: Exception | None = None
        self.seconds = Histogram()
        self.replica: Replica | None = None
        """Set while it is loaded."""
        self.stepped_at = time.monotonic()
        self._rebuilt_for, self._has_topics = "", False

    def run(self) -> None:
        while not self.stopping.is_set():
            try:
                self._prepare_topics()
                register(self.connection, self.zone, self.publishes)
                gc.collect()  # or the zone of the last attempt would lie beside the next
                self._run_once(
                    Replica(self.connection, self.zone, self._folder, self.keeps_answers)
                )
            except (FatalError, NewerFormat, FolderInUse, PermissionError) as error:
                self.failure = error
                return
            except Exception as error:
                self.counts["restarts"] += 1
                trace = None if isinstance(error, _FORESEEN) else error
                log.warning(
                    "zone %s: %s starts over: %s", self.zone, self.role, error, exc_info=trace
                )
                self.stopping.wait(_PAUSE_SECONDS)

    def goes_on(self) -> bool:
        """Call it at each step of the work. A worker that stops calling is reported as stuck."""
        self.stepped_at = time.monotonic()
        return not self.stopping.is_set()

    def report_obstacle(self, obstacle: str) -> None:
        if obstacle and not self.obstacle:
            log.error("zone %s: %s", self.zone, obstacle)
        elif self.obstacle and not obstacle:
            log.info("zone %s: the %s is fit again", self.zone, self.role)
        self.obstacle = obstacle

    @abstractmethod
    def work(self, replica: Replica) -> None:
        """Returns when `stopping` is set. After an error, all in memory is dropped and reloaded."""

    def _prepare_topics(self) -> None:
        """Only once: a ledger that is deleted later must not be replaced by an empty one."""
        if not self._has_topics:
            create_zone(self.connection, self.zone, self._partitions)
            refuse_unsafe_topics(self.connection, self.zone, TOPICS)
            self._has_topics = True

    def _run_once(self, replica: Replica) -> None:
        try:
            replica.load()
            self.replica = replica
            for _ in replica.catch_up():
                if not self.goes_on():
                    return
            self.stepped_at = time.monotonic()
            self.work(replica)
        except StoreDamaged:
            replica.store.discard()
            raise
        except LedgerBroken as error:
            if self._rebuilt_for == str(error):
                raise FatalError(
                    f"the ledger is damaged, or from a newer release: {error}"
                ) from None
            self._rebuilt_for = str(error)  # the fault may be the folder's
            replica.store.discard()
            raise
        finally:
            self.ready.clear()
            self.replica = None
            replica.close()
