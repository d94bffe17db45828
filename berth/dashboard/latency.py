"""From each request's Kafka timestamp to that of the ledger record which first deals with it.

Both come from Kafka, so the figures do not depend on how late the observer reads them.
"""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from itertools import accumulate

import msgspec

from berth.dashboard.feed import POLL_SECONDS, Feed
from berth.dashboard.index import Index
from schemas.ledger import Position
from streams.kafka.connection import Connection
from streams.kafka.reading import TopicReader
from streams.observer.windows import KEPT_SECONDS, WINDOW_SECONDS

Histogram = dict[int, int]
"""Requests in each bucket. Each bucket's middle is 9% above the last, from a millisecond."""

_BUCKETS_IN_A_DOUBLING = 8
_MOST_UNMATCHED = 100_000
_SAVE_SECONDS = 30


def quantile(histogram: Mapping[int, int], share: float) -> float | None:
    """In seconds."""
    buckets, wanted = sorted(histogram), share * sum(histogram.values())
    for bucket, count in zip(buckets, accumulate(histogram[b] for b in buckets), strict=True):
        if count >= wanted:
            return float(2 ** (bucket / _BUCKETS_IN_A_DOUBLING)) / 1000
    return None


class Matcher:
    """Pairs requests with commits, whichever is read first. Commits may come on another thread."""

    def __init__(self, minutes: dict[int, Histogram]) -> None:
        self.minutes = minutes
        self._requests: defaultdict[int, deque[tuple[int, int]]] = defaultdict(deque)
        self._commits: dict[int, deque[tuple[int, int, int]]] = {}
        self._passed: dict[int, int] = {}

    @property
    def unmatched(self) -> int:
        return sum(map(len, self._requests.values()))

    def request(self, partition: int, offset: int, timestamp_ms: int) -> None:
        if timestamp_ms > 0:
            self._requests[partition].append((offset, timestamp_ms))

    def commit(self, positions: tuple[Position, ...], timestamp_ms: int) -> None:
        for position in positions:
            if position.source == "requests":
                partition = position.partition
                commits = self._commits.setdefault(partition, deque(maxlen=_MOST_UNMATCHED // 10))
                commits.append((self._passed.get(partition, -1), position.offset, timestamp_ms))
                self._passed[partition] = position.offset

    def match(self) -> None:
        for partition, requests in self._requests.items():
            commits = self._commits.get(partition)
            while requests and commits:
                after, last, committed = commit = commits.popleft()
                waits: Counter[int] = Counter()
                while requests and requests[0][0] <= last:
                    offset, sent = requests.popleft()
                    waits[committed - sent] += offset > after  # else its commit was dropped
                self._count(committed // 1000 // WINDOW_SECONDS * WINDOW_SECONDS, +waits)
                if not requests:
                    commits.appendleft(commit)  # more of its requests may come

    def between(self, start: int, end: int) -> Histogram:
        joined: Counter[int] = Counter()
        for minute in range(start, end, WINDOW_SECONDS):
            joined.update(dict(self.minutes.get(minute, {})))
        return joined

    def _count(self, minute: int, waits: Mapping[int, int]) -> None:
        if waits and minute not in self.minutes:
            kept = {m: h for m, h in self.minutes.items() if m > minute - KEPT_SECONDS}
            self.minutes = kept | {minute: {}}
        for milliseconds, count in waits.items():
            bucket = round(math.log2(max(milliseconds, 1)) * _BUCKETS_IN_A_DOUBLING)
            self.minutes[minute][bucket] = self.minutes[minute].get(bucket, 0) + count


class LatencyFeed(Feed):
    """It sees the requests that are sent while it runs."""

    def __init__(self, connection: Connection, zone: str, index: Index) -> None:
        super().__init__(connection, zone)
        self._index, saved = index, index.note("latency")
        minutes = msgspec.msgpack.decode(saved, type=dict[int, Histogram]) if saved else {}
        self.matcher = Matcher(minutes)

    def follow(self) -> None:
        matcher, saved_at = self.matcher, time.monotonic()
        with TopicReader(self.connection, self.zone, "requests") as reader:
            reader.start_at_end()
            while not self.stopping.wait(POLL_SECONDS):
                while matcher.unmatched < _MOST_UNMATCHED and (messages := reader.poll(0)):
                    for message in messages:
                        matcher.request(
                            message.partition(), message.offset(), message.timestamp()[1]
                        )
                    self.trouble = ""
                matcher.match()
                if time.monotonic() - saved_at > _SAVE_SECONDS:
                    saved_at = self._save()
        self._save()

    def _save(self) -> float:
        self._index.keep_note("latency", msgspec.msgpack.encode(self.matcher.minutes))
        return time.monotonic()
