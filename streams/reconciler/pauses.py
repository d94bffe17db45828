"""Lets other threads see the leader's zone while it stands still, for a small share of its time."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from allocator.model.zone import Zone
from streams.reconciler.time_share import TimeShare

SHARE = 0.05
BURST_SECONDS = 0.5


class Pauses:
    """The leader has the zone at all times, but for `offered`."""

    def __init__(self, zone: Zone) -> None:
        self._zone, self._sequence = zone, zone.sequence
        self._still = threading.Lock()
        self._still.acquire()
        # Whoever holds the turnstile has the zone next, so neither side can starve the other.
        self._turnstile, self._visitors = threading.Lock(), threading.Lock()
        self._share = TimeShare(SHARE, BURST_SECONDS)

    @contextmanager
    def offered(self) -> Iterator[None]:
        """For the leader, around a wait in which it leaves the zone alone."""
        self._still.release()
        try:
            yield
        finally:
            with self._turnstile:
                self._still.acquire()

    @contextmanager
    def taken(self, deadline: float) -> Iterator[Zone]:
        """Raises TimeoutError at the deadline, which is a time of `time.monotonic`."""
        with self._visitors:
            ready_at = max(self._share.ready_at, time.monotonic())
            if ready_at > deadline:
                raise TimeoutError("it has many other questions")
            time.sleep(max(ready_at - time.monotonic(), 0))
            with self._turnstile:
                if not self._still.acquire(timeout=deadline - ready_at):
                    raise TimeoutError("it is busy")
            began = time.thread_time()  # a busy host would have held the leader up anyway
            try:
                yield self._zone
            finally:
                if self._sequence != self._zone.sequence:  # else the zone has had nothing to do
                    self._sequence = self._zone.sequence
                    self._share.spend(time.thread_time() - began)
                self._still.release()
