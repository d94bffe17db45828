"""A gateway's copies of a zone. One thread keeps each up, and any thread may ask it."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Generic, TypeVar

from allocator.model.zone import Zone
from streams.kafka.connection import Connection
from streams.kafka.errors import BrokerDown, StreamError
from streams.kafka.reading import TopicReader
from streams.ledger.replica import Replica
from streams.views.usage import UsageIndex
from streams.views.vms import VmIndex

Index = TypeVar("Index", VmIndex, UsageIndex)

CATCH_UP_SECONDS = 20
_IDLE_SECONDS = 0.2
_BACKGROUND_SHARE = 0.05


class Behind(StreamError):
    """The gateway has not caught up with the zone, so its answer might be out of date."""


class Follower:
    def __init__(self, connection: Connection, replica: Replica) -> None:
        self._replica, self.zone = replica, replica.zone
        self.sequence = self.zone.sequence
        """How many events it holds, as of the end of a commit."""
        # A consumer's other calls wait behind its fetch, so another one looks for the end.
        self._new_scout = partial(TopicReader, connection, replica.name, "ledger")
        self._scout = self._new_scout()
        self._changed, self._scouting = threading.Condition(), threading.Lock()
        self._end, self._scouted_at, self._is_closed = 0, 0.0, False
        self._awaited: list[tuple[int, Future[None]]] = []
        self._awaiting = threading.Lock()

    def step(self, timeout: float) -> None:
        commits = self._replica.poll(timeout)  # it waits here, and applies them when iterated
        with self._changed:
            for _ in commits:
                pass
            self.sequence = self.zone.sequence
            self._changed.notify_all()
        with self._awaiting:
            awaited, self._awaited = self._awaited, []
            for sequence, future in awaited:
                if sequence > self.sequence and not future.cancelled():
                    self._awaited.append((sequence, future))
                elif future.set_running_or_notify_cancel():
                    future.set_result(None)

    def when_it_holds(self, sequence: int) -> Future[None]:
        """That many events. It never blocks."""
        future: Future[None] = Future()
        with self._awaiting:
            if self.sequence >= sequence:
                future.set_result(None)
            else:
                self._awaited.append((sequence, future))
        return future

    def catch_up(self) -> None:
        """Returns once it holds all that was committed before the call."""
        asked_at = time.monotonic()
        with self._scouting:
            if self._scouted_at < asked_at and not self._is_closed:  # else one look serves many
                if time.monotonic() - asked_at > CATCH_UP_SECONDS:
                    raise Behind("Kafka is slow to answer the gateway")
                began = time.monotonic()
                self._end, self._scouted_at = self._ledgers_end(), began
            end = self._end
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or self._has(end), CATCH_UP_SECONDS)
            if self._is_closed or not self._has(end):
                raise Behind("the gateway is behind the zone")

    @contextmanager
    def still(self) -> Iterator[Zone]:
        """The zone, which does not change meanwhile."""
        with self._changed:
            yield self.zone

    def close(self) -> None:
        with self._scouting, self._changed:
            self._is_closed = True
            self._scout.close()
            self._changed.notify_all()

    def _ledgers_end(self) -> int:
        try:
            return self._scout.bounds()[1]
        except BrokerDown:  # it may never connect again: see `lifeline`
            old, self._scout = self._scout, self._new_scout()
            old.close()
            raise

    def _has(self, end: int) -> bool:
        # A commit's marker follows its last record, and the reader learns of it only later.
        return max(self._replica.ledger_offset + 2, self._replica.read_up_to) >= end


class Kept(Generic[Index]):
    """An index that catches up when it is asked. Unasked, it takes little time from requests."""

    def __init__(self, index: Index, follower: Follower) -> None:
        self._index: Index = index
        self._follower, self._lock, self._is_closed = follower, threading.Lock(), False
        self._is_stuck = False

    def keep_up(self, stopping: threading.Event) -> None:
        """It also returns if the index can follow no more, and must be opened anew."""
        pause = 0.0
        while not (self._is_stuck or stopping.wait(pause)):
            began, pause = time.thread_time(), _IDLE_SECONDS
            with self._lock, suppress(StreamError):  # whoever asks next is told
                if self._index.sequence < self._follower.sequence and self._index.poll(0.01):
                    pause = (time.thread_time() - began) / _BACKGROUND_SHARE

    @contextmanager
    def fresh(self) -> Iterator[Index]:
        self._follower.catch_up()
        sequence, deadline = self._follower.sequence, time.monotonic() + CATCH_UP_SECONDS
        with self._lock:
            before, began = self._index.sequence, time.monotonic()
            while self._is_closed or self._index.sequence < sequence:
                if self._is_closed or time.monotonic() > deadline:
                    has_tried = time.monotonic() - began > CATCH_UP_SECONDS / 2
                    self._is_stuck |= has_tried and 0 < before == self._index.sequence
                    raise Behind("the gateway's index is behind the zone")
                self._index.poll(0.05)
            yield self._index

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._index.close()
