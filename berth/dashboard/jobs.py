"""Batch jobs, as the schedulers have saved them."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from berth.dashboard.feed import POLL_SECONDS, Feed
from berth.dashboard.heat import PAGE
from schemas.binary import DecodeError
from schemas.jobs import JobChange, JobSpec, JobStatus, TaskStatus
from state.jobs import spec_key, status_key
from streams.jobs.client import JobExchange
from streams.jobs.topics import STATE
from streams.kafka.connection import Connection
from streams.kafka.encoding import decoder
from streams.kafka.reading import Message, TopicReader

KEPT_JOBS = 10_000
_LOOK_SECONDS = 2.0
_REST_TO_WORK = 10


class JobsFeed(Feed):
    """Follows each job's status. Tasks are too many to keep, so they are read when asked for."""

    def __init__(self, connection: Connection, zone: str) -> None:
        super().__init__(connection, zone)
        self.statuses: dict[str, JobStatus] = {}
        self._stages: dict[str, dict[str, int]] = {}
        self._turn = asyncio.Lock()
        self._read: dict[str, tuple[float, dict[str, Any]]] = {}

    def follow(self) -> None:
        if self.connection.topic(self.zone, STATE) not in self.connection.metadata().topics:
            self.trouble = ""
            self.stopping.wait(_LOOK_SECONDS)  # no job has been submitted yet
            return
        with TopicReader(self.connection, self.zone, STATE) as reader:
            reader.start_at_first()
            self.trouble = ""
            while not self.stopping.is_set():
                for message in reader.poll(POLL_SECONDS):
                    with suppress(DecodeError):
                        self._take(message)

    def in_order(self) -> list[JobStatus]:
        """Those that run, and then the others, each newest first."""
        statuses = list(self.statuses.values())
        return sorted(statuses, key=lambda job: (job.state != "running", -job.submitted))

    async def tasks(self, job: str) -> dict[str, Any]:
        """One reading at a time, whose result serves for ten times as long as it took."""
        async with self._turn:
            began = time.monotonic()
            self._read = {name: kept for name, kept in self._read.items() if kept[0] > began}
            if job not in self._read:
                found = await asyncio.to_thread(self._read_tasks, job)
                self._read[job] = began + (time.monotonic() - began) * _REST_TO_WORK, found
            return self._read[job][1]

    def _read_tasks(self, job: str) -> dict[str, Any]:
        tasks = JobExchange(self.connection, self.zone).tasks(job)
        return _progress(self._stages.get(job, {}), tasks)

    def _take(self, message: Message) -> None:
        key = message.key() or b""
        if not key.startswith((status_key(""), spec_key(""))):
            return
        job = key.partition(b"/")[2].decode(errors="replace")
        change = decoder(self.connection, JobChange)(message.value()) if message.value() else None
        if change and isinstance(change.item, JobSpec):
            self._stages[job] = {stage.name: stage.count for stage in change.item.stages}
        elif change and isinstance(change.item, JobStatus):
            self.statuses[job] = change.item
            if len(self.statuses) > KEPT_JOBS:
                for old in self.in_order()[KEPT_JOBS * 9 // 10 :]:
                    self._forget(old.job)
        elif key.startswith(status_key("")):
            self._forget(job)

    def _forget(self, job: str) -> None:
        self.statuses.pop(job, None)
        self._stages.pop(job, None)


def _state_of(task: TaskStatus) -> str:
    if task.finished:
        return "finished"
    if not task.copies:
        return "failed" if task.failures else "waiting"
    return "running" if any(copy.started is not None for copy in task.copies) else "queued"


def _progress(stages: dict[str, int], tasks: Iterable[TaskStatus]) -> dict[str, Any]:
    """Counts for each stage, and a page of tasks, of which those that have failed come first."""
    tasks = sorted(tasks, key=lambda task: (not task.failures, bool(task.finished), task.task))
    counts = Counter((task.stage, _state_of(task)) for task in tasks)
    return {
        "stages": [
            {"name": name, "tasks": count}
            | {state: counts[name, state] for state in ("finished", "running", "queued")}
            for name, count in list(stages.items())[:PAGE]
        ],
        "dispatched": len(tasks),
        "tasks": [
            {
                "id": task.id,
                "state": _state_of(task),
                "failures": task.failures,
                "copy": task.finished or next(iter(task.copies), None),
            }
            for task in tasks[:PAGE]
        ],
    }
