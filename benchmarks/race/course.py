"""What both contenders are given, and how both are timed and checked."""

import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

from benchmarks.rig import cpu_seconds
from berth.analysis.generate import Recipe, generate
from schemas.units import amounts_of

# kube-scheduler's default spreads VMs, and would soon leave no machine with room for a larger one.
_MOST_MILLIS = 16_000


class Course:
    """An empty zone, and creates of one VM each. The first few are placed before the clock runs."""

    def __init__(self, machines: int, warm_up: int, timed: int) -> None:
        self.trace = generate(Recipe(machines=machines, hours=0))
        (self.machines,) = self.trace.machines.values()
        small = (s for s in self.trace.steps() if s.record.vms[0].size.cpu_millis <= _MOST_MILLIS)
        steps = list(islice(small, warm_up + timed))
        if len(steps) < warm_up + timed:
            raise ValueError(f"{machines} machines are given at most {len(steps)} requests")
        self.warm_up, self.timed = steps[:warm_up], steps[warm_up:]

    def check(self, machine_of: Mapping[str, str]) -> None:
        """Raises unless every VM has a machine, and no machine is over its capacity."""
        free = {m.machine_id: Counter(dict(amounts_of(m.capacity))) for m in self.machines}
        for step in self.warm_up + self.timed:
            (vm,) = step.record.vms
            if vm.vm_id not in machine_of:
                raise AssertionError(f"{vm.vm_id} was not placed")
            free[machine_of[vm.vm_id]].subtract(dict(amounts_of(vm.size)))
        if over := [machine for machine, left in free.items() if min(left.values()) < 0]:
            raise AssertionError(f"{len(over)} machines are over capacity, such as {over[0]}")


@dataclass
class Result:
    machine_of: dict[str, str] = field(default_factory=dict)
    laps: int = 0
    seconds: float = 0
    cpu_seconds: Counter[str] = field(default_factory=Counter)
    backlogs: list[int] = field(default_factory=list)
    """At each binding, how many pods were stored and not yet bound. Near 0, the sender lags."""

    @contextmanager
    def timing(self, pids: Mapping[str, int]) -> Iterator[None]:
        """Wraps one lap, from the first request sent to the last answer read."""
        pids = {"sender": os.getpid(), **pids}
        self.backlogs.clear()
        before = {name: cpu_seconds(pid) for name, pid in pids.items()}
        began = time.monotonic()
        yield
        self.laps, self.seconds = self.laps + 1, self.seconds + time.monotonic() - began
        self.cpu_seconds.update({n: cpu_seconds(pid) - before[n] for n, pid in pids.items()})
