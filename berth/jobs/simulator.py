"""A discrete-event simulation around the same schedulers and queues that run live."""

import heapq
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from allocator.jobs.baselines import LeastLoadedPlacer, RandomPlacer
from allocator.jobs.placer import Placer
from allocator.jobs.scheduler import JobScheduler
from allocator.jobs.server import Entry, ServerQueue
from allocator.jobs.settings import Settings
from allocator.jobs.validation import InvalidJob
from allocator.jobs.view import ClusterView
from berth.jobs.world import Arrival, Luck, Server, World
from schemas.jobs import JobStatus, ServerLoad, TaskOrder, TaskReport, TaskStatus

# A busy server on which nothing has changed reports once in this many rounds.
HEARTBEAT_ROUNDS = 5
# Jobs are given up after this long with nothing running and nothing due.
STALL_SECONDS = 60.0


class Strategy(NamedTuple):
    placer: type[Placer]
    settings: Settings


UNTHROTTLED = Settings(use_allocations=False)
STRATEGIES = {
    "apollo": Strategy(Placer, Settings()),
    "least-loaded": Strategy(LeastLoadedPlacer, replace(UNTHROTTLED, use_correction=False)),
    "random": Strategy(RandomPlacer, replace(UNTHROTTLED, use_correction=False)),
}


@dataclass
class Outcome:
    jobs: list[JobStatus] = field(default_factory=list)
    tasks: list[TaskStatus] = field(default_factory=list)
    # At each round of reports: the time, and the part of all CPU that running tasks hold.
    utilization: list[tuple[float, float]] = field(default_factory=list)
    # From a regular task's first arrival at a server to the start of any copy of it.
    queue_seconds: list[float] = field(default_factory=list)
    # When each task first reached a server, if it came as a regular one.
    regular_since: dict[tuple[str, int], float] = field(default_factory=dict)
    # Millicore-seconds spent on copies that were stopped.
    wasted_cpu_seconds: float = 0.0

    @property
    def mean_job_seconds(self) -> float:
        return float(np.mean([(job.ended or 0.0) - job.submitted for job in self.jobs]))

    @property
    def duplicates(self) -> int:
        return sum(job.duplicates for job in self.jobs)


@dataclass
class _Job:
    scheduler: JobScheduler
    luck: Luck
    # When each server has, or will have, the job's program.
    warm_at: dict[int, float] = field(default_factory=dict)
    queued_at: dict[int, float] = field(default_factory=dict)


class Simulation:
    """Raises `InvalidJob` if a task fits no server."""

    def __init__(
        self,
        servers: Sequence[Server],
        arrivals: Sequence[Arrival],
        strategy: Strategy = STRATEGIES["apollo"],
        world: World | None = None,
    ) -> None:
        self.now = 0.0
        self.world = world or World()
        self.outcome = Outcome()
        self.view = ClusterView()
        self.jobs: dict[str, _Job] = {}
        self.hosts = [_Host(self, number, server) for number, server in enumerate(servers)]
        self._strategy = strategy
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._sequence = itertools.count()
        self._unfinished = 0
        self._total_cpu = max(sum(server.cpu for server in servers), 1)
        self._reports_in_transit: list[tuple[_Host, ServerLoad]] = []
        self._rounds = 0
        self._last_busy = 0.0
        for host in self.hosts:
            self.view.update(host.queue.load(0.0), 0.0)
        for arrival in arrivals:
            self.submit(arrival)
        self.at(self.world.report_seconds, self._round)

    def submit(self, arrival: Arrival) -> None:
        try:
            arrival.graph.check_fits(*self.view.machine_sizes())
        except InvalidJob as error:
            raise InvalidJob(f"{arrival.job}: {error}") from None
        self._unfinished += 1
        self.at(arrival.time, self._start_job, arrival)

    def at(self, time: float, action: Callable[..., None], *arguments: Any) -> None:
        heapq.heappush(self._events, (time, next(self._sequence), action, arguments))

    def crash_server(self, time: float, name: str) -> None:
        server = self.view.numbers[name]
        self.at(time, self.hosts[server].crash)
        self.at(time + self.world.detect_seconds, self.view.mark_dead, server)

    def set_vm_usage(self, time: float, name: str, cpu: int, memory: int) -> None:
        self.at(time, self.hosts[self.view.numbers[name]].set_vm_usage, cpu, memory)

    def run(self, until: float = np.inf, progress: Callable[[int], Any] | None = None) -> Outcome:
        """Run until every job has ended. `progress` is given the tasks finished since its last."""
        tasks, counted = self.outcome.tasks, len(self.outcome.tasks)
        while self._unfinished and self._events[0][0] <= until:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
            if progress and len(tasks) > counted:
                progress(len(tasks) - counted)
                counted = len(tasks)
        return self.outcome

    def deliver(self, report: TaskReport) -> None:
        if job := self.jobs.get(report.job):
            job.scheduler.hear(report, self.now)
            self._dispatch(job.scheduler)

    def _start_job(self, arrival: Arrival) -> None:
        graph, luck = arrival.graph, Luck(arrival, self.world)
        status = JobStatus(arrival.job, graph.name, "running", graph.size, self.now)
        placer, settings = self._strategy
        scheduler = JobScheduler(
            status, luck.believed, self.view, settings, placer=placer, seed=self.world.seed
        )
        self.jobs[arrival.job] = _Job(scheduler, luck)
        self.outcome.jobs.append(status)
        self._dispatch(scheduler)

    def _dispatch(self, scheduler: JobScheduler) -> None:
        arrives = self.now + self.world.message_seconds
        for order in scheduler.dispatch(self.now):
            self.at(arrives, self.hosts[self.view.numbers[order.server]].obey, order)
        self.outcome.tasks += scheduler.take_finished()
        if not scheduler.running:
            del self.jobs[scheduler.status.job]
            self._unfinished -= 1

    def _round(self) -> None:
        for host, load in self._reports_in_transit:
            if host.alive:
                self.view.update(load, load.time)
        self._rounds += 1
        self._reports_in_transit, used = [], 0
        for host in self.hosts:
            if not host.alive:
                continue
            used += host.queue.used_cpu
            heartbeat = (self._rounds + host.number) % HEARTBEAT_ROUNDS == 0
            if host.changed or (heartbeat and host.queue.used_cpu):
                self._reports_in_transit.append((host, host.queue.load(self.now)))
                host.changed = False
        self.outcome.utilization.append((self.now, used / self._total_cpu))

        if self._events:
            self._last_busy = self.now
        stalled = self.now - self._last_busy > STALL_SECONDS + 3 * self.world.report_seconds
        for job in list(self.jobs.values()):
            if stalled:
                job.scheduler.end("failed", job.scheduler.status.reason, self.now)
            job.scheduler.review(self.now)
            self._dispatch(job.scheduler)
        self.at(self.now + self.world.report_seconds, self._round)


class _Host:
    """Stands in for a worker: a task is an event at the time it will end."""

    def __init__(self, simulation: Simulation, number: int, server: Server) -> None:
        self.number, self.alive, self.changed = number, True, False
        self.queue = ServerQueue(*server, self, suspend=simulation.world.suspend)
        self._simulation = simulation
        self._ends: dict[Entry, float] = {}
        self._seconds_left: dict[Entry, float] = {}

    def obey(self, order: TaskOrder) -> None:
        simulation = self._simulation
        job = simulation.jobs.get(order.job)
        if job and order.run and not order.run.opportunistic:
            job.queued_at.setdefault(order.task, simulation.now)
            if order.copy == 0:
                simulation.outcome.regular_since[order.job, order.task] = simulation.now
        if self.alive:
            self.changed = True
            self.queue.obey(order, simulation.now)

    def crash(self) -> None:
        self.alive = False

    def set_vm_usage(self, cpu: int, memory: int) -> None:
        if self.alive:
            self.changed = True
            self.queue.set_vm_usage(cpu, memory, self._simulation.now)

    def start(self, entry: Entry, displaces: bool) -> None:
        simulation, (name, task, _) = self._simulation, entry.key
        job = simulation.jobs.get(name)
        if job is None:
            return  # The job has ended, and the order to cancel is on its way.
        begins = simulation.now + displaces * simulation.world.displace_seconds
        if task in job.queued_at:
            simulation.outcome.queue_seconds.append(begins - job.queued_at.pop(task))
        warm_at = job.warm_at.setdefault(self.number, begins + job.scheduler.graph.startup_seconds)
        reading = job.scheduler.placer.read_seconds(task, self.number)
        self._end_at(entry, max(begins, warm_at) + job.luck.start(task, reading))

    def stop(self, entry: Entry) -> None:
        self._ends.pop(entry, None)
        self._seconds_left.pop(entry, None)
        simulation = self._simulation
        if job := simulation.jobs.get(entry.key[0]):
            job.luck.stop(entry.key[1])
        simulation.outcome.wasted_cpu_seconds += entry.run.cpu_millis * entry.seconds_run(
            simulation.now
        )

    def suspend(self, entry: Entry) -> None:
        self._seconds_left[entry] = self._ends.pop(entry, np.inf) - self._simulation.now

    def resume(self, entry: Entry) -> None:
        self._end_at(entry, self._simulation.now + self._seconds_left.pop(entry))

    def report(self, report: TaskReport) -> None:
        simulation = self._simulation
        simulation.at(simulation.now + simulation.world.message_seconds, simulation.deliver, report)

    def _end_at(self, entry: Entry, time: float) -> None:
        self._ends[entry] = time
        self._simulation.at(time, self._exit, entry)

    def _exit(self, entry: Entry) -> None:
        now = self._simulation.now
        if self.alive and self._ends.get(entry) == now:
            del self._ends[entry]
            self.changed = True
            self.queue.exited(entry, now)
