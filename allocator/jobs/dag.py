"""Compiled walks over a job's graph, and the heap of its ready tasks.

The nodes are the tasks, then one barrier for each stage. A barrier is the child of all its
stage's tasks, so a shuffle from m tasks to n costs m + n edges, not m * n.
"""

from typing import NamedTuple

import numpy as np

from allocator.jobs.arrays import Amounts, Floats, Indexes
from schemas.compiled import kernel


class Edges(NamedTuple):
    """The children of node i are `child[first[i]:first[i + 1]]`."""

    first: Indexes
    child: Indexes


@kernel(allocates=True)
def topological_order(edges: Edges, parent_counts: Indexes) -> Indexes:
    """Parents before children. Nodes on a cycle, or below one, are left out."""
    waiting = parent_counts.copy()
    order = np.empty(len(waiting), np.int32)
    size = 0
    for node in range(len(waiting)):
        if waiting[node] == 0:
            order[size] = node
            size += 1
    visited = 0
    while visited < size:
        node = order[visited]
        visited += 1
        for edge in range(edges.first[node], edges.first[node + 1]):
            child = edges.child[edge]
            waiting[child] -= 1
            if waiting[child] == 0:
                order[size] = child
                size += 1
    return order[:size]


@kernel(allocates=True)
def critical_paths(edges: Edges, order: Indexes, seconds: Floats) -> Floats:
    """For each node, the longest time from its start to the job's end."""
    path = np.zeros(len(order))
    for position in range(len(order) - 1, -1, -1):
        node = order[position]
        for edge in range(edges.first[node], edges.first[node + 1]):
            path[node] = max(path[node], path[edges.child[edge]])
        if node < len(seconds):
            path[node] += seconds[node]
    return path


@kernel(allocates=True)
def release_children(edges: Edges, waiting: Indexes, task: int, tasks: int) -> list[int]:
    """Count `task` as finished, and return the tasks that waited for nothing else."""
    ready = []
    for edge in range(edges.first[task], edges.first[task + 1]):
        child = edges.child[edge]
        waiting[child] -= 1
        if waiting[child] > 0:
            continue
        if child < tasks:
            ready.append(child)
            continue
        for onward in range(edges.first[child], edges.first[child + 1]):
            grandchild = edges.child[onward]
            waiting[grandchild] -= 1
            if waiting[grandchild] == 0:
                ready.append(grandchild)
    return ready


@kernel(allocates=True)
def heap_push(heap: Indexes, size: int, rank: int) -> None:
    slot = size
    while slot > 0 and heap[(slot - 1) // 2] > rank:
        heap[slot] = heap[(slot - 1) // 2]
        slot = (slot - 1) // 2
    heap[slot] = rank


@kernel(allocates=True)
def heap_take(
    heap: Indexes, size: int, by_rank: Indexes, cpu: Amounts, budget: int, before: int, most: int
) -> Indexes:
    """Pop up to `most` tasks ranked ahead of `before`, while their CPU fits in `budget`."""
    taken = np.empty(min(size, most), np.int32)
    count = 0
    while count < len(taken) and heap[0] < before and cpu[by_rank[heap[0]]] <= budget:
        taken[count] = by_rank[heap[0]]
        budget -= cpu[taken[count]]
        count += 1
        size -= 1
        slot, last = 0, heap[size]
        while 2 * slot + 1 < size:
            least = 2 * slot + 1
            if least + 1 < size and heap[least + 1] < heap[least]:
                least += 1
            if heap[least] >= last:
                break
            heap[slot] = heap[least]
            slot = least
        heap[slot] = last
    return taken[:count]
