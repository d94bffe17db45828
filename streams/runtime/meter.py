"""A batch's time budget, and the time that each tenant has had beyond its share."""

import time
from collections.abc import Callable

BATCH_SECONDS = 0.05
TURN_SECONDS = 0.025
# Reading a request costs about as much, so nothing is gained by putting off a cheaper one.
FREE_SECONDS = 50e-6

Clock = Callable[[], float]


class Meter:
    def __init__(
        self,
        clock: Clock = time.monotonic,
        cpu_clock: Clock = time.thread_time,
        budget: float = BATCH_SECONDS,
    ) -> None:
        """Tenants pay for CPU time alone, since a busy computer is no fault of theirs."""
        self._clock, self._cpu_clock, self._budget = clock, cpu_clock, budget
        self.debts: dict[str, float] = {}
        self.start()

    def start(self) -> None:
        self._last, self._cpu = self._clock(), self._cpu_clock()
        self._deadline = self._last + self._budget

    @property
    def is_late(self) -> bool:
        """As of the last charge."""
        return self._last >= self._deadline

    def charge(self, tenant: str, free_requests: int = 0) -> None:
        """For the time since the last charge. With no tenant, only the budget pays."""
        before, self._last, self._cpu = self._cpu, self._clock(), self._cpu_clock()
        if tenant and (seconds := self._cpu - before - FREE_SECONDS * free_requests) > 0:
            self.debts[tenant] = self.debts.get(tenant, 0.0) + seconds

    def has_had_turn(self, tenant: str) -> bool:
        return self.debts.get(tenant, 0.0) >= TURN_SECONDS

    def forgive(self, seconds: float) -> None:
        self.debts = {t: debt - seconds for t, debt in self.debts.items() if debt > seconds}
