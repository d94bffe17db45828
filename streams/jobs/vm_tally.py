"""The room that VMs hold on each machine. No Kafka."""

from collections import defaultdict
from collections.abc import Iterable
from sys import intern
from typing import NamedTuple

from schemas.jobs import VmLoad
from schemas.keys import key_of
from schemas.ledger import Cleared, Remnant
from schemas.model import Resources
from schemas.outputs import Placement


class _Copy(NamedTuple):
    machine_id: str
    generation: int
    cpu_millis: int
    memory_bytes: int


def _copy_of(machine_id: str, generation: int, size: Resources | None) -> _Copy:
    size = size or Resources()
    return _Copy(intern(machine_id), generation, size.cpu_millis, size.memory_bytes)


class VmTally:
    """It counts placements, and remnants: the sources of moves, and VMs that have yet to stop."""

    def __init__(self) -> None:
        self._placed: dict[bytes, _Copy] = {}
        self._totals: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0])
        self._remnants: defaultdict[str, dict[int, tuple[bytes, _Copy]]] = defaultdict(dict)
        """By machine and generation, each with its VM's key."""
        self.changed: set[str] = set()
        """Machines, since the caller last cleared it."""

    def place(self, key: bytes, placement: Placement | None) -> None:
        """None is a VM that is gone."""
        if before := self._placed.pop(key, None):
            self._count(before, -1)
        if placement:
            copy = _copy_of(placement.machine_id, placement.generation, placement.size)
            self._placed[key] = copy
            self._count(copy, 1)

    def follow(self, events: Iterable[object]) -> None:
        for event in events:
            if type(event) is Cleared:
                self._remnants[event.machine_id].pop(event.generation, None)
                self.changed.add(event.machine_id)
            elif type(event) is Remnant:
                # One that is `away` counts too: if a worker runs there, that copy may as well.
                vm = event.copy
                copy = _copy_of(vm.machine_id, vm.generation, vm.vm.size)
                key = key_of(vm.tenant, vm.vm.vm_id).encode()
                self._remnants[vm.machine_id][event.generation] = key, copy
                self.changed.add(vm.machine_id)

    def load_of(self, machine_id: str) -> VmLoad:
        cpu, memory = self._totals.get(machine_id, (0, 0))
        for key, copy in set(self._remnants.get(machine_id, {}).values()):
            # The ledger may be ahead, and have as a remnant what is still a placement here.
            if self._placed.get(key) != copy:
                cpu, memory = cpu + copy.cpu_millis, memory + copy.memory_bytes
        return VmLoad(cpu, memory)

    def _count(self, copy: _Copy, sign: int) -> None:
        totals = self._totals[copy.machine_id]
        totals[0] += sign * copy.cpu_millis
        totals[1] += sign * copy.memory_bytes
        self.changed.add(copy.machine_id)
