"""Holds some side work to a share of the leader's time."""

import time


class TimeShare:
    def __init__(self, share: float, burst_seconds: float) -> None:
        self._share, self._credit = share, burst_seconds / share
        self._paid_off_at = 0.0

    @property
    def ready_at(self) -> float:
        """When more may be spent, as a time of `time.monotonic`."""
        return self._paid_off_at - self._credit

    def spend(self, seconds: float) -> None:
        self._paid_off_at = max(self._paid_off_at, time.monotonic()) + seconds / self._share
