"""The resource monitor's view of the cluster: every server's last report, as columns."""

from typing import NamedTuple

import numpy as np

from allocator.jobs.arrays import Amounts, Floats, Indexes
from allocator.jobs.waits import MAX_STEPS, thinned
from schemas.jobs import ServerLoad

CPU, MEMORY = 0, 1
# The lightly loaded servers are this part of the cluster.
LIGHT_PART = 8


class Loads(NamedTuple):
    """What compiled code reads, a row for each server. A dead server has no room at any step.

    `step_time` and `step_room` are the wait-time matrix, padded with its last step, and with
    times by the monitor's clock. `reported` is by the server's own clock.
    """

    step_time: Floats
    step_room: Amounts
    idle: Amounts
    failure_rate: Floats
    reported: Floats
    rack: Indexes


class Racks(NamedTuple):
    """The servers of rack r are `members[first[r]:first[r + 1]]`."""

    first: Indexes
    members: Indexes


class ClusterView:
    """Shared by all the schedulers of a process. A server keeps its number for ever."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.numbers: dict[str, int] = {}
        self.incarnations: list[int] = []
        self.alive: list[bool] = []
        self.task_cpu = 0
        self._rack_numbers: dict[str, int] = {}
        self._sizes: Amounts = np.zeros((0, 2), np.int64)
        self._rows = Loads(
            np.zeros((0, MAX_STEPS)),
            np.zeros((0, MAX_STEPS, 2), np.int64),
            np.zeros((0, 2), np.int64),
            np.zeros(0),
            np.zeros(0),
            np.zeros(0, np.int32),
        )
        self.loads = self._rows
        # Work space for compiled code, which leaves it clear.
        self.server_bytes: Floats = np.zeros(0)
        self.rack_bytes: Floats = np.zeros(0)
        self._racks: Racks | None = None
        self._light: Indexes | None = None

    def __len__(self) -> int:
        return len(self.names)

    def update(self, load: ServerLoad, taken_at: float) -> bool:
        """Take in a report, unless it is from a worker that a live one has replaced."""
        server = self.numbers.get(load.server)
        if server is None:
            server = self._add(load.server)
        elif self.alive[server] and load.incarnation < self.incarnations[server]:
            return False
        self.mark_dead(server)
        steps = thinned(load.waits)
        steps = steps + steps[-1:] * (MAX_STEPS - len(steps))
        rows = self._rows
        rows.step_time[server] = [taken_at + step.seconds for step in steps]
        rows.step_room[server, :, CPU] = [step.cpu_millis for step in steps]
        rows.step_room[server, :, MEMORY] = [step.memory_bytes for step in steps]
        rows.idle[server] = load.idle_cpu_millis, load.idle_memory_bytes
        rows.failure_rate[server] = load.failure_rate
        rack = self._rack_numbers.setdefault(load.rack, len(self._rack_numbers))
        if rack != rows.rack[server]:
            rows.rack[server], self._racks = rack, None
            if rack >= len(self.rack_bytes):
                self.rack_bytes = np.zeros(2 * rack + 1)
        self._sizes[server] = load.cpu_millis, load.memory_bytes
        self.incarnations[server], rows.reported[server] = load.incarnation, load.time
        self.alive[server] = True
        self.task_cpu += steps[-1].cpu_millis
        return True

    def mark_dead(self, server: int) -> None:
        if self.alive[server]:
            self.task_cpu -= int(self._rows.step_room[server, -1, CPU])
        self.alive[server] = False
        self._rows.step_room[server] = 0
        self._light = None

    def machine_sizes(self) -> tuple[Amounts, Amounts]:
        """The CPU and memory of every server known, whatever its VMs take and even if dead."""
        sizes = self._sizes[: len(self)]
        return sizes[:, CPU], sizes[:, MEMORY]

    def racks(self) -> Racks:
        if self._racks is None:
            rack = self.loads.rack
            counts = np.bincount(rack, minlength=len(self._rack_numbers))
            first = np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)
            self._racks = Racks(first, np.argsort(rack, kind="stable").astype(np.int32))
        return self._racks

    def lightly_loaded(self) -> Indexes:
        """The servers with most CPU free for regular tasks and, failing that, the first to be."""
        if self._light is None:
            time, room = self.loads.step_time, self.loads.step_room
            free = room[:, 0, CPU]
            soonest = np.where(free > 0, time[:, 0] - free / 1000, time[:, 1])
            soonest[room[:, -1, CPU] == 0] = np.inf
            count = len(self) // LIGHT_PART
            self._light = np.argpartition(soonest, count)[: count + 1].astype(np.int32)
        return self._light

    def _add(self, name: str) -> int:
        server = self.numbers[name] = len(self.names)
        if server == len(self._sizes):
            rows = 2 * server + 16
            self._rows = Loads._make(np.resize(c, (rows, *c.shape[1:])) for c in self._rows)
            self._sizes = np.resize(self._sizes, (rows, 2))
            self.server_bytes = np.zeros(rows)
        self.names.append(name)
        self.incarnations.append(0)
        self.alive.append(False)
        self._rows.rack[server] = -1
        self.loads = Loads._make(column[: server + 1] for column in self._rows)
        return server
