"""The jobs of one partition: their schedulers, and the changes that must be saved. No Kafka."""

import logging

from allocator.jobs.graph import JobGraph
from allocator.jobs.scheduler import JobScheduler
from allocator.jobs.settings import Settings
from allocator.jobs.validation import InvalidJob
from allocator.jobs.view import ClusterView
from schemas.codec import codec
from schemas.jobs import (
    JobChange,
    JobPositions,
    JobRequest,
    JobSpec,
    JobStatus,
    TaskOrder,
    TaskReport,
    TaskStatus,
)
from state.jobs import POSITIONS_KEY, JobStore, spec_key, status_key, task_key
from streams.jobs.records import check_length

log = logging.getLogger(__name__)

KEEP_SECONDS = 7 * 24 * 3600
EXPIRY_ROUND_SECONDS = 3600
# Keeps a status, whatever text went into it, far below the broker's limit.
MAX_REASON = 4000


class JobPartition:
    def __init__(
        self, store: JobStore, view: ClusterView, settings: Settings, missed_reports: bool = False
    ) -> None:
        """With `missed_reports`, what was in flight may never be heard of, so it runs again."""
        self.positions = store.positions()
        self._store, self._view, self._settings = store, view, settings
        self._schedulers: dict[str, JobScheduler] = {}
        self._changes: dict[bytes, bytes | None] = {}
        self._saved_status: dict[str, bytes] = {}
        self._touched: set[str] = set()
        # Jobs that came while no server was known, so that their sizes could not be judged.
        self._unjudged: set[str] = set()
        self._next_expiry = 0.0
        for status in store.statuses():
            if status.state == "running" and (spec := store.spec(status.job)):
                saved = store.tasks(status.job)
                for task in saved if missed_reports else ():
                    task.copies = ()
                self._schedulers[status.job] = JobScheduler(
                    status, JobGraph(spec), view, settings, saved=saved
                )
                if not saved:
                    self._unjudged.add(status.job)

    @property
    def running(self) -> int:
        return len(self._schedulers)

    def request(self, request: JobRequest, now: float) -> None:
        job = request.job
        if request.spec is None:
            if scheduler := self._schedulers.get(job):
                scheduler.end("cancelled", "", now)
                self._touched.add(job)
        elif not (
            job in self._schedulers or status_key(job) in self._changes or self._store.has(job)
        ):
            self._submit(job, request.spec, now)

    def hear(self, report: TaskReport, now: float) -> None:
        if scheduler := self._schedulers.get(report.job):
            scheduler.hear(report, now)
            self._touched.add(report.job)

    def review(self, now: float) -> None:
        for scheduler in self._schedulers.values():
            scheduler.review(now)
        self._touched.update(self._schedulers)
        if now >= self._next_expiry:
            self._next_expiry = now + EXPIRY_ROUND_SECONDS
            self._expire(now)

    def step(self, now: float) -> tuple[list[TaskOrder], dict[bytes, bytes | None]]:
        """Dispatch. The orders and changes must be committed together, or this object dropped."""
        orders = []
        for job in self._touched:
            scheduler = self._schedulers[job]
            if job in self._unjudged and len(self._view):
                self._judge(scheduler, now)
            orders += scheduler.dispatch(now)
            for task in scheduler.take_changes():
                self._changes[task_key(job, task.task)] = _encoded(task)
            self._save_status(scheduler.status)
            if not scheduler.running:
                self._changes[spec_key(job)] = None
                self._unjudged.discard(job)
                del self._schedulers[job], self._saved_status[job]
        self._touched.clear()
        changes, self._changes = self._changes, {}
        if changes:
            changes[POSITIONS_KEY] = _encoded(self.positions)
        return orders, changes

    def _submit(self, job: str, spec: JobSpec, now: float) -> None:
        status = JobStatus(job, spec.name[:MAX_REASON], "running", 0, now)
        try:
            check_length(encoded := _encoded(spec))
            graph = JobGraph(spec)
        except InvalidJob as error:
            status.state, status.ended, status.reason = "refused", now, str(error)
            self._save_status(status)
            del self._saved_status[job]
            return
        status.tasks = graph.size
        self._schedulers[job] = JobScheduler(status, graph, self._view, self._settings)
        self._changes[spec_key(job)] = encoded
        self._touched.add(job)
        self._unjudged.add(job)

    def _judge(self, scheduler: JobScheduler, now: float) -> None:
        self._unjudged.remove(scheduler.status.job)
        try:
            scheduler.graph.check_fits(*self._view.machine_sizes())
        except InvalidJob as error:
            scheduler.end("refused", str(error), now)

    def _save_status(self, status: JobStatus) -> None:
        status.reason = status.reason[:MAX_REASON]
        encoded = _encoded(status)
        if self._saved_status.get(status.job) != encoded:
            self._saved_status[status.job] = self._changes[status_key(status.job)] = encoded
            if status.state != "running":
                log.info("job %s %s %s", status.job, status.state, status.reason)

    def _expire(self, now: float) -> None:
        for status in self._store.statuses():
            if status.ended is not None and now - status.ended > KEEP_SECONDS:
                for task in self._store.tasks(status.job):
                    self._changes[task_key(status.job, task.task)] = None
                self._changes[status_key(status.job)] = None


def _encoded(item: JobSpec | JobStatus | TaskStatus | JobPositions) -> bytes:
    return codec(JobChange).encode(JobChange(item))
