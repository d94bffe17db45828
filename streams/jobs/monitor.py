"""The resource monitor: follows `server-load` into a `ClusterView`, and notices silent servers."""

import logging
import time
from collections.abc import Callable, Iterable

from allocator.jobs.view import ClusterView
from schemas.jobs import ServerLoad
from streams.jobs.records import read
from streams.jobs.topics import LOAD
from streams.kafka.connection import Connection
from streams.kafka.reading import Message, TopicReader

log = logging.getLogger(__name__)

DEFAULT_SERVER_TIMEOUT = 10.0


def latest_loads(messages: Iterable[Message]) -> list[ServerLoad]:
    """The last report of each server whose worker has not said that it stopped."""
    latest = {message.key(): message for message in messages}
    return [load for m in latest.values() if m.value() and (load := read(ServerLoad, m))]


class ResourceMonitor:
    def __init__(
        self,
        connection: Connection,
        zone: str,
        server_timeout: float,
        on_arrival: Callable[[str], object],
    ) -> None:
        """`on_arrival` is told of each server whose worker has started, or is heard again."""
        self._on_arrival = on_arrival
        self.view = ClusterView()
        self._timeout = server_timeout
        self._reader = TopicReader(connection, zone, LOAD)
        self._heard: dict[str, float] = {}
        self._suspected: dict[str, float] = {}

    @property
    def reporting(self) -> int:
        return len(self._heard)

    def catch_up(self) -> None:
        for load in latest_loads(self._reader.start_at_first().to_end()):
            self._take(load, min(load.time, time.time()))
            if time.time() - load.time > self._timeout:
                self._lose(load.server)

    def follow(self) -> None:
        self._take_all(self._reader.poll(0, limit=50_000))

    def check_silence(self) -> None:
        """A server is dead only if it stays silent after Kafka has been shown to answer.

        So neither an outage nor a pause of this process can make healthy servers look dead.
        """
        half = self._timeout / 2
        if not any(time.monotonic() - heard > half for heard in self._heard.values()):
            return
        now = time.monotonic()
        self._take_all(self._reader.to_end())
        for server in [server for server, heard in self._heard.items() if now - heard > half]:
            if now - self._suspected.setdefault(server, time.monotonic()) >= half:
                log.warning("server %s has stopped reporting; its tasks run elsewhere", server)
                self._lose(server)

    def close(self) -> None:
        self._reader.close()

    def _take_all(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if message.value() is None:
                self._lose((message.key() or b"").decode(errors="replace"))
            elif load := read(ServerLoad, message):
                self._take(load, time.time())

    def _take(self, load: ServerLoad, taken_at: float) -> None:
        view = self.view
        known = view.incarnations[view.numbers[load.server]] if load.server in self._heard else None
        if view.update(load, taken_at):
            if load.incarnation != known:
                self._on_arrival(load.server)
            self._heard[load.server] = time.monotonic()
            self._suspected.pop(load.server, None)

    def _lose(self, server: str) -> None:
        self._suspected.pop(server, None)
        if self._heard.pop(server, None) is not None:
            self.view.mark_dead(self.view.numbers[server])
