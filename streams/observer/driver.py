"""Changes to Faust: it reads committed records only, starts where the tables say, and tells when
the changelog has a write. They reach into Faust and aiokafka, whose versions are pinned."""

import asyncio
import gc
from collections.abc import Awaitable, Callable
from typing import Any

import faust
from faust.transport.drivers import aiokafka as kafka
from faust.types import TP


class _CommittedThread(kafka.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> Any:
        # Faust asks for this only along with its own transactions, which are not atomic.
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        return consumer


class _Consumer(kafka.Consumer):
    """Faust fetches again before it seeks, so a source is held back until it is positioned."""

    app: "App"
    _positioned = False

    def _new_consumer_thread(self) -> Any:
        return _CommittedThread(self, loop=self.loop, beacon=self.beacon)

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        self._positioned = self.app.recovered = False
        # Faust now collects garbage for each table. Walking a large zone could outlast the
        # session, and so start the next rebalance.
        gc.freeze()
        await super().on_partitions_revoked(revoked)

    async def perform_seek(self) -> None:
        """Faust calls this after each recovery. The group's offsets run ahead of the last save."""
        self._positioned = False
        await super().perform_seek()
        if self.app.recovered:
            for partition in self.assignment():
                if resume := self.app.resumers.get(partition.topic):
                    await self.seek(partition, await resume())
            self._positioned = self.app.recovered

    async def _getmany(self, active_partitions: set[TP] | None, timeout: float) -> Any:
        held_back = () if self._positioned else self.app.resumers
        if wanted := {tp for tp in active_partitions or () if tp.topic not in held_back}:
            return await super()._getmany(wanted, timeout)
        return await asyncio.sleep(0.05, {})

    def on_buffer_full(self, tp: TP) -> None:
        """A full queue already holds the fetcher up. Faust would also pause it for a second."""


class _Transport(kafka.Transport):
    Consumer = _Consumer


class AcknowledgedTable(faust.Table):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._in_flight: list[Any] = []

    def send_changelog(self, *args: Any, **kwargs: Any) -> Any:
        self._in_flight.append(sent := super().send_changelog(*args, **kwargs))
        return sent

    async def acknowledged(self) -> None:
        in_flight, self._in_flight = self._in_flight, []
        # Shielded, or a stop in mid-save would make Faust log an error for each write.
        await asyncio.shield(asyncio.gather(*in_flight))


class App(faust.App):
    def __init__(self, name: str, **settings: Any) -> None:
        super().__init__(name, Table=AcknowledgedTable, **settings)
        self.resumers: dict[str, Callable[[], Awaitable[int]]] = {}
        """For each source topic, what gives the offset to read from."""
        self.recovered = False
        """Whether the tables have caught up with their changelogs since the last rebalance."""
        self.on_rebalance_complete.connect(self._note_recovery)

    async def _note_recovery(self, *_: Any, **__: Any) -> None:
        self.recovered = True

    def _new_transport(self) -> Any:
        return _Transport(self.conf.broker_consumer, self)
