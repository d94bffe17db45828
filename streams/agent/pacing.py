"""Keeps an agent's step within its budget. What it has no time for, the reconciler chooses."""

import math
from collections.abc import Sequence

from allocator.proposer import Proposer
from schemas.inputs import Request
from streams.runtime.meter import Meter


class Pacer:
    def __init__(self, proposer: Proposer, meter: Meter) -> None:
        self._proposer, self._meter = proposer, meter
        self._passed_on: set[str] = set()
        """The tenants for which it chooses nothing in this step."""

    def start(self, deferred: set[str]) -> None:
        """A choice for a tenant that waits for its turn would be stale by then."""
        self._passed_on = deferred
        self._meter.forgive(math.inf)
        self._meter.start()

    def choose(
        self, requests: Sequence[Request], partition: int, offsets: list[int]
    ) -> list[tuple[str, ...]]:
        choices: list[tuple[str, ...]] = [()] * len(requests)
        indexes = [n for n, request in enumerate(requests) if request.tenant not in self._passed_on]
        while indexes and not self._meter.is_late:
            made = self._some(
                [requests[n] for n in indexes], partition, [offsets[n] for n in indexes]
            )
            if len(made) == len(requests):
                return made
            for index, choice in zip(indexes, made, strict=False):
                choices[index] = choice
            indexes = [n for n in indexes[len(made) :] if requests[n].tenant not in self._passed_on]
        return choices

    def in_window(self, requests: Sequence[Request], offsets: list[int]) -> list[int]:
        """A request with no choice cannot go stale, and must not keep those behind it unread.

        The last always counts, so that the loss of a run is noticed.
        """
        if not self._passed_on:
            return offsets
        pairs = zip(requests, offsets[:-1], strict=False)
        return [at for request, at in pairs if request.tenant not in self._passed_on] + offsets[-1:]

    def _some(
        self, requests: Sequence[Request], partition: int, offsets: list[int]
    ) -> list[tuple[str, ...]]:
        meter, charged = self._meter, 0

        def goes_on(done: int) -> bool:
            nonlocal charged
            tenant = requests[done - 1].tenant
            meter.charge(tenant, done - charged)
            charged = done
            if has_had_turn := meter.has_had_turn(tenant):
                self._passed_on.add(tenant)
            return not (has_had_turn or meter.is_late)

        return self._proposer.propose(requests, partition, offsets, goes_on)
