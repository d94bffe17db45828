"""A zone's status for those who ask again and again, and must get an answer without Kafka too."""

import threading
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple, get_args

from confluent_kafka import KafkaException
from prometheus_client.core import GaugeMetricFamily, Metric

from streams.client.backlog import Backlog, Pending, Place
from streams.client.status import STALL_SECONDS, Cause, examine
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError

SCRAPE_SECONDS = 4.0


class Reading(NamedTuple):
    seconds: float
    """The age of the oldest input with no answer. Without Kafka, the most that it may be."""
    causes: list[Cause]
    problems: list[str]
    pending: Mapping[Place, Pending]


class StallWatch:
    """It looks only when asked, on a thread of its own."""

    def __init__(self, connection: Connection, zone: str) -> None:
        self._connection, self._zone = connection, zone
        self._backlog = Backlog(connection, zone)
        self._last: Reading | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._looked_at = -float("inf")
        self._unheard_since: float | None = None
        self._error = ""

    def refresh(self, if_older_than: float = 0) -> None:
        with self._lock:
            is_due = time.monotonic() - self._looked_at >= if_older_than
            if is_due and not (self._thread and self._thread.is_alive()):
                self._unheard_since = self._unheard_since or time.monotonic()
                self._thread = threading.Thread(target=self._look, daemon=True)
                self._thread.start()

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self._looked_at > STALL_SECONDS

    def wait(self, deadline: float) -> None:
        if thread := self._thread:
            thread.join(max(deadline - time.monotonic(), 0))

    def reading(self) -> Reading | None:
        """None until the first look has ended, or has taken too long."""
        last, since, error = self._last, self._unheard_since, self._error
        unheard = time.monotonic() - since if since else 0.0
        if error or unheard > 1.5 * STALL_SECONDS:
            problem = f"Kafka does not answer, or refuses: {error or 'no word from it'}"
            return Reading(unheard + (last.seconds if last else 0), ["no_broker"], [problem], {})
        return last

    def _look(self) -> None:
        try:
            status, pending = examine(self._connection, self._zone, self._backlog)
        except (StreamError, KafkaException) as error:
            self._error = self._connection.redact(str(error))
        else:
            self._last = Reading(status.unanswered_seconds, status.causes, status.problems, pending)
            self._unheard_since, self._error = None, ""
        self._looked_at = time.monotonic()


def stall_metrics(watches: Mapping[str, StallWatch], role: str) -> Iterator[Metric]:
    """It waits a few seconds at most for new readings, for all zones together."""

    def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"berth_{name}", meaning, labels=["zone", "role", *labels])

    age = gauge("unanswered_seconds", "The age of the oldest input with no answer.")
    causes = gauge("stall_cause", "1 while this keeps the zone from answering.", "cause")
    lag = gauge("lag", "Input records that the ledger has yet to deal with.", "topic", "partition")
    deadline = time.monotonic() + SCRAPE_SECONDS
    for watch in watches.values():
        watch.refresh()
    for zone, watch in watches.items():
        watch.wait(deadline)
        if reading := watch.reading():
            age.add_metric([zone, role], reading.seconds)
            for cause in get_args(Cause):
                causes.add_metric([zone, role, cause], float(cause in reading.causes))
            for (topic, partition), pending in reading.pending.items():
                lag.add_metric([zone, role, topic, str(partition)], pending.offsets)
    yield from (age, causes, lag)
