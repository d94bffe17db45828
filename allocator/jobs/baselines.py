"""Placers to compare with. They read the same stale view, and count their own dispatches too."""

import numpy as np

from allocator.jobs import bookings, matching
from allocator.jobs.arrays import Amounts, Floats, Indexes
from allocator.jobs.graph import JobGraph
from allocator.jobs.placer import Choices, Placer
from allocator.jobs.settings import Settings
from allocator.jobs.view import CPU, MEMORY, ClusterView


class RandomPlacer(Placer):
    """Any server on which the task fits."""

    def __init__(self, graph: JobGraph, view: ClusterView, settings: Settings, seed: int) -> None:
        super().__init__(graph, view, settings, seed)
        self._random = np.random.default_rng(seed)

    def choose(self, tasks: Indexes, avoid: Indexes, now: float) -> Choices:
        loads, graph = self._view.loads, self._graph
        undo = bookings.lay_over(loads, self.bookings.current(loads), 0)
        idle, capacity = loads.idle.copy(), loads.step_room[:, -1]
        bookings.take_off(loads, undo)
        best = np.full((len(tasks), 1, matching.SCORE + 1), -1.0)
        rows = np.empty((len(tasks), bookings.SEEN + 1))
        for item, task in enumerate(tasks.tolist()):
            cpu, memory = graph.cpu[task], graph.memory[task]
            fits = (capacity[:, CPU] >= cpu) & (capacity[:, MEMORY] >= memory)
            load = np.where(fits, self._load(idle, capacity), np.inf)
            avoided = avoid[item][avoid[item] >= 0]
            load[avoided] += matching.AVOIDED_SECONDS
            server, run = -1, 0.0
            if fits.any():
                least = np.flatnonzero(load == load.min())
                server = int(least[self._random.integers(len(least))])
                run = self.run_seconds(task, server)
                idle[server] -= cpu, memory
                best[item, 0] = server, 0.0, 0.0, run, run, run
            bookings.fill(rows[item], server, cpu, memory, run, float(now))
        return Choices(best, rows)

    def _load(self, idle: Amounts, capacity: Amounts) -> Floats:
        return np.zeros(len(idle))


class LeastLoadedPlacer(RandomPlacer):
    """The least running and queued demand for its size, in whichever resource is scarcer."""

    def _load(self, idle: Amounts, capacity: Amounts) -> Floats:
        used = (capacity - idle) / np.maximum(capacity, 1)
        return np.asarray(np.maximum(used[:, CPU], used[:, MEMORY]), np.float64)
