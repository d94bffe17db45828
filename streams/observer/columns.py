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
from streams.audit.parts import Parts
from streams.audit.zone import Zone
from streams.observer.room import Floats, FreeRoom, Ints
from streams.observer.stranding import Shapes, shapes_of, stranded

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
        self.failed_devices: dict[str, int] = {}
        """How many each machine has, if it has any."""
        self._placed: dict[str, tuple[int, Host]] = {}
        self._spare: list[int] = []
        self._members: dict[str, set[str]] = {}
        self._layouts: dict[str, Layout] = {}
        self._stranded: Floats = np.zeros((1, 0))
        self._shapes: Shapes = frozenset()
        self._unmeasured: set[int] = set()
        """The slots that have changed since `_stranded` was brought up to date for `_shapes`."""
        self._cpu_percents = np.zeros(0, np.int64)
        self._parts: dict[int, Ints] = {}
        self._stale = set(zone.hosts)

    def touch(self, machine_ids: Iterable[str]) -> None:
        self._stale.update(machine_ids)

    def refresh(self) -> None:
        if not self._stale:
            return
        stale, self._stale = self._stale, set()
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
        if renewed:
            self._cpu_percents[slots] = [host.machine.cpu_overcommit_percent for host in hosts]
        for slot, host in zip(slots, hosts, strict=True):
            if host.parts.free:
                self._parts[slot] = self._table_of(host.parts)
        self._unmeasured.update(slots)

    def slot_of(self, machine_id: str) -> int:
        return self._placed[machine_id][0]

    def density(self) -> float | None:
        """The cores of VMs over the cores of machines in use. Room that is held does not count."""
        hosts = self.zone.hosts
        copies = (r.copy for r in self.zone.remnants.all.values() if r.kind != "away")
        held = sum(dict(hosts[c.machine_id].taken_by(c.vm)).get("cpu", 0) for c in copies)
        allocated = float((self.usable[CPU] - self.free[CPU]).sum()) - held
        cores = float(self.usable[CPU].sum(where=self.vms > 0))
        return allocated / cores if cores else None

    def stranded(self) -> Floats:
        """By resource and slot. A machine with no VM strands nothing."""
        shapes = shapes_of(self.zone.kinds, self.zone.types.values())
        slots, self._unmeasured = np.fromiter(self._unmeasured, np.intp), set()
        if (shapes, self._stranded.shape) != (self._shapes, self.free.shape):
            self._shapes, self._stranded = shapes, np.zeros(self.free.shape)
            slots = np.flatnonzero(self.vms)
        if len(slots):
            tables = enumerate(map(self._parts.get, slots.tolist()))
            parts = {at: table for at, table in tables if table is not None}
            room = FreeRoom(
                [*self.resources], self.free[:, slots], self._cpu_percents[slots], parts
            )
            self._stranded[:, slots] = stranded(room, shapes) * (self.vms[slots] > 0)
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

    def _table_of(self, parts: Parts) -> Ints:
        rows = []
        for part, free in parts.free.items():
            row, device = self.resources.get(part.resource, -1), parts.devices.get(part)
            node = device.numa_node if device else part.number
            rows.append((row, node, 0 if device and device.failed else free))
        return np.array(rows, np.int64)

    def _put(self, machine_id: str, host: Host) -> int:
        slot = self._spare.pop() if self._spare else len(self._placed)
        self._placed[machine_id], self.machine_ids[slot] = (slot, host), machine_id
        self._members.setdefault(host.machine.cluster, set()).add(machine_id)
        self._layouts.pop(host.machine.cluster, None)
        if failed := sum(device.failed for device in host.machine.devices):
            self.failed_devices[machine_id] = failed
        for name in host.usable:
            self.resources.setdefault(name, len(self.resources))
        return slot

    def _take_out(self, machine_id: str) -> None:
        slot, host = self._placed.pop(machine_id)
        self._spare.append(slot)
        self._unmeasured.add(slot)
        self._parts.pop(slot, None)
        self.failed_devices.pop(machine_id, None)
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
            self._cpu_percents = np.pad(self._cpu_percents, (0, slots))
