"""Saves a zone's tables beside its checks, since a long backlog's rows take minutes to write."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping

from streams.observer.checkpoints import Checkpoints, Rows

_WORK_TO_SAVING = 4


class Saver:
    """One save runs at a time."""

    def __init__(self, seconds: float, crash: Callable[[Exception], Awaitable[None]]) -> None:
        self._seconds, self._crash = seconds, crash
        self._due_at = 0.0
        self._task: asyncio.Task[None] | None = None

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def start(self, checkpoints: Checkpoints, changes: Mapping[str, Rows], event: object) -> None:
        """Faust writes to a table only while the stream's `event` lives, so it is kept."""
        self._due_at, self._event = math.inf, event
        self._task = asyncio.create_task(self._save(checkpoints, changes))

    async def abandon(self) -> None:
        """A save that does not finish counts for nothing."""
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        self._due_at = 0.0

    async def _save(self, checkpoints: Checkpoints, changes: Mapping[str, Rows]) -> None:
        began = time.monotonic()
        try:
            await checkpoints.save(changes)
        except Exception as error:
            await self._crash(error)
        else:
            now = time.monotonic()
            self._due_at = now + max(self._seconds, _WORK_TO_SAVING * (now - began))
