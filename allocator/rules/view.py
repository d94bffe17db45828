"""What a rule sees of machines."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocator.model import columns as col
from allocator.model import tags
from allocator.model.columns import Floats, Ints, Mask
from allocator.model.fleet import Fleet
from schemas.model import Machine
from schemas.units import per_unit


class MachineView:
    """Some machines. Each method gives an array with one value for each of them."""

    def __init__(self, fleet: Fleet, slots: Ints, shows_usage: bool) -> None:
        self._fleet, self._slots, self._shows_usage = fleet, slots, shows_usage

    def __len__(self) -> int:
        return len(self._slots)

    def each(self, read: Callable[[Machine], Any]) -> NDArray[Any]:
        """Any function of a machine's inventory record."""
        records = self._fleet.records
        return np.array([read(records[slot]) for slot in self._slots.tolist()])

    def has_label(self, label: str) -> Mask:
        return self._tagged(tags.LABEL, [label])

    def has_any_label(self, labels: Iterable[str]) -> Mask:
        return self._tagged(tags.LABEL, labels)

    def has_image(self, image: str) -> Mask:
        return self._tagged(tags.IMAGE, [image])

    def has_taint_but(self, tolerated: Iterable[str]) -> Mask:
        return self._tagged(tags.TAINT, self._fleet.tags.sets[tags.TAINT].keys() - tolerated)

    def open_to(self, tenant: str) -> Mask:
        """Whether it is reserved for that tenant, or for none."""
        return self._tagged(tags.RESERVED_FOR, [tenant]) | ~self._tagged(tags.FLAG, [tags.RESERVED])

    def capacity(self, resource: str) -> Floats:
        """In cores, GiB or units, after reserves and overcommit."""
        return self._amounts(self._fleet.machines.capacity, resource)

    def free(self, resource: str) -> Floats:
        self._check_shows_usage()
        return self._amounts(self._fleet.machines.free, resource)

    def vm_count(self) -> Ints:
        self._check_shows_usage()
        return self._fact(col.VM_COUNT)

    def hardware_generation(self) -> Ints:
        return self._fact(col.GENERATION)

    def arrival(self) -> Ints:
        """The machine's place in the order in which machines joined the zone."""
        return self._fact(col.SERIAL)

    def enabled(self) -> Mask:
        return self._fact(col.ENABLED) > 0

    def failing(self) -> Mask:
        """Whether so many starts have failed on it of late that it is to be avoided."""
        return self._among(self._fleet.avoided)

    def maintenance_due(self) -> Mask:
        """By its inventory record, or because one of its windows is near or open."""
        flagged = self._tagged(tags.FLAG, [tags.MAINTENANCE_DUE])
        return flagged | self._among(self._fleet.in_maintenance)

    def _among(self, machine_ids: set[str]) -> Mask:
        slot_of = self._fleet.slot_of
        return np.isin(self._slots, [slot_of[name] for name in machine_ids if name in slot_of])

    def _tagged(self, kind: int, values: Iterable[str]) -> Mask:
        known = self._fleet.tags.sets[kind]
        if not (present := [value for value in values if value in known]):
            return np.zeros(len(self), bool)
        tagged = np.zeros(self._fleet.slot_count, bool)
        for value in present:
            tagged[self._fleet.tags.slots(kind, value)] = True
        return tagged[self._slots]

    def _fact(self, row: int) -> Ints:
        facts: Ints = self._fleet.machines.facts[row, self._slots]
        return facts

    def _amounts(self, table: Ints, resource: str) -> Floats:
        if resource not in self._fleet.resources:
            return np.zeros(len(self))
        amounts: Ints = table[self._fleet.resources.index(resource), self._slots]
        return amounts / per_unit(resource)

    def _check_shows_usage(self) -> None:
        if not self._shows_usage:
            raise AttributeError("a rule that reads usage must set `reads_usage = True`")
