"""The leader's deferred requests. What memory has no room for is read from `requests` again."""

import time
from collections import deque
from collections.abc import Callable
from itertools import islice

from schemas.codec import codec
from schemas.deferrals import Deferrals, Lane
from schemas.inputs import Unreadable
from streams.kafka.errors import BrokerDown
from streams.kafka.reading import TopicReader
from streams.reconciler.inputs import AsSent

# So that all of them fit in one record of a snapshot.
MOST_LANES, MOST_SPANS = 256, 16_384
MOST_BYTES = 32 << 20
_BYTES_FOR_AN_ENTRY = 200
_BYTES_IN_A_REFILL, _OFFSETS_IN_A_REFILL = 8 << 20, 16_384
_RECORDS_AT_A_TIME = 4096
_STALLED_SECONDS = 30


class Lanes:
    def __init__(self, deferrals: Deferrals, open_requests: Callable[[], TopicReader]) -> None:
        self.deferrals, self._open_requests = deferrals, open_requests
        self._values: dict[tuple[int, int], bytes] = {}
        """By partition and offset."""
        self.size = 0
        self._reader: TopicReader | None = None
        self._wanted: deque[int] = deque()
        self._partition = self._allowance = 0
        self._heard_at = 0.0

    def add(self, lane: Lane, offset: int, value: bytes) -> None:
        is_first = lane not in self.deferrals.lanes
        self.deferrals.add(lane, offset, offset)
        if is_first or self.size < MOST_BYTES:
            self._keep(lane[1], offset, value)

    def ready(self) -> list[Lane]:
        """Those whose next request is in memory, the longest unserved first."""
        lanes = self.deferrals.lanes.items()
        return [lane for lane, spans in lanes if (lane[1], spans[0][0]) in self._values]

    def head(self, lane: Lane, most: int) -> tuple[list[int], list[bytes]]:
        offsets, values = [], []
        for offset in islice(self.deferrals.offsets(lane), most):
            if (value := self._values.get((lane[1], offset))) is None:
                break
            offsets.append(offset)
            values.append(value)
        return offsets, values

    def remove(self, lane: Lane, offsets: list[int]) -> None:
        self.deferrals.resume(lane, offsets[-1])
        for offset in offsets:
            self.size -= len(self._values.pop((lane[1], offset))) + _BYTES_FOR_AN_ENTRY

    def refill(self, timeout: float) -> None:
        """Reads on for one lane at a time."""
        if not (self._wanted or self._start_refill()):
            return
        reader, wanted = self._reader, self._wanted
        assert reader
        if messages := reader.poll(timeout, _RECORDS_AT_A_TIME):
            self._heard_at = time.monotonic()
        elif time.monotonic() - self._heard_at > _STALLED_SECONDS:
            raise BrokerDown(f"nothing has come from {reader.topic} for {_STALLED_SECONDS} s")
        for message in messages:
            self._give_up_before(message.offset())
            if wanted and wanted[0] == message.offset():
                self._keep(self._partition, wanted.popleft(), AsSent(message.value() or b""))
                self._allowance -= len(message)
                if self._allowance <= 0:
                    wanted.clear()
        self._give_up_before(reader.reached[self._partition])
        if not wanted:
            reader.stop()
        elif wanted[0] - reader.reached[self._partition] > 4 * _RECORDS_AT_A_TIME:
            reader.start_at({self._partition: wanted[0]})

    def close(self) -> None:
        if self._reader:
            self._reader.close()

    def _start_refill(self) -> bool:
        lanes, ready = self.deferrals.lanes, set(self.ready())
        lane = next((lane for lane in lanes if lane not in ready), None)
        if lane is None:
            return False
        reader = self._reader = self._reader or self._open_requests()
        self._partition, self._heard_at = lane[1], time.monotonic()
        self._allowance = min(MOST_BYTES // len(lanes), _BYTES_IN_A_REFILL)
        most = min(self._allowance // _BYTES_FOR_AN_ENTRY + 1, _OFFSETS_IN_A_REFILL)
        offsets = islice(self.deferrals.offsets(lane), most)
        self._wanted.extend(offset for offset in offsets if (lane[1], offset) not in self._values)
        self._give_up_before(reader.bounds(lane[1])[0])
        if self._wanted:
            reader.start_at({lane[1]: self._wanted[0]})
        return bool(self._wanted)

    def _give_up_before(self, offset: int) -> None:
        while self._wanted and self._wanted[0] < offset:
            gone = Unreadable("it was deleted from the topic while it waited for its turn", b"")
            self._keep(self._partition, self._wanted.popleft(), codec(Unreadable).encode(gone))

    def _keep(self, partition: int, offset: int, value: bytes) -> None:
        self._values[partition, offset] = value
        self.size += len(value) + _BYTES_FOR_AN_ENTRY
