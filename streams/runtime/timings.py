"""Durations, counted for each batch so that a request costs nothing."""

import time
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from itertools import accumulate

from streams.kafka.reading import Message

BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Histogram:
    """Of seconds. Unlike that of the Prometheus client, one sample can stand for many."""

    def __init__(self) -> None:
        self._counts = [0] * (len(BOUNDS) + 1)
        self.total = 0.0

    def add(self, seconds: float, weight: int = 1) -> None:
        self._counts[bisect_left(BOUNDS, seconds)] += weight
        self.total += seconds * weight

    def buckets(self) -> list[tuple[str, float]]:
        bounds = [*(str(float(bound)) for bound in BOUNDS), "+Inf"]
        return list(zip(bounds, accumulate(self._counts), strict=True))


class Latencies:
    """From a request's Kafka timestamp until its commit is seen. One stands for its batch."""

    def __init__(self, histogram: Histogram) -> None:
        self._histogram = histogram
        self._awaited: dict[int, deque[tuple[int, int, int]]] = {}

    def sample(self, requests: Sequence[Message]) -> None:
        if requests:
            middle = requests[len(requests) // 2]
            if (timestamp_ms := middle.timestamp()[1]) > 0:
                awaited = self._awaited.setdefault(middle.partition(), deque())
                awaited.append((middle.offset(), timestamp_ms, len(requests)))

    def passed(self, partition: int, offset: int) -> None:
        awaited = self._awaited.get(partition)
        while awaited and awaited[0][0] <= offset:
            _, timestamp_ms, weight = awaited.popleft()
            self._histogram.add(max(time.time() - timestamp_ms / 1000, 0), weight)

    def forget(self) -> None:
        self._awaited.clear()
