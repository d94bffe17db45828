"""Batch jobs, as the schedulers have saved them."""

from contextlib import suppress
from typing import Any

from berth.dashboard import tasks
from berth.dashboard.feed import POLL_SECONDS, Feed
from berth.dashboard.heat import paged
from berth.dashboard.readings import Readings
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
_STAGES_SHOWN = 50

_Progress = tuple[list[dict[str, Any]], list[tuple[str, TaskStatus]]]
"""A job's stages, and its tasks with their states."""


class JobsFeed(Feed):
    """Follows each job's status. Tasks are too many to keep, so they are read when asked for."""

    def __init__(self, connection: Connection, zone: str) -> None:
        super().__init__(connection, zone)
        self.statuses: dict[str, JobStatus] = {}
        self._stages: dict[str, dict[str, int]] = {}
        self._readings = Readings[_Progress]()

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

    async def progress(self, job: JobStatus, page: int, stages_page: int) -> dict[str, Any] | None:
        """None while its tasks are first being read."""
        found = await self._readings.get((job.job, job.state), lambda: self._read(job))
        if found is None:
            return None
        stages, paging = paged(found[0], stages_page, _STAGES_SHOWN)
        return {"stages": paging | {"rows": stages}, "tasks": tasks.page_of(found[1], page)}

    def _read(self, job: JobStatus) -> _Progress:
        states = tasks.in_order(JobExchange(self.connection, self.zone).tasks(job.job), job)
        return tasks.stages_of(self._stages.get(job.job, {}), states, job), states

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
