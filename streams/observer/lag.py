"""How far the checks are behind the end of each zone's ledger."""

import asyncio
import time
from collections import deque
from contextlib import suppress

from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from streams.kafka.connection import REACH_SECONDS, Connection

_PROBE_SECONDS = 1.0
_KEPT_PROBES = 100_000


class Lag:
    def __init__(self) -> None:
        self._ends: deque[tuple[int, float]] = deque(maxlen=_KEPT_PROBES)
        """Each end of the ledger that the checks may not have reached, and when it was seen."""
        self._heard = time.monotonic()

    def note_end(self, end: int) -> None:
        if end < 0:  # librdkafka gives this, and no error, for a silent broker
            return
        self._heard = time.monotonic()
        # The last offset is a commit's marker, which no reader is given.
        if not self._ends or self._ends[-1][0] != end - 1:
            self._ends.append((end - 1, self._heard))

    def behind(self, next_offset: int) -> tuple[int, float]:
        """In offsets, and in the seconds for which the oldest of them has been known."""
        while self._ends and self._ends[0][0] <= next_offset:
            self._ends.popleft()
        if not self._ends:
            return 0, 0.0
        return self._ends[-1][0] - next_offset, time.monotonic() - self._ends[0][1]

    @property
    def silent_seconds(self) -> float:
        """Since Kafka last told where the ledger ends."""
        return time.monotonic() - self._heard

    async def probe(self, connection: Connection, zone: str) -> None:
        """Runs until it is cancelled."""
        ledger = TopicPartition(connection.topic(zone, "ledger"), 0)
        while True:
            with suppress(KafkaException):
                (answer,) = connection.admin.list_offsets(
                    {ledger: OffsetSpec.latest()},  # type: ignore[no-untyped-call]
                    isolation_level=IsolationLevel.READ_COMMITTED,
                    request_timeout=REACH_SECONDS,
                ).values()
                self.note_end((await asyncio.wrap_future(answer)).offset)
            if self.silent_seconds > REACH_SECONDS:
                connection.retire_admin()
            await asyncio.sleep(_PROBE_SECONDS)
