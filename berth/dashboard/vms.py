"""Each VM's state, from an index of the kind that `berth vm show` and the gateway read."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from aiohttp import web
from msgspec.structs import asdict

from berth.dashboard.bookings import StateIndex
from berth.dashboard.feed import POLL_SECONDS, Feed
from schemas.views import VmView
from streams.audit.hosts import VmKey, amounts
from streams.kafka.connection import Connection
from streams.observer.answers import refusal
from streams.views.vm_rows import left_machine

_CATCH_UP_SECONDS = 1.0

Found = TypeVar("Found")


class VmsFeed(Feed):
    def __init__(self, connection: Connection, zone: str, path: Path) -> None:
        super().__init__(connection, zone)
        self._path = path
        self._index: StateIndex | None = None
        """The last one that caught up. It answers while Kafka is away too."""

    @property
    def is_ready(self) -> bool:
        return self._index is not None

    @property
    def sequence(self) -> int:
        return self._index.sequence if self._index else 0

    def follow(self) -> None:
        with ExitStack() as stack:
            fresh = stack.enter_context(StateIndex(self.connection, self.zone, self._path))
            fresh.catch_up()
            stack.pop_all()
        stale, self._index, self.trouble = self._index, fresh, ""
        if stale:
            stale.close()
        while not self.stopping.is_set():
            fresh.poll(POLL_SECONDS)
        fresh.close()

    def index(self) -> StateIndex:
        """Its calls may wait for the writer, so they are for a thread."""
        if self._index is None:
            cause = self.trouble or "they are still being indexed"
            raise refusal(web.HTTPServiceUnavailable, f"the VMs' states are not known: {cause}")
        return self._index

    async def read(self, sequence: int, question: Callable[[StateIndex], Found]) -> Found:
        """It gives the index a moment to hold that many events, so that a page is of one time."""
        index = self.index()

        def answer() -> Found:
            index.wait_for(sequence - 1, _CATCH_UP_SECONDS)
            return question(index)

        return await asyncio.to_thread(answer)

    async def shown(self, sequence: int, keys: Iterable[VmKey]) -> list[dict[str, Any]]:
        """Until the index is ready, they have only their names."""
        keys = list(keys)
        views: list[VmView | None] = [None] * len(keys)
        if keys and self.is_ready:
            views = await self.read(sequence, lambda index: [index.show(*key) for key in keys])
        return [
            row_of(view) if view else {"tenant": tenant, "vm_id": vm_id}
            for (tenant, vm_id), view in zip(keys, views, strict=True)
        ]


def row_of(view: VmView) -> dict[str, Any]:
    return asdict(view) | {"size": dict(amounts(view.size)), "left_machine": left_machine(view)}
