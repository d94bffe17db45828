"""This process's time, given only while the broker's clock agrees with it."""

import time
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME

from schemas.ledger import MAX_SKEW_SECONDS
from streams.kafka.connection import REACH_SECONDS, Connection
from streams.kafka.errors import BrokerDown, Unfit

_TOLERANCE_SECONDS = MAX_SKEW_SECONDS / 2
_COMPARE_EVERY_SECONDS = 60
# A step of the wall clock by more than this is compared at once.
_STEP_SECONDS = 1


class CheckedClock:
    """The broker stamps each record of `heartbeats`, and says so to its sender."""

    def __init__(self, connection: Connection, zone: str) -> None:
        self._topic = connection.topic(zone, "heartbeats")
        self._connect = partial(
            connection.producer, linger_ms=0, message_timeout_ms=REACH_SECONDS * 1000
        )
        self._producer = self._connect()
        self._epoch = self._compared_at = -float("inf")
        """The wall clock less the monotonic one, when it was last found right."""

    def now(self) -> float:
        """Raises Unfit for a clock that is wrong, and BrokerDown if that cannot be told."""
        now, steady = time.time(), time.monotonic()
        if abs(now - steady - self._epoch) > _STEP_SECONDS:
            self._compare(now)
            self._epoch, self._compared_at = now - steady, steady
        elif steady - self._compared_at > _COMPARE_EVERY_SECONDS:
            self._compared_at, epoch, self._epoch = steady, self._epoch, -float("inf")
            with suppress(BrokerDown):  # a clock drifts slowly, so this can wait
                self._compare(now)
            self._epoch = epoch
        return now

    def _compare(self, ours: float) -> None:
        began, theirs = time.monotonic(), self._brokers_time()
        ahead = ours - theirs
        if not -_TOLERANCE_SECONDS - (time.monotonic() - began) <= ahead <= _TOLERANCE_SECONDS:
            raise Unfit(
                f"its clock is {abs(ahead):,.0f} s {'ahead of' if ahead > 0 else 'behind'} the "
                f"broker's, and may differ by {_TOLERANCE_SECONDS:g}; set the one that is wrong"
            )

    def _brokers_time(self) -> float:
        reports: list[tuple[Any, Any]] = []
        self._producer.produce(self._topic, b"", on_delivery=lambda *report: reports.append(report))
        self._producer.flush(REACH_SECONDS + 1)
        if not reports or reports[0][0]:
            cause = reports[0][0].str() if reports else "no answer"
            self._producer = self._connect()  # the old one may never connect again
            raise BrokerDown(f"cannot read the broker's time from {self._topic}: {cause}")
        kind, milliseconds = reports[0][1].timestamp()
        if kind != TIMESTAMP_LOG_APPEND_TIME:
            raise Unfit(f"{self._topic} needs message.timestamp.type=LogAppendTime")
        return float(milliseconds) / 1000
