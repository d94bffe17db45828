"""Work that is too slow to do at each refresh of a page."""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, TypeVar

_REST_TO_WORK = 10
_PATIENCE_SECONDS = 1.0
_KEPT = 16

Result = TypeVar("Result")


class Readings(Generic[Result]):
    """One runs at a time, on a thread. Its result serves for ten times as long as it took."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._running: dict[Hashable, asyncio.Task[None]] = {}
        self._done: dict[Hashable, tuple[float, Result | Exception]] = {}

    async def get(self, key: Hashable, read: Callable[[], Result]) -> Result | None:
        """If a new result takes over a second, it gives the one before, or else None."""
        is_due = key not in self._done or self._done[key][0] <= time.monotonic()
        if is_due and key not in self._running and len(self._running) < _KEPT:
            self._running[key] = asyncio.create_task(self._take(key, read))
        if task := self._running.get(key):
            await asyncio.wait([task], timeout=_PATIENCE_SECONDS)
        _, result = self._done.get(key, (0, None))
        if isinstance(result, Exception):
            raise result
        return result

    async def _take(self, key: Hashable, read: Callable[[], Result]) -> None:
        async with self._turn:
            future: Future[tuple[float, Result | Exception]] = Future()
            future.set_running_or_notify_cancel()
            # Not on a pool, whose threads the observer would wait for when it is told to stop.
            threading.Thread(target=lambda: future.set_result(_timed(read)), daemon=True).start()
            done = await asyncio.wrap_future(future)
        del self._running[key]
        self._done.pop(key, None)
        self._done[key] = done
        if len(self._done) > _KEPT:
            del self._done[next(iter(self._done))]


def _timed(read: Callable[[], Result]) -> tuple[float, Result | Exception]:
    """With the time until which it serves."""
    began = time.monotonic()
    result: Result | Exception
    try:
        result = read()
    except Exception as error:
        result = error
    return began + (time.monotonic() - began) * _REST_TO_WORK, result
