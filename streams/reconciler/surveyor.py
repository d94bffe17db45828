"""Counts the failures that the zone survives, in a small share of the leader's time."""

import time
from collections.abc import Iterator

from allocator.reconcile import Allocator
from schemas.reservations import Resilience
from streams.reconciler.time_share import TimeShare

_SHARE, _BURST_SECONDS, _SLICE_SECONDS = 0.02, 0.25, 0.03


class Surveyor:
    def __init__(self) -> None:
        self.result: tuple[Resilience, ...] = ()
        self.is_behind = True
        self._steps: Iterator[None] | None = None
        self._sequence, self._share = -1, TimeShare(_SHARE, _BURST_SECONDS)

    def work(self, allocator: Allocator) -> None:
        began, sequence = time.monotonic(), allocator.zone.sequence
        if self._share.ready_at < began:
            if self._steps is None and self._sequence != sequence:
                self._steps, self._survey = allocator.survey.steps(), allocator.survey
                self._sequence = sequence
            before = time.thread_time()
            self._go_on(until=began + _SLICE_SECONDS)
            self._share.spend(time.thread_time() - before)
        self.is_behind = self._steps is not None or self._sequence != sequence

    def _go_on(self, until: float) -> None:
        if self._steps is None:
            return
        for _ in self._steps:
            if time.monotonic() > until:
                return
        self._steps, self.result = None, self._survey.result
