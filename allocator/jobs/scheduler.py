"""The scheduler of one job."""

import zlib
from collections.abc import Iterable

import numpy as np

from allocator.jobs import matching
from allocator.jobs.copies import Attempts, Copy
from allocator.jobs.correction import (
    backlog_seconds,
    can_wait,
    doubtful_seconds_left,
    is_clearly_better,
)
from allocator.jobs.flight import Flight
from allocator.jobs.graph import JobGraph
from allocator.jobs.placer import Placer
from allocator.jobs.ready import LAST_RANK, ReadyTasks
from allocator.jobs.settings import Settings
from allocator.jobs.view import ClusterView
from schemas.jobs import JobState, JobStatus, TaskOrder, TaskReport, TaskStatus

UNLIMITED = 2**62


class JobScheduler:
    """Feed it reports with `hear`, call `review` about once a second, and `dispatch` after either.

    `status` and the records from `take_changes` are all that it needs to resume after a crash.
    """

    def __init__(
        self,
        status: JobStatus,
        graph: JobGraph,
        view: ClusterView,
        settings: Settings,
        *,
        saved: Iterable[TaskStatus] = (),
        placer: type[Placer] = Placer,
        seed: int = 0,
    ) -> None:
        self.status, self.graph = status, graph
        self._view, self._settings = view, settings
        self.placer = placer(graph, view, settings, zlib.crc32(f"{seed}/{status.job}".encode()))
        self._flight = Flight(status.job, graph, view, self.placer)
        self._finished: list[TaskStatus] = []
        # Ready tasks that no server has room for. They stand aside until the next review.
        self._parked: list[int] = []
        self._scatter_paused = False
        self._ready = self._resume(saved)

    @property
    def running(self) -> bool:
        return self.status.state == "running"

    def dispatch(self, now: float) -> list[TaskOrder]:
        """Fill the guaranteed allocation, then use idle room. Return all orders not yet sent."""
        if self.running and self._view.task_cpu:
            self._fill_allocation(now)
            self._scatter(now)
        orders, self._flight.orders = self._flight.orders, []
        return orders

    def hear(self, report: TaskReport, now: float) -> None:
        """Take in a server's report. One about a copy that no longer counts is ignored."""
        copy = self._flight.find(report.task, report.copy)
        if copy is None:
            return
        self.placer.bookings.seen(copy.booking, report.time)
        self._flight.changed.add(copy.task)
        if report.event == "queued":
            copy.expected_start = now + report.seconds
        elif report.event == "started":
            self._started(copy, now - report.seconds)
        elif report.event == "finished":
            self._finish(copy, report, now)
        else:
            self._flight.forget(copy)
            if report.event == "failed":
                self._failed(copy, report, now)
            elif copy.opportunistic:
                # The view promised idle room that is not there: wait for a fresher one.
                self._scatter_paused = True
            self._retry(copy.task)

    def review(self, now: float) -> None:
        """Look again at every copy in flight, with the view as it is now."""
        if not self.running:
            return
        for task in self._parked:
            self._ready.add(task)
        self._parked, self._scatter_paused = [], False
        self.status.reason = "" if self._view.task_cpu else "no live server has room for tasks"
        copies, doubts = self._flight.copies(), []
        backlog = backlog_seconds(copies, len(self._ready))
        for copy in copies:
            if not self.running:
                return
            if self._is_lost(copy):
                self._lose(copy, now)
            elif copy.opportunistic:
                if copy.started is None and now - copy.sent > self._settings.opportunistic_patience:
                    self._withdraw(copy)
            elif self._may_duplicate(copy, backlog, now):
                left = doubtful_seconds_left(copy, self.placer, self._settings, now)
                if left:
                    doubts.append((self.graph.rank[copy.task], left, copy))
        for _, left, copy in sorted(doubts, key=lambda doubt: doubt[0]):
            self._consider_duplicate(copy, left, now)

    def end(self, state: JobState, reason: str, now: float) -> None:
        if self.running:
            for copy in self._flight.copies():
                self._flight.cancel(copy)
            self.status.state, self.status.reason, self.status.ended = state, reason, now

    def take_changes(self) -> list[TaskStatus]:
        """The tasks that have changed since the last call."""
        flight = self._flight
        unfinished = [self._task_status(task) for task in flight.changed if task in flight.attempts]
        changes, self._finished = self._finished + unfinished, []
        flight.changed.clear()
        return changes

    def take_finished(self) -> list[TaskStatus]:
        """The cheap part of `take_changes`, for a caller that will never resume."""
        self._flight.changed.clear()
        finished, self._finished = self._finished, []
        return finished

    def _guarantee(self) -> int:
        if not self._settings.use_allocations:
            return UNLIMITED
        default = int(self._view.task_cpu * self._settings.default_share)
        return self.graph.guaranteed_cpu or default

    def _fill_allocation(self, now: float) -> None:
        """Give freed allocation to the most urgent task, whether it is ready or opportunistic."""
        flight, guarantee = self._flight, self._guarantee()
        while flight.regular_cpu < guarantee or not flight.regular_cpu:
            # Even a task larger than the whole allocation must run some time: it runs alone.
            alone = not flight.regular_cpu
            budget = guarantee - flight.regular_cpu
            rank = min(flight.opportunistic, default=LAST_RANK)
            if rank < self._ready.first_rank:
                copy = flight.opportunistic[rank]
                if copy.cpu > budget and not alone:
                    return
                if copy.started is None:
                    self._withdraw(copy)
                else:
                    flight.upgrade(copy)
                continue
            tasks = self._ready.take(budget, rank)
            if alone and not len(tasks):
                tasks = self._ready.take(UNLIMITED, rank, most=1)
            if not len(tasks):
                return
            choices = self.placer.choose(tasks, flight.servers_to_avoid(tasks), now)
            if unplaced := flight.send(tasks, choices, False, now):
                self._parked += unplaced
                self.status.reason = f"no live server has room for {self.graph.needs(unplaced[0])}"

    def _scatter(self, now: float) -> None:
        if not len(self._ready) or self._scatter_paused:
            return
        flight, settings, guarantee = self._flight, self._settings, self._guarantee()
        share = min(settings.opportunistic_factor * guarantee, UNLIMITED) - flight.opportunistic_cpu
        queue = settings.opportunistic_queue_factor * guarantee - flight.opportunistic_queued_cpu
        tasks = self._ready.take(int(min(share, queue)))
        if not len(tasks) and not flight.opportunistic_queued_cpu:
            tasks = self._ready.take(int(share), most=1)
        if len(tasks):
            choices = self.placer.scatter(tasks, flight.servers_to_avoid(tasks), now)
            for task in flight.send(tasks, choices, True, now):
                self._ready.add(task)
                self._scatter_paused = True

    def _consider_duplicate(self, copy: Copy, seconds_left: float, now: float) -> None:
        flight = self._flight
        # A duplicate of a running task may overdraw the allocation, but only one at a time.
        overdrawn = flight.regular_cpu > max(self._guarantee(), copy.cpu)
        if not self.running or (copy.started is not None and overdrawn):
            return
        tasks = np.array([copy.task], np.int32)
        choices = self.placer.choose(tasks, flight.servers_to_avoid(tasks), now)
        if is_clearly_better(choices.best[0, 0, matching.SCORE], seconds_left, self._settings):
            flight.send(tasks, choices, False, now)
            self.status.duplicates += 1

    def _started(self, copy: Copy, since: float) -> None:
        self._flight.mark_started(copy, since)
        self.placer.note_start(copy.server)
        for other in list(self._flight.attempts[copy.task].copies):
            # Where two copies raced for a start, the one still queued has lost its purpose.
            if other.started is None:
                self._flight.cancel(other)

    def _finish(self, copy: Copy, report: TaskReport, now: float) -> None:
        flight, task = self._flight, copy.task
        flight.forget(copy)
        for other in list(flight.attempts[task].copies):
            flight.cancel(other)
        status = self._task_status(task)
        del flight.attempts[task]
        status.finished = copy.record(self._view.names)
        status.finished.started, status.finished.ended = now - report.seconds, now
        status.output = report.output if self.graph.is_final(task) else None
        self._finished.append(status)
        self.placer.note_finish(task, copy.server, report.seconds - copy.initialization)
        self._ready.add_children_of(task)
        self.status.tasks_finished += 1
        if self.status.tasks_finished == self.graph.size:
            self.end("succeeded", "", now)

    def _failed(self, copy: Copy, report: TaskReport, now: float) -> None:
        attempts = self._flight.attempts[copy.task]
        attempts.failures += 1
        attempts.failed_on += (copy.server,)
        if attempts.failures >= self.graph.max_attempts and not attempts.copies:
            reason = (
                f"task {self.graph.task_id(copy.task)!r} failed {attempts.failures} times, last on "
                f"{self._view.names[copy.server]} with exit status {report.exit_status}"
            )
            self.end("failed", f"{reason}: {report.output}".strip().rstrip(":"), now)

    def _is_lost(self, copy: Copy) -> bool:
        view = self._view
        return not view.alive[copy.server] or view.incarnations[copy.server] != copy.incarnation

    def _may_duplicate(self, copy: Copy, backlog: float, now: float) -> bool:
        if not self._settings.use_correction or can_wait(copy, backlog, now):
            return False
        attempts = self._flight.attempts[copy.task]
        return len(attempts.copies) == 1 and attempts.failures < self.graph.max_attempts

    def _lose(self, copy: Copy, now: float) -> None:
        # The order is for a server that was only cut off, and comes back.
        self._withdraw(copy)
        attempts = self._flight.attempts[copy.task]
        attempts.losses += 1
        if attempts.losses >= self._settings.max_losses:
            task = self.graph.task_id(copy.task)
            self.end("failed", f"{attempts.losses} servers died under task {task!r}", now)

    def _withdraw(self, copy: Copy) -> None:
        self._flight.cancel(copy)
        self._retry(copy.task)

    def _retry(self, task: int) -> None:
        if not self._flight.attempts[task].copies:
            self._ready.add(task)

    def _task_status(self, task: int) -> TaskStatus:
        graph, names, attempts = self.graph, self._view.names, self._flight.attempts[task]
        return TaskStatus(
            self.status.job,
            task,
            graph.task_id(task),
            graph.stages[graph.stage[task]].name,
            copies=tuple(copy.record(names) for copy in attempts.copies),
            dispatches=attempts.dispatches,
            failures=attempts.failures,
            losses=attempts.losses,
            failed_on=tuple(names[server] for server in attempts.failed_on),
        )

    def _resume(self, saved: Iterable[TaskStatus]) -> ReadyTasks:
        numbers, flight = self._view.numbers, self._flight
        finished = []
        for status in sorted(saved, key=lambda s: (s.finished and s.finished.ended) or 0.0):
            task = status.task
            if done := status.finished:
                seconds = (done.ended or 0.0) - (done.started or 0.0)
                server = numbers.get(done.server, -1)
                self.placer.note_finish(task, server, seconds - done.estimates[0].initialization)
                if server >= 0:
                    self.placer.note_start(server)
                finished.append(task)
                continue
            failed_on = tuple(numbers[name] for name in status.failed_on if name in numbers)
            attempts = Attempts([], status.dispatches, status.failures, status.losses, failed_on)
            flight.attempts[task] = attempts
            for record in status.copies:
                if record.server in numbers:
                    cpu = int(self.graph.cpu[task])
                    flight.adopt(
                        Copy.from_record(record, task, numbers[record.server], cpu), attempts
                    )
        return ReadyTasks(self.graph, finished, [copy.task for copy in flight.copies()])
