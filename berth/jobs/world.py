"""What is true in a simulation, as opposed to what its schedulers believe."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from allocator.jobs.graph import JobGraph

# A task's first copy and its duplicate each have their own luck.
DRAWS = 2


class Server(NamedTuple):
    name: str
    rack: str
    cpu: int
    memory: int


class Arrival(NamedTuple):
    job: str
    graph: JobGraph
    time: float = 0.0


@dataclass(frozen=True)
class World:
    """A job's `seconds` are the work that its tasks really need. Schedulers are told otherwise."""

    seed: int = 0
    # Estimates are off by two log-normal factors of this sigma: the stage's, and the task's own.
    estimate_error: float = 0.3
    # This part of all tasks, and of their duplicates, run slower, by a factor between these.
    straggler_rate: float = 0.02
    straggler_slowdown: tuple[float, float] = (2.0, 10.0)
    # Servers report this often, and a report takes as long again to reach the view.
    report_seconds: float = 1.0
    message_seconds: float = 0.01
    # What a regular task loses when others must be stopped before it starts.
    displace_seconds: float = 0.1
    # How long a dead server stays in the view.
    detect_seconds: float = 10.0
    suspend: bool = False


class Luck:
    """One job's random draws. They follow the task, so every scheduler meets the same ones."""

    def __init__(self, arrival: Arrival, world: World) -> None:
        graph = arrival.graph
        random = np.random.default_rng([world.seed, zlib.crc32(arrival.job.encode())])
        errors = random.normal(size=len(graph.stages))[graph.stage] + random.normal(size=graph.size)
        self.believed = graph.with_estimates(graph.seconds * np.exp(world.estimate_error * errors))
        slowdown = random.uniform(*world.straggler_slowdown, size=(graph.size, DRAWS))
        straggles = random.random((graph.size, DRAWS)) < world.straggler_rate
        self._slowdown = np.where(straggles, slowdown, 1.0)
        self._seconds = graph.seconds
        self._running = np.zeros(graph.size, np.int64)

    def start(self, task: int, read_seconds: float) -> float:
        """How long a copy that starts now will take."""
        slowdown = self._slowdown[task, self._running[task] % DRAWS]
        self._running[task] += 1
        return float((self._seconds[task] + read_seconds) * slowdown)

    def stop(self, task: int) -> None:
        """A copy that merely replaces a stopped one inherits its luck, good or bad."""
        self._running[task] -= 1
