"""Work that has broken the leader twice is left undone for a time, so that the rest goes on."""

import logging
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from allocator.duties import CHORES, Duty

log = logging.getLogger(__name__)

BATCHES: Duty = ("batches of several inputs",)
_FIRST_BAR_SECONDS, _LONGEST_BAR_SECONDS = 60.0, 3600.0
_CASES_TO_BAR_A_KIND = 3
_LONGEST_FAULT = 300


class _Record(NamedTuple):
    faults: int
    until: float
    cause: str


class Quarantine:
    """It outlives the reloads of a zone. A new process finds out for itself."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._records: dict[Duty, _Record] = {}

    def barred(self) -> dict[Duty, str]:
        now = self._clock()
        return {duty: record.cause for duty, record in self._records.items() if record.until > now}

    def obstacle(self) -> str:
        """Names work that nobody is told of otherwise. A barred input gets an answer."""
        for duty, cause in self.barred().items():
            if duty[:1] in (*CHORES, BATCHES):
                return f"the reconciler has suspended {': '.join(duty)}, after repeated {cause}"
        return ""

    def blame(self, duty: Duty, only_input: Duty, error: Exception) -> None:
        """With no duty to blame, batches shrink to one input until that shows which it is."""
        cause = (
            f"{type(error).__name__}: {error}"[:_LONGEST_FAULT].encode(errors="replace").decode()
        )
        barred, forgotten = self.barred(), self._clock() - _LONGEST_BAR_SECONDS
        self._records = {d: r for d, r in self._records.items() if r.until > forgotten}
        if duty and duty not in barred:
            self._strike(duty, cause)
        elif BATCHES not in barred:
            self._strike(BATCHES, cause)
        elif only_input and only_input not in barred and only_input[:-1] not in barred:
            self._strike(only_input, cause, least=2)
            self._records[BATCHES] = self._records[BATCHES]._replace(until=self._clock())
        else:
            for chore in CHORES:
                self._strike(chore, cause, least=2)

    def _strike(self, duty: Duty, cause: str, least: int = 1) -> None:
        """The first fault may be chance, and bars nothing."""
        faults = max(self._records[duty].faults + 1 if duty in self._records else 1, least)
        doublings = min(faults - 2, math.log2(_LONGEST_BAR_SECONDS / _FIRST_BAR_SECONDS))
        seconds = _FIRST_BAR_SECONDS * 2**doublings if faults > 1 else 0
        self._records[duty] = _Record(faults, self._clock() + seconds, cause)
        if seconds:
            log.error("%s is suspended for %.0f s, after repeated %s", duty, seconds, cause)
        kind = duty[:-1]
        if kind and sum(other[:-1] == kind for other in self._records) >= _CASES_TO_BAR_A_KIND:
            self._strike(kind, cause, least=2)
