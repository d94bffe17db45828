"""Which machines have each label, image and tenant, so that no rule has to read every record."""

from collections.abc import Iterator

import numpy as np

from allocator.model.columns import Ints
from schemas.model import Machine

LABEL, IMAGE, RESERVED_FOR, TAINT, FLAG = range(5)
RESERVED, MAINTENANCE_DUE = "reserved", "maintenance_due"
NO_SLOTS = np.zeros(0, np.int64)


def _tags_of(machine: Machine) -> Iterator[tuple[int, str]]:
    yield from ((LABEL, label) for label in set(machine.labels))
    yield from ((IMAGE, image) for image in set(machine.images))
    yield from ((TAINT, taint) for taint in set(machine.taints))
    if machine.reserved_for:
        yield from ((RESERVED_FOR, machine.reserved_for), (FLAG, RESERVED))
    if machine.maintenance_due:
        yield FLAG, MAINTENANCE_DUE


class Tags:
    def __init__(self) -> None:
        self.sets: tuple[dict[str, set[int]], ...] = ({}, {}, {}, {}, {})
        """For each kind of tag, the slots by value. None is empty."""
        self._arrays: dict[tuple[int, str], Ints] = {}

    def add(self, machine: Machine, slot: int) -> None:
        for kind, value in _tags_of(machine):
            self.sets[kind].setdefault(value, set()).add(slot)
            self._arrays.pop((kind, value), None)

    def remove(self, machine: Machine, slot: int) -> None:
        for kind, value in _tags_of(machine):
            self.sets[kind][value].remove(slot)
            self._arrays.pop((kind, value), None)
            if not self.sets[kind][value]:
                del self.sets[kind][value]

    def slots(self, kind: int, value: str) -> Ints:
        if (found := self._arrays.get((kind, value))) is None:
            if value not in self.sets[kind]:
                return NO_SLOTS
            found = self._arrays[kind, value] = np.array(sorted(self.sets[kind][value]))
        return found
