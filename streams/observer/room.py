"""What is free on many machines, and how many VMs of one shape fit each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from schemas.hardware import NODE_RESOURCES, WHOLE
from schemas.model import Needs, Resources
from schemas.units import amounts_of

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

# The columns of a part: one node's amount of a resource, or one device. A failed one has none free.
RESOURCE, NODE, FREE = range(3)
NO_PARTS: Ints = np.zeros((0, 3), np.int64)


class Shape(NamedTuple):
    """All that decides whether a VM finds room on a machine that suits it."""

    size: Resources
    numa_nodes: int = 0
    dedicated_cores: bool = False


def shape_of(size: Resources, needs: Needs | None) -> Shape:
    return Shape(size, needs.numa_nodes, needs.dedicated_cores) if needs else Shape(size)


class FreeRoom:
    def __init__(
        self,
        resources: Sequence[str],
        free: NDArray[Any],
        cpu_percents: NDArray[Any],
        parts: dict[int, Ints],
    ) -> None:
        """`free` is by resource and machine. `parts` has those of the machines that have any."""
        self.rows = {name: row for row, name in enumerate(resources)}
        self.free: Floats = np.maximum(free, 0).astype(float)
        self._cpu_percents = np.maximum(cpu_percents, 100)
        table = np.concatenate([NO_PARTS, *parts.values()])
        owners = np.repeat(np.array(list(parts), np.int64), list(map(len, parts.values())))
        self._nodes = np.ones(self.free.shape[1], np.int64)
        self._parts: dict[str, tuple[Ints, Ints, Floats]] = {}
        for name, row in self.rows.items():
            if (own := table[:, RESOURCE] == row).any():
                left = np.maximum(table[own, FREE], 0).astype(float)
                self._parts[name] = owners[own], table[own, NODE], left
                if name in NODE_RESOURCES:
                    np.maximum.at(self._nodes, owners[own], table[own, NODE] + 1)

    def asked(self, shape: Shape) -> dict[str, Any]:
        """Of each machine. A dedicated core takes all that overcommit would make of it."""
        asked: dict[str, Any] = dict(amounts_of(shape.size))
        if shape.dedicated_cores and "cpu" in asked:
            asked["cpu"] = np.ceil(asked["cpu"] * self._cpu_percents.astype(float) / 100)
        return asked

    def copies_by_resource(self, shape: Shape) -> dict[str, Floats]:
        """How many would fit on each machine, if that resource were all that they took."""
        copies = {}
        for name, amount in self.asked(shape).items():
            row = self.rows.get(name)
            most = np.zeros(len(self._nodes)) if row is None else np.floor(self.free[row] / amount)
            if name in self._parts and name not in NODE_RESOURCES:
                owners, _, left = self._parts[name]
                places = np.bincount(owners, np.floor(left / min(amount, WHOLE)), len(most))
                most[owners] = np.minimum(most, np.floor(places / -(-amount // WHOLE)))[owners]
            copies[name] = most
        return copies

    def copies(self, shape: Shape) -> Floats:
        """It may be too high for a VM of several nodes that takes devices of those nodes."""
        most: Floats = np.min(list(self.copies_by_resource(shape).values()), axis=0)
        if wanted := shape.numa_nodes:
            most[self._nodes < wanted] = 0
            if len(split := np.flatnonzero((self._nodes > 1) & (most > 0))):
                places = self._places_by_node(shape)[split]
                most[split] = np.minimum(most[split], _dealt(places, wanted))
        return most

    def _places_by_node(self, shape: Shape) -> Floats:
        places = np.full((len(self._nodes), self._nodes.max()), np.inf)
        places[np.arange(places.shape[1]) >= self._nodes[:, None]] = 0
        for name, amount in self.asked(shape).items():
            if name not in self._parts:
                continue
            owners, nodes, left = self._parts[name]
            if name in NODE_RESOURCES:
                each = np.ceil(np.broadcast_to(amount, len(places))[owners] / shape.numa_nodes)
                np.minimum.at(places, (owners, nodes), np.floor(left / each))
            elif shape.numa_nodes == 1:
                near = np.zeros((len(places), places.shape[1] + 1))  # the last is for no node
                np.add.at(near, (owners, nodes), np.floor(left / min(amount, WHOLE)))
                served = np.floor((near[:, :-1] + near[:, -1:]) / -(-amount // WHOLE))
                places[owners] = np.minimum(places, served)[owners]
        return np.minimum(places, 2.0**53)


def _dealt(places: Floats, wanted: int) -> Floats:
    """How many VMs get a place on each of `wanted` different nodes.

    One of the largest nodes serves each VM at most once, and leaves the rest to the smaller ones.
    """
    sums = np.sort(places, axis=1).cumsum(axis=1)
    most: Floats = np.min([np.floor(sums[:, -1 - n] / (wanted - n)) for n in range(wanted)], axis=0)
    return most
