"""The zone's machines as NumPy columns, for figures over all of them at once.

The columns catch up only when they are read, and only on the machines that have changed.
"""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from schemas.model import MachineState
from streams.audit.hosts import Host
from streams.audit.zone import Zone
from streams.observer.stranding import Floats, stranded

STATES: tuple[str, ...] = get_args(MachineState)
CPU = 0
"""Its row."""

_STATE_NUMBERS = {state: number for number, state in enumerate(STATES)}


class Layout(NamedTuple):
    """A cluster's machines in the order of their racks."""

    machine_ids: list[str]
    slots: NDArray[np.intp]
    racks: dict[str, slice]


class Columns:
    """Call `refresh` before reading. A slot with no machine is all zeros."""

    def __init__(self, zone: Zone) -> None:
        self.zone = zone
        self.resources = {"cpu": CPU}
        self.usable: Floats = np.zeros((1, 0))
        self.free: Floats = np.zeros((1, 0))
        self.vms = np.zeros(0, np.int64)
        self.states = np.zeros(0, np.uint8)
        self.machine_ids: dict[int, str] = {}
        self._placed: dict[str, tuple[int, Host]] = {}
        self._spare: list[int] = []
        self._members: dict[str, set[str]] = {}
        self._layouts: dict[str, Layout] = {}
        self._stranded: Floats | None = None
        self._stale = set(zone.hosts)

    def touch(self, machine_ids: Iterable[str]) -> None:
        self._stale.update(machine_ids)

    def refresh(self) -> None:
        if not self._stale:
            return
        stale, self._stale, self._stranded = self._stale, set(), None
        slots, hosts, renewed = [], [], False
        for machine_id in stale:
            host, placed = self.zone.hosts.get(machine_id), self._placed.get(machine_id)
            if placed and placed[1] is not host:  # each `put` makes a new host
                self._take_out(machine_id)
                placed = None
            if host:
                renewed |= not placed
                slots.append(placed[0] if placed else self._put(machine_id, host))
                hosts.append(host)
        self._grow()
        for name, row in self.resources.items():
            self.free[row, slots] = [host.free.get(name, 0) for host in hosts]
            if renewed:
                self.usable[row, slots] = [host.usable.get(name, 0) for host in hosts]
        self.vms[slots] = [len(host.vms) for host in hosts]
        self.states[slots] = [_STATE_NUMBERS[host.state] for host in hosts]

    def slot_of(self, machine_id: str) -> int:
        return self._placed[machine_id][0]

    def density(self) -> float | None:
        """The cores of VMs over the cores of machines in use. Room that is held does not count."""
        sizes = (r.copy.vm.size for r in self.zone.remnants.all.values() if r.kind != "away")
        held = sum(size.cpu_millis for size in sizes if size)
        allocated = float((self.usable[CPU] - self.free[CPU]).sum()) - held
        cores = float(self.usable[CPU].sum(where=self.vms > 0))
        return allocated / cores if cores else None

    def stranded(self) -> Floats:
        """By resource and slot, for the mix of VMs that runs now."""
        if self._stranded is None:
            in_use = self.vms > 0
            mix = (self.usable - self.free).sum(axis=1, where=in_use)
            self._stranded = stranded(self.free, self.usable, mix) * in_use
        return self._stranded

    def layout(self, cluster: str) -> Layout:
        if cluster not in self._layouts:
            # By length first, so that m9 comes before m10.
            members = sorted(
                (self._placed[name][1].machine.rack, len(name), name)
                for name in self._members[cluster]
            )
            racks, start = {}, 0
            for rack, run in groupby(member[0] for member in members):
                racks[rack] = slice(start, start := start + len(list(run)))
            machine_ids = [member[2] for member in members]
            slots = np.array([self._placed[name][0] for name in machine_ids], np.intp)
            self._layouts[cluster] = Layout(machine_ids, slots, racks)
        return self._layouts[cluster]

    def _put(self, machine_id: str, host: Host) -> int:
        slot = self._spare.pop() if self._spare else len(self._placed)
        self._placed[machine_id], self.machine_ids[slot] = (slot, host), machine_id
        self._members.setdefault(host.machine.cluster, set()).add(machine_id)
        self._layouts.pop(host.machine.cluster, None)
        for name in host.usable:
            self.resources.setdefault(name, len(self.resources))
        return slot

    def _take_out(self, machine_id: str) -> None:
        slot, host = self._placed.pop(machine_id)
        self._spare.append(slot)
        self._members[host.machine.cluster].remove(machine_id)
        self._layouts.pop(host.machine.cluster, None)
        self.usable[:, slot] = self.free[:, slot] = self.vms[slot] = self.states[slot] = 0

    def _grow(self) -> None:
        rows = len(self.resources) - len(self.usable)
        slots = len(self._placed) + len(self._spare) - len(self.vms)
        if rows or slots:
            self.usable = np.pad(self.usable, ((0, rows), (0, slots)))
            self.free = np.pad(self.free, ((0, rows), (0, slots)))
            self.vms, self.states = np.pad(self.vms, (0, slots)), np.pad(self.states, (0, slots))
