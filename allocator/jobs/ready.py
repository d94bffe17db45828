"""The tasks whose parents have finished, critical path first."""

import numpy as np

from allocator.jobs.arrays import Indexes
from allocator.jobs.dag import heap_push, heap_take, release_children
from allocator.jobs.graph import JobGraph

LAST_RANK = 2**31 - 1
# Bounds the work of one call, and the size of the arrays that it returns.
MAX_BATCH = 1024


class ReadyTasks:
    """A heap of ranks, four bytes a task."""

    def __init__(self, graph: JobGraph, finished: list[int], dispatched: list[int]) -> None:
        """Start from what a job had done before a restart; both lists are empty for a new job."""
        self._graph = graph
        self._waiting = graph.parent_counts.copy()
        for task in finished:
            release_children(graph.edges, self._waiting, task, graph.size)
        ready = self._waiting[: graph.size] == 0
        ready[finished + dispatched] = False
        ranks = np.sort(graph.rank[ready])
        self._heap = np.empty(graph.size, np.int32)
        self._heap[: len(ranks)] = ranks
        self._size = len(ranks)

    def __len__(self) -> int:
        return self._size

    @property
    def first_rank(self) -> int:
        return int(self._heap[0]) if self._size else LAST_RANK

    def add(self, task: int) -> None:
        heap_push(self._heap, self._size, self._graph.rank[task])
        self._size += 1

    def add_children_of(self, finished: int) -> None:
        graph = self._graph
        for task in release_children(graph.edges, self._waiting, finished, graph.size):
            self.add(task)

    def take(self, cpu_budget: int, before_rank: int = LAST_RANK, most: int = MAX_BATCH) -> Indexes:
        """Remove the most urgent tasks, stopping at the first that would exceed the budget."""
        graph = self._graph
        tasks: Indexes = heap_take(
            self._heap, self._size, graph.by_rank, graph.cpu, cpu_budget, before_rank, most
        )
        self._size -= len(tasks)
        return tasks
