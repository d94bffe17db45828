"""Lets other threads see the leader's zone while it stands still, for a small share of its time."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from allocator.model.zone import Zone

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
        self._paid_off_at = 0.0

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
            ready_at = max(self._paid_off_at - BURST_SECONDS / SHARE, time.monotonic())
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
                    self._sequence, spent = self._zone.sequence, time.thread_time() - began
                    self._paid_off_at = max(self._paid_off_at, time.monotonic()) + spent / SHARE
                self._still.release()
