"""Decisions a second with 20,000 servers and 170,000 running tasks, and with 14 million pending.

The cluster is filled by the simulator. A decision is timed from the ready heap to the finished
order, in CPU time, and every task reads a block that has three replicas.
"""

import gc
import resource
import time
from collections.abc import Iterable

import click
import numpy as np

from allocator.jobs import matching
from allocator.jobs.arrays import Floats
from allocator.jobs.graph import JobGraph
from allocator.jobs.placer import Placer
from allocator.jobs.scheduler import JobScheduler
from allocator.jobs.settings import Settings
from allocator.jobs.view import CPU, MEMORY, ClusterView
from benchmarks.jobs_workload import cluster, replicas
from berth.jobs.simulator import Simulation, Strategy
from berth.jobs.world import Arrival, Server
from schemas.jobs import JobSpec, JobStatus, StageSpec, TaskInput, TaskSpec
from schemas.units import GIB

SERVERS, CORES, RACK_SIZE, RUNNING = 20_000, 10, 40, 170_000
NOW = 60.0
REGULAR_ONLY = Settings(opportunistic_factor=0)


def wide_job(seed: int, servers: list[Server], tasks: int, at_once: int) -> JobSpec:
    random = np.random.default_rng(seed)
    details = tuple(
        TaskSpec(seconds=seconds, inputs=(TaskInput(GIB, replicas(random, servers, RACK_SIZE)),))
        for seconds in random.lognormal(np.log(60), 0.7, tasks).tolist()
    )
    return JobSpec("wide", (StageSpec("map", tasks, 1000, 2 * GIB, tasks=details),), at_once * 1000)


def busy_cluster(servers: list[Server]) -> ClusterView:
    jobs, each = 170, RUNNING // 170
    arrivals = [
        Arrival(f"job{n}", JobGraph(wide_job(n, servers, 2 * each, each)), n * 30 / jobs)
        for n in range(jobs)
    ]
    simulation = Simulation(servers, arrivals, Strategy(Placer, REGULAR_ONLY))
    simulation.run(until=NOW)
    running = sum(host.queue.used_cpu for host in simulation.hosts) // 1000
    print(f"{len(servers)} servers, {running} tasks running")
    return simulation.view


def scheduler_for(name: str, graph: JobGraph, view: ClusterView) -> JobScheduler:
    status = JobStatus(name, name, "running", graph.size, 0.0)
    return JobScheduler(status, graph, view, REGULAR_ONLY)


def microseconds_a_decision(schedulers: Iterable[JobScheduler], now: float) -> float:
    gc.collect()  # What setting up left behind. The collector stays on.
    started = time.process_time()
    decisions = sum(len(scheduler.dispatch(now)) for scheduler in schedulers)
    return (time.process_time() - started) / decisions * 1e6


class Scan:
    """E on every server, in NumPy. `whole` reads each server's matrix, as a decision must.

    `with_known_waits` is handed the waits ready-made, as if all tasks were of one size and no
    decision changed them: a floor for any scan.
    """

    def __init__(self, view: ClusterView, now: float) -> None:
        loads, self._view = view.loads, view
        fits = (loads.step_room[:, :, CPU] >= 1000) & (loads.step_room[:, :, MEMORY] >= 2 * GIB)
        self._wait = np.maximum(np.where(fits, loads.step_time, np.inf).min(axis=1) - now, 0)
        self._now = now

    def with_known_waits(self, task: TaskSpec) -> Floats:
        return self._costs(task, self._wait)

    def whole(self, task: TaskSpec) -> Floats:
        loads = self._view.loads
        fits = (loads.step_room[:, :, CPU] >= 1000) & (loads.step_room[:, :, MEMORY] >= 2 * GIB)
        first = loads.step_time[np.arange(len(fits)), fits.argmax(axis=1)]
        return self._costs(task, np.where(fits[:, -1], np.maximum(first - self._now, 0), np.inf))

    def _costs(self, task: TaskSpec, wait: Floats) -> Floats:
        loads, settings, block = self._view.loads, REGULAR_ONLY, task.inputs[0]
        holders = [self._view.numbers[name] for name in block.servers]
        by_rack = np.full(len(self._view.rack_bytes), block.size_bytes / settings.remote_rate)
        by_rack[loads.rack[holders]] = block.size_bytes / settings.rack_rate
        reading = by_rack[loads.rack]
        reading[holders] = block.size_bytes / settings.local_rate
        risk = 1 + (settings.failure_cost - 1) * loads.failure_rate
        return np.asarray((wait + reading + (task.seconds or 0.0)) * risk)


def speed(servers: list[Server], view: ClusterView, now: float) -> None:
    spec = wide_job(1000, servers, 500, 1)
    scan, tasks = Scan(view, now), spec.stages[0].tasks
    scans = {}
    for method in (scan.whole, scan.with_known_waits):
        started = time.process_time()
        least = np.array([(costs := method(task))[costs.argmin()] for task in tasks])
        scans[method.__name__] = (time.process_time() - started) / len(tasks) * 1e6
        print(f"NumPy scan, {method.__name__}: {scans[method.__name__]:.0f} us a decision")

    placer = scheduler_for("quality", JobGraph(spec), view).placer
    nothing = np.empty((1, 0), np.int32)
    chosen = [placer.choose(np.array([t], np.int32), nothing, now) for t in range(len(tasks))]
    found = np.array([choices.best[0, 0, matching.COST] for choices in chosen])
    print(f"the scan's least E is found for {np.mean(found <= least + 0.002):.1%} of tasks")

    for batch in (1, 10, 100, 1000):
        graphs = [
            JobGraph(wide_job(n, servers, batch, batch)) for n in range(50_000 // (batch + 24))
        ]
        schedulers = [scheduler_for(f"s{n}", graph, view) for n, graph in enumerate(graphs)]
        everyone, nowhere = np.arange(batch, dtype=np.int32), np.empty((batch, 0), np.int32)
        cost = microseconds_a_decision(schedulers, now)
        # The scans only choose, so they are compared with that part too, on fresh schedulers.
        placers = [scheduler_for(f"c{n}", graph, view).placer for n, graph in enumerate(graphs)]
        started = time.process_time()
        for each in placers:
            each.choose(everyone, nowhere, now)
        choice = (time.process_time() - started) / len(placers) / batch * 1e6
        for what, spent in (("decision", cost), ("choice alone", choice)):
            ratios = ", ".join(f"{scans[name] / spent:.1f}x {name}" for name in scans)
            print(f"batches of {batch}, {what}: {spent:.1f} us, {1e6 / spent:,.0f}/s; {ratios}")


def pending(servers: list[Server], view: ClusterView, now: float, jobs: int) -> None:
    """The same number of decisions, in batches of 100, with a hundred times as much pending."""
    costs = []
    for total in (140_000, 14_000_000):
        count = jobs if total > 140_000 else 140
        spec = wide_job(0, servers, total // count, 100)
        schedulers = [scheduler_for(f"p{n}", JobGraph(spec), view) for n in range(count)]
        costs.append(microseconds_a_decision(schedulers[:: count // 140], now))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"{total:,} pending in {count} jobs: {costs[-1]:.1f} us, process peak {peak:.2f} GB")
    print(f"cost ratio {costs[1] / costs[0]:.2f}")


@click.command(help=__doc__)
@click.option("--pending-jobs", default=140, help="Jobs that hold the 14 million; 0 skips that.")
def main(pending_jobs: int) -> None:
    servers = cluster(SERVERS, CORES, RACK_SIZE)
    view = busy_cluster(servers)
    speed(servers, view, NOW)
    if pending_jobs:
        pending(servers, view, NOW, pending_jobs)


if __name__ == "__main__":
    main()
