"""Whose files a task may read: those of its parents that ran a command."""

from functools import cached_property

import numpy as np

from allocator.jobs.arrays import Indexes
from allocator.jobs.graph import JobGraph
from schemas.jobs import TaskFolders


class Parents:
    """It costs nothing until it is asked, which it never is for a job without commands."""

    def __init__(self, graph: JobGraph) -> None:
        self._graph = graph
        self._of_stage: dict[int, list[TaskFolders]] = {}

    def folders(self, task: int) -> tuple[TaskFolders, ...]:
        graph, (children, parents) = self._graph, self._edges_by_child
        first, end = np.searchsorted(children, np.array([task, task + 1], children.dtype))
        nodes = sorted(parents[first:end].tolist())
        found = self._runs([node for node in nodes if node < graph.size])
        for number in (node - graph.size for node in nodes if node >= graph.size):
            if number not in self._of_stage:
                stage = graph.stages[number]
                self._of_stage[number] = self._runs(range(stage.first, stage.first + stage.size))
            found += self._of_stage[number]
        return tuple(found)

    @cached_property
    def _edges_by_child(self) -> tuple[Indexes, Indexes]:
        first, child = self._graph.edges.first, self._graph.edges.child
        order = np.argsort(child, kind="stable")
        parent = np.repeat(np.arange(len(first) - 1, dtype=np.int32), np.diff(first))
        return child[order], parent[order]

    def _runs(self, tasks: range | list[int]) -> list[TaskFolders]:
        graph, runs = self._graph, list[TaskFolders]()
        for task in tasks:
            stage = graph.stages[graph.stage[task]]
            if not graph.command(task, stage):
                continue
            index, last = task - stage.first, runs[-1] if runs else None
            if last and (last.stage, last.first + last.count) == (stage.name, index):
                last.count += 1
            else:
                runs.append(TaskFolders(stage.name, index, 1))
        return runs
