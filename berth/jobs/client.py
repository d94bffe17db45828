"""The public client for batch jobs."""

import math
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from allocator.jobs.validation import SAFE_NAME
from berth.client.connecting import connection_from
from schemas.jobs import JobRequest, JobStatus, ServerLoad, TaskStatus
from schemas.validation import InvalidInput
from streams.client.views import only_zone
from streams.jobs.client import JobExchange


class JobFailed(Exception):
    """The job ended without a result. `status` says how."""

    def __init__(self, status: JobStatus) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        status = self.status
        return f"job {status.job} {status.state}" + (f": {status.reason}" if status.reason else "")


class JobClient:
    """Holds no connection between calls. An id that was never submitted raises `InvalidInput`."""

    def __init__(
        self,
        bootstrap: str | None = None,
        *,
        zone: str | None = None,
        prefix: str | None = None,
        kafka_settings: Mapping[str, str] | None = None,
        schema_registry: str | None = None,
        timeout: float = 30.0,
    ) -> None:
        """`timeout` is how long to wait for a scheduler to take up a submission or a cancel."""
        self._connection = connection_from(bootstrap, prefix, kafka_settings, schema_registry)
        self._given_zone, self._timeout = zone, timeout

    def submit(self, job: str | PathLike[str] | dict[str, Any], *, commands: bool = True) -> str:
        """Submit a job file, or its parsed contents, and return the job's id.

        Raises `InvalidInput` if the job is refused. After a `TimeoutError` it is still submitted.
        Without `commands`, each task only holds its room for its estimated time.
        """
        # These bring in Numba, which the other calls need not wait for.
        from berth.files import InputError
        from berth.jobs.files import parse_job, read_job

        try:
            spec = parse_job(job, "job", Path.cwd()) if isinstance(job, dict) else read_job(job)
        except InputError as error:
            raise InvalidInput(str(error)) from None
        for stage in () if commands else spec.stages:
            stage.command = ()
            for task in stage.tasks:
                task.command = None
        stem = re.sub(r"[^A-Za-z0-9]+", "-", spec.name)[:40].strip("-") or "job"
        job_id = f"{stem}-{uuid.uuid4().hex[:12]}"
        self._exchange.send(JobRequest(job_id, spec))
        if (status := self._await(job_id, final=False)).state == "refused":
            raise InvalidInput(str(JobFailed(status)))
        return job_id

    def status(self, job: str) -> JobStatus:
        return self._known(job) or self._await(job, final=False)

    def watch(self, job: str, timeout: float | None = None) -> Iterator[JobStatus]:
        """The job's status now and after each change, until it ends."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._known(job)
        with closing(self._exchange.follow(job, deadline)) as statuses:
            for status in statuses:
                yield status
                if status.state != "running":
                    return
        raise TimeoutError(f"job {job} has not ended after {timeout:g} s")

    def result(self, job: str, timeout: float | None = None) -> dict[str, str]:
        """Wait for the job. Return the standard output of each task that no other waits for.

        Raises `JobFailed` unless the job succeeded.
        """
        *_, status = self.watch(job, timeout)
        if status.state != "succeeded":
            raise JobFailed(status)
        return {task.id: task.output for task in self.tasks(job) if task.output is not None}

    def cancel(self, job: str) -> JobStatus:
        """Stop the job's tasks, and return its final status. One that has ended stays as it is."""
        self._known(job)
        self._exchange.send(JobRequest(job))
        return self._await(job, final=True)

    def tasks(self, job: str) -> list[TaskStatus]:
        """The tasks dispatched so far, with the estimates behind each choice of server."""
        self._known(job)
        return sorted(self._exchange.tasks(job), key=lambda task: task.task)

    def jobs(self) -> list[JobStatus]:
        """Oldest first. A job is kept for a week after it ends."""
        return sorted(self._exchange.statuses(), key=lambda status: status.submitted)

    def servers(self) -> list[ServerLoad]:
        """Each server's last report, with its wait-time matrix."""
        return sorted(self._exchange.servers(), key=lambda load: load.server)

    @cached_property
    def _zone(self) -> str:
        return self._given_zone or only_zone(self._connection)

    @cached_property
    def _exchange(self) -> JobExchange:
        return JobExchange(self._connection, self._zone)

    def _known(self, job: str) -> JobStatus | None:
        """None for a job that no scheduler has taken up yet."""
        if SAFE_NAME.fullmatch(job):
            status = self._exchange.status(job)
            if status or self._exchange.was_sent(job):
                return status
        raise InvalidInput(f"zone {self._zone} has no job {job!r}")

    def _await(self, job: str, final: bool) -> JobStatus:
        with closing(self._exchange.follow(job, time.monotonic() + self._timeout)) as statuses:
            for status in statuses:
                if not final or status.state != "running":
                    return status
        raise TimeoutError(
            f"no scheduler of zone {self._zone} has answered in {self._timeout:g} s. Kafka keeps "
            f"the request for job {job}, and `berth jobs scheduler` will carry it out"
        )
