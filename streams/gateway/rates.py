"""Token buckets, which keep one sender from taking a gateway or a zone for itself."""

import time
from collections.abc import Callable

from schemas.inputs import Request
from schemas.validation import MAX_RESERVED

_BURST_SECONDS = 2
_BYTES_IN_A_REQUEST = 256
_RESERVED_IN_A_REQUEST = 10
# A tenant's questions may take a quarter of a core, and five seconds of it at a stretch.
_THINKING_SHARE, _THINKING_BURST = 0.25, 5.0


class TooFast(Exception):
    def __init__(self, what: str, seconds: float) -> None:
        super().__init__(f"{what}; try again in {seconds:.1f} s")
        self.seconds = seconds


def cost_of(length: int) -> int:
    """A request counts for more if it is long, as one of many VMs is."""
    return 1 + length // _BYTES_IN_A_REQUEST


def cost_of_reserving(request: Request) -> int:
    """On top of that: the record is short, but the zone finds room for each of its VMs."""
    count = request.reservation.count if request.reservation else None
    return min(max(count or 0, 0), MAX_RESERVED) // _RESERVED_IN_A_REQUEST


class Bucket:
    """It may go into debt, so that no request is too large ever to pass."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._at = clock, clock()
        self.spent = 0.0

    def left(self, rate: float, burst: float) -> float:
        now = self._clock()
        self.spent, self._at = max(self.spent - (now - self._at) * rate, 0.0), now
        return burst - self.spent


class Budget:
    """What one sender has used of one gateway, over HTTP and Kafka together."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.requests, self.thinking = Bucket(clock), Bucket(clock)

    def requests_left(self, rate: int) -> float:
        return self.requests.left(rate, rate * _BURST_SECONDS)

    def thinking_left(self) -> float:
        return self.thinking.left(_THINKING_SHARE, _THINKING_BURST)

    def take_request(self, rate: int) -> None:
        if (left := self.requests_left(rate)) < 1:
            raise TooFast(f"the tenant's rate is {rate} requests a second", (1 - left) / rate)
        self.requests.spent += 1

    def check_thinking(self) -> None:
        if (left := self.thinking_left()) <= 0:
            what = "the tenant's questions have used up its share of the gateway"
            raise TooFast(what, -left / _THINKING_SHARE)
