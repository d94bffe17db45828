"""A job as columns: about a hundred bytes a task, and no Python object for any of them."""

from typing import NamedTuple

import numpy as np

from allocator.jobs.arrays import Amounts, Floats, Indexes
from allocator.jobs.dag import Edges, critical_paths, topological_order
from allocator.jobs.validation import InvalidJob, check_spec
from schemas.jobs import JobSpec
from schemas.units import describe

REPLICAS = 3
NOWHERE = -1


class Inputs(NamedTuple):
    """Task t reads rows `first[t]:first[t + 1]`, each `size` bytes held at up to three places.

    Place p is the server on which task p finished or, past the last task, a server that the job
    names.
    """

    first: Indexes
    size: Floats
    places: Indexes


class Stage(NamedTuple):
    name: str
    first: int
    size: int
    command: tuple[str, ...]
    output_bytes: int
    after: list[int]


class JobGraph:
    """A checked job. Tasks are numbered stage by stage. Raises `InvalidJob`."""

    def __init__(self, spec: JobSpec) -> None:
        check_spec(spec)
        self.name = spec.name
        self.guaranteed_cpu = spec.guaranteed_cpu_millis
        self.startup_seconds = spec.startup_seconds
        self.max_attempts = spec.max_attempts
        self.stages = _stages(spec)
        counts = [stage.count for stage in spec.stages]
        self.size = sum(counts)
        self.stage: Indexes = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self.cpu: Amounts = np.repeat([stage.cpu_millis for stage in spec.stages], counts)
        self.memory: Amounts = np.repeat([stage.memory_bytes for stage in spec.stages], counts)
        self.seconds: Floats = np.repeat([float(stage.seconds) for stage in spec.stages], counts)
        self._ids: dict[int, str] = {}
        self._commands: dict[int, tuple[str, ...]] = {}
        self._apply_details(spec)

        links = _Links(self, spec)
        self.named_servers = list(links.server_places)
        self.inputs = links.inputs()
        self.edges, self.parent_counts = links.edges()
        self._rank_tasks()

    def task_id(self, task: int) -> str:
        stage = self.stages[self.stage[task]]
        return self._ids.get(task) or f"{stage.name}.{task - stage.first}"

    def command(self, task: int, stage: Stage) -> tuple[str, ...]:
        return self._commands.get(task, stage.command)

    def is_final(self, task: int) -> bool:
        """Whether no task waits for this one, which makes its output part of the job's result."""
        first, barrier = self.edges.first, self.size + self.stage[task]
        return bool(first[task + 1] - first[task] == 1 and first[barrier + 1] == first[barrier])

    def numbers_by_id(self) -> dict[str, int]:
        numbers: dict[str, int] = {}
        for task in range(self.size):
            if numbers.setdefault(self.task_id(task), task) != task:
                raise InvalidJob(f"two tasks have the id {self.task_id(task)!r}")
        return numbers

    def check_fits(self, cpu: Amounts, memory: Amounts) -> None:
        """Raise `InvalidJob` if some task fits none of the servers of these sizes."""
        by_cpu = np.argsort(cpu)
        # For each amount of CPU, the most memory on any server that has that much.
        most_memory = np.append(np.maximum.accumulate(memory[by_cpu][::-1])[::-1], -1)
        offered = most_memory[np.searchsorted(cpu[by_cpu], self.cpu)]
        misfits = np.flatnonzero(self.memory > offered)
        if not len(misfits):
            return
        task = int(misfits[0])
        if offered[task] < 0:
            offer = f"the most on any server is {describe('cpu', int(cpu.max(initial=0)))}"
        else:
            offer = f"the most with those cores is {describe('memory', int(offered[task]))}"
        raise InvalidJob(
            f"task {self.task_id(task)!r} fits no server: it needs {self.needs(task)}, and {offer}"
        )

    def needs(self, task: int) -> str:
        return f"{describe('cpu', self.cpu[task])} and {describe('memory', self.memory[task])}"

    def with_estimates(self, seconds: Floats) -> "JobGraph":
        """The same job with other run times, and the critical path that follows from them."""
        other = object.__new__(JobGraph)
        other.__dict__.update(self.__dict__, seconds=seconds)
        other._rank_tasks()
        return other

    def _apply_details(self, spec: JobSpec) -> None:
        for stage, given in zip(self.stages, spec.stages, strict=True):
            for task, details in enumerate(given.tasks, stage.first):
                if details.id is not None:
                    self._ids[task] = details.id
                if details.command is not None:
                    self._commands[task] = details.command
                if details.cpu_millis is not None:
                    self.cpu[task] = details.cpu_millis
                if details.memory_bytes is not None:
                    self.memory[task] = details.memory_bytes
                if details.seconds is not None:
                    self.seconds[task] = details.seconds

    def _rank_tasks(self) -> None:
        order = topological_order(self.edges, self.parent_counts)
        if len(order) < len(self.parent_counts):
            raise InvalidJob(f"the job has a cycle: {self._describe_cycle(order)}")
        self.path: Floats = critical_paths(self.edges, order, self.seconds)[: self.size]
        self.by_rank: Indexes = np.argsort(-self.path, kind="stable").astype(np.int32)
        self.rank: Indexes = np.empty(self.size, np.int32)
        self.rank[self.by_rank] = np.arange(self.size, dtype=np.int32)

    def _describe_cycle(self, ordered: Indexes) -> str:
        # Every node left out has a parent that was left out, so walking up must close a loop.
        stuck = np.ones(len(self.parent_counts), bool)
        stuck[ordered] = False
        sources = np.repeat(np.arange(len(stuck)), np.diff(self.edges.first))
        stuck_parent = np.zeros(len(stuck), np.int64)
        stuck_parent[self.edges.child[stuck[sources]]] = sources[stuck[sources]]
        node = int(np.argmax(stuck))
        seen: dict[int, int] = {}
        while node not in seen:
            seen[node] = len(seen)
            node = int(stuck_parent[node])
        names = [self.task_id(task) for task in list(seen)[seen[node] :] if task < self.size]
        shown = names if len(names) <= 8 else [*names[:8], "..."]
        return " waits for ".join([*shown, names[0]])


def _stages(spec: JobSpec) -> list[Stage]:
    numbers = {stage.name: number for number, stage in enumerate(spec.stages)}
    stages, first = [], 0
    for stage in spec.stages:
        for parent in stage.after + stage.after_each:
            if parent not in numbers:
                raise InvalidJob(f"stage {stage.name!r} waits for {parent!r}, which does not exist")
        after = sorted({numbers[parent] for parent in stage.after})
        stages.append(
            Stage(stage.name, first, stage.count, stage.command, stage.output_bytes, after)
        )
        first += stage.count
    return stages


class _Links:
    """Gathers a job's edges and inputs, a block of rows at a time."""

    def __init__(self, graph: JobGraph, spec: JobSpec) -> None:
        self._graph = graph
        self.server_places: dict[str, int] = {}
        tasks = np.arange(graph.size)
        # Rows of (parent, child), and of (reader, bytes, place, place, place).
        self._edges = [np.column_stack([tasks, graph.size + graph.stage])]
        self._reads = [np.empty((0, 2 + REPLICAS), np.int64)]
        by_name = {stage.name: stage for stage in graph.stages}
        for stage, given in zip(graph.stages, spec.stages, strict=True):
            own = tasks[stage.first : stage.first + stage.size]
            for parent in stage.after:
                self._edges.append(np.column_stack([np.full_like(own, graph.size + parent), own]))
            for name in dict.fromkeys(given.after_each):
                self._link_each(by_name[name], stage)
        self._link_details(spec)

    def edges(self) -> tuple[Edges, Indexes]:
        nodes = self._graph.size + len(self._graph.stages)
        first, rows = _grouped(np.concatenate(self._edges), nodes)
        child = rows[:, 1].astype(np.int32)
        return Edges(first, child), np.bincount(child, minlength=nodes).astype(np.int32)

    def inputs(self) -> Inputs:
        first, rows = _grouped(np.concatenate(self._reads), self._graph.size)
        return Inputs(first, rows[:, 1].astype(np.float64), rows[:, 2:].astype(np.int32))

    def _link_each(self, parent: Stage, stage: Stage) -> None:
        if parent.size != stage.size:
            raise InvalidJob(
                f"stage {stage.name!r} follows each task of {parent.name!r}, so it needs "
                f"{parent.size} tasks, not {stage.size}"
            )
        index = np.arange(stage.size)
        self._edges.append(np.column_stack([parent.first + index, stage.first + index]))
        if parent.output_bytes:
            rows = np.full((stage.size, 2 + REPLICAS), NOWHERE)
            rows[:, 0], rows[:, 1] = stage.first + index, parent.output_bytes
            rows[:, 2] = parent.first + index
            self._reads.append(rows)

    def _link_details(self, spec: JobSpec) -> None:
        graph = self._graph
        uses_ids = any(
            task.id or task.parents or any(item.parent for item in task.inputs)
            for stage in spec.stages
            for task in stage.tasks
        )
        numbers = graph.numbers_by_id() if uses_ids else {}
        edges, reads = [], []
        for stage, given in zip(graph.stages, spec.stages, strict=True):
            for task, details in enumerate(given.tasks, stage.first):
                producers = [item.parent for item in details.inputs if item.parent]
                for parent in dict.fromkeys([*details.parents, *producers]):
                    if parent not in numbers:
                        raise InvalidJob(
                            f"task {graph.task_id(task)!r} waits for {parent!r}, "
                            "which does not exist"
                        )
                    edges.append((numbers[parent], task))
                for item in details.inputs:
                    places = [numbers[item.parent]] if item.parent else []
                    places += [self._place(server) for server in item.servers]
                    reads.append([task, item.size_bytes, *(places + [NOWHERE] * 3)[:REPLICAS]])
        self._edges.append(np.array(edges, np.int64).reshape(-1, 2))
        self._reads.append(np.array(reads, np.int64).reshape(-1, 2 + REPLICAS))

    def _place(self, server: str) -> int:
        return self.server_places.setdefault(server, self._graph.size + len(self.server_places))


def _grouped(rows: Amounts, groups: int) -> tuple[Indexes, Amounts]:
    """Sort rows by their first column, and return where each value's rows begin."""
    first = np.zeros(groups + 1, np.int32)
    np.cumsum(np.bincount(rows[:, 0], minlength=groups), out=first[1:])
    return first, rows[np.argsort(rows[:, 0], kind="stable")]
