"""What one job's scheduler knows that bears on where a task should run."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from allocator.jobs import matching
from allocator.jobs.arrays import Floats, Indexes
from allocator.jobs.bookings import Bookings
from allocator.jobs.graph import NOWHERE, REPLICAS, JobGraph
from allocator.jobs.locality import Data, Rates, Tally, read_seconds_on
from allocator.jobs.settings import Settings
from allocator.jobs.view import ClusterView

# A shuffle is tracked on the servers that hold most of it. The rest counts as remote.
SHUFFLE_SERVERS = 16
SHORTEST_SECONDS = 0.01
# The job's own estimate for a stage counts as this many finished tasks.
PRIOR_TASKS = 0.25


class Choices(NamedTuple):
    """For each task, its best candidates (see `matching`) and its row for `Bookings`."""

    best: Floats
    bookings: Floats


class Placer:
    """Chooses servers by estimated completion time, and learns from finished tasks."""

    def __init__(self, graph: JobGraph, view: ClusterView, settings: Settings, seed: int) -> None:
        self.bookings = Bookings()
        self._graph, self._view, self._settings = graph, view, settings
        self._rates = Rates(settings.local_rate, settings.rack_rate, settings.remote_rate)
        self._random_state = np.array([seed], np.int64)
        stages = len(graph.stages)
        self._data = Data(
            *graph.inputs,
            np.full(graph.size + len(graph.named_servers), NOWHERE, np.int32),
            graph.stage,
            np.full((stages, SHUFFLE_SERVERS + 1), NOWHERE, np.int32),
            np.zeros((stages, SHUFFLE_SERVERS + 1)),
        )
        most_inputs = int(np.diff(graph.inputs.first).max())
        self._holders = np.empty(REPLICAS * most_inputs + SHUFFLE_SERVERS, np.int32)
        self._locate_named_servers()
        self._warm = np.zeros(0, bool)
        self._finished = [0] * stages
        self._log_errors = [0.0] * stages
        self._scale = np.ones(stages)
        self._judged = self._well_judged = 0

    def choose(self, tasks: Indexes, avoid: Indexes, now: float) -> Choices:
        """The least E for each task, each counting the others. Nothing is booked yet."""
        booked = self.bookings.current(self._view.loads)
        return Choices(*matching.match(self._search(now), self._batch(tasks, avoid), booked))

    def scatter(self, tasks: Indexes, avoid: Indexes, now: float) -> Choices:
        booked = self.bookings.current(self._view.loads)
        return Choices(*matching.scatter(self._search(now), self._batch(tasks, avoid), booked))

    def run_seconds(self, task: int, server: int) -> float:
        """R, as best known now."""
        return self.compute_seconds(task) + self.read_seconds(task, server)

    def compute_seconds(self, task: int) -> float:
        graph = self._graph
        return float(max(graph.seconds[task], SHORTEST_SECONDS) * self._scale[graph.stage[task]])

    def read_seconds(self, task: int, server: int) -> float:
        rack = self._view.loads.rack
        return read_seconds_on(self._data, task, server, rack, self._tally(), self._rates)

    def slow_factor(self, task: int) -> float:
        """How far past its estimate a task must be before the server, not the guess, is blamed."""
        if self._finished[self._graph.stage[task]]:
            return self._settings.slow_factor
        trusted = self._judged > 0 and self._well_judged >= 0.75 * self._judged
        return self._settings.slow_factor_unrefined if trusted else math.inf

    def note_start(self, server: int) -> None:
        if self._graph.startup_seconds:
            if server >= len(self._warm):
                self._warm = np.pad(self._warm, (0, len(self._view) - len(self._warm)))
            self._warm[server] = True

    def note_finish(self, task: int, server: int, seconds: float) -> None:
        """Record where the output lies, and refine R for the stage.

        `seconds` leaves out initialization. The mean is geometric, so one straggler counts little.
        """
        graph, stage = self._graph, int(self._graph.stage[task])
        reading = self.read_seconds(task, server) if server != NOWHERE else 0.0
        computing = max(seconds - reading, seconds / 10, SHORTEST_SECONDS)
        error = math.log(computing / max(graph.seconds[task], SHORTEST_SECONDS))
        self._judged += 1
        self._well_judged += error < math.log(2)
        self._finished[stage] += 1
        self._log_errors[stage] += error
        self._scale[stage] = math.exp(
            self._log_errors[stage] / (self._finished[stage] + PRIOR_TASKS)
        )
        self._data.location[task] = server
        if self._finished[stage] == graph.stages[stage].size:
            for number, child in enumerate(graph.stages):
                if stage in child.after:
                    self._locate_shuffle(number)

    def _locate_shuffle(self, number: int) -> None:
        stage = self._graph.stages[number]
        held: Counter[int] = Counter()
        for parent in (self._graph.stages[parent] for parent in stage.after):
            where = self._data.location[parent.first : parent.first + parent.size]
            for server, tasks in Counter(where.tolist()).items():
                held[server] += tasks * parent.output_bytes
        parts = held.most_common(SHUFFLE_SERVERS)
        parts.append((NOWHERE, held.total() - sum(size for _, size in parts)))
        self._data.shuffle_bytes[number] = 0
        for part, (server, size) in enumerate(parts):
            self._data.shuffle_server[number, part] = server
            self._data.shuffle_bytes[number, part] = size / stage.size

    def _batch(self, tasks: Indexes, avoid: Indexes) -> matching.Batch:
        graph = self._graph
        scale = self._scale[graph.stage[tasks]]
        seconds = np.maximum(graph.seconds[tasks], SHORTEST_SECONDS) * scale
        return matching.Batch(
            tasks, graph.cpu[tasks], graph.memory[tasks], seconds, graph.path[tasks], avoid
        )

    def _search(self, now: float) -> matching.Search:
        view, settings = self._view, self._settings
        terms = matching.Terms(
            float(now),
            float(self._graph.startup_seconds),
            settings.failure_cost,
            settings.use_locality,
            self._rates,
        )
        return matching.Search(
            view.loads,
            view.racks(),
            view.lightly_loaded(),
            self._warm,
            self._data,
            self._tally(),
            terms,
            self._random_state,
        )

    def _tally(self) -> Tally:
        if self._servers_known != len(self._view):
            self._locate_named_servers()
        return Tally(self._view.server_bytes, self._view.rack_bytes, self._holders)

    def _locate_named_servers(self) -> None:
        """Servers that the job names may join the view at any time."""
        graph, numbers = self._graph, self._view.numbers
        located = self._data.location[graph.size :]
        unknown = np.flatnonzero(located == NOWHERE)
        located[unknown] = [numbers.get(graph.named_servers[n], NOWHERE) for n in unknown.tolist()]
        self._servers_known = len(numbers)
