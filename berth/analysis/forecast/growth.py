"""How the room that VMs take has grown and shrunk, and on which machines."""

import math
from array import array
from collections.abc import Collection, Iterable

import numpy as np

from allocator.model.columns import Floats
from schemas.ledger import Event, VmChange
from schemas.model import Resources
from schemas.units import amounts_of

# Such a VM ran before the zone knew of it.
_NO_NEW_DEMAND = ("adopted", "corrected")


class Growth:
    """A move changes nothing here. Nor does a VM of a reservation, whose room was never free."""

    def __init__(self, running: Iterable[VmChange] = (), since: float = -math.inf) -> None:
        self._since = since
        self._held = {(vm.tenant, vm.vm.vm_id): size for vm in running if (size := _taken_by(vm))}
        self._machines: dict[str, int] = {}
        self._sizes: dict[Resources, int] = {}
        self._times, self._rows = array("d"), array("i")
        """A row is a machine, a size and a sign."""

    def add(self, time: float, events: Iterable[Event]) -> None:
        for change in events:
            if type(change) is not VmChange:
                continue
            key = change.tenant, change.vm.vm_id
            before = self._held.pop(key, None)
            if after := _taken_by(change):
                self._held[key] = after
            if before != after and change.cause not in _NO_NEW_DEMAND:
                self._note(time, change.previous_machine_id or change.machine_id, before, -1)
                self._note(time, change.machine_id, after, 1)

    def start(self, now: float) -> float:
        """Not before the first change. What came at that moment is a first load, not growth."""
        return max(float(np.frombuffer(self._times).min(initial=now)), self._since)

    def by_step(
        self, machine_ids: Collection[str], now: float, steps: int
    ) -> tuple[dict[str, Floats], int]:
        """Each resource's net growth on those machines, in equal steps from the start until now,
        and how many changes that rests on."""
        times, start = np.frombuffer(self._times), self.start(now)
        machines, sizes, signs = np.frombuffer(self._rows, np.intc).reshape(-1, 3).T
        is_chosen = np.array([machine_id in machine_ids for machine_id in self._machines], bool)
        counted = is_chosen[machines] & (times > start) & (times <= now)
        step = np.minimum((times[counted] - start) / (now - start) * steps, steps - 1).astype(int)
        amounts, grown = [dict(amounts_of(size)) for size in self._sizes], {}
        for name in {name for each in amounts for name in each}:
            taken = np.array([each.get(name, 0) for each in amounts], float)[sizes[counted]]
            grown[name] = np.bincount(step, taken * signs[counted], steps).astype(float)
        return grown, len(step)

    def _note(self, time: float, machine_id: str, size: Resources | None, sign: int) -> None:
        if size:
            machine = self._machines.setdefault(machine_id, len(self._machines))
            self._times.append(time)
            self._rows.extend((machine, self._sizes.setdefault(size, len(self._sizes)), sign))


def _taken_by(change: VmChange) -> Resources | None:
    return change.vm.size if change.machine_id and not change.vm.reservation else None
