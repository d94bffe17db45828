"""A server's wait-time matrix.

A server starts its regular tasks in order, so once the last queued task has started, room only
grows. The whole matrix, for every size of CPU and memory, is therefore a staircase: a few steps
of (time, CPU free, memory free), each roomier than the one before. A task's wait is the time of
the first step that holds it. The sizes are absolute, so any two servers can be compared.
"""

import heapq
import math
from collections.abc import Iterable, Sequence

from schemas.jobs import WaitStep

MAX_STEPS = 12

Demand = tuple[float, int, int]
"""A task's seconds still to run, CPU and memory."""


def forecast(
    cpu: int, memory: int, running: list[Demand], queued: Iterable[Demand]
) -> tuple[WaitStep, ...]:
    """Play a server's queue forward. Every task must fit the empty server."""
    ending = sorted(running)
    cpu -= sum(demand[1] for demand in running)
    memory -= sum(demand[2] for demand in running)
    clock = 0.0
    for seconds, task_cpu, task_memory in queued:
        while task_cpu > cpu or task_memory > memory:
            clock, freed_cpu, freed_memory = heapq.heappop(ending)
            cpu, memory = cpu + freed_cpu, memory + freed_memory
        cpu, memory = cpu - task_cpu, memory - task_memory
        heapq.heappush(ending, (clock + seconds, task_cpu, task_memory))

    steps = [WaitStep(clock, cpu, memory)]
    for end, freed_cpu, freed_memory in sorted(ending):
        cpu, memory = cpu + freed_cpu, memory + freed_memory
        if end == steps[-1].seconds:
            steps.pop()
        steps.append(WaitStep(end, cpu, memory))
    return thinned(steps)


def thinned(steps: Sequence[WaitStep]) -> tuple[WaitStep, ...]:
    """At most `MAX_STEPS` steps: the soonest, and an even spread of the rest with the last.

    Dropping a step can only make a wait look longer than it is.
    """
    if len(steps) <= MAX_STEPS:
        return tuple(steps)
    half = MAX_STEPS // 2
    later = len(steps) - half
    return (*steps[:half], *(steps[half - 1 + later * n // half] for n in range(1, half + 1)))


def expected_wait(steps: Sequence[WaitStep], cpu: int, memory: int) -> float:
    """One cell of the matrix; infinite if the task does not fit."""
    fitting = (
        step.seconds for step in steps if cpu <= step.cpu_millis and memory <= step.memory_bytes
    )
    return next(fitting, math.inf)
