"""Which machines a roll takes next, so that each VM moves about once.

A VM moves twice only if it lands on a machine that still waits. So the emptiest go first, and
no more go at once than the other machines have room for.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from allocator.model.columns import PRESENT
from allocator.model.zone import Zone, size_of
from allocator.operations.stuck_causes import fixed_in_place
from berth.roll.steps import Host

Amounts = NDArray[np.float64]
Unit = list[Host]
"""A machine, or those of a rack, which are taken out together."""
Units = dict[tuple[str, ...], Unit]


class Order:
    def __init__(self, zone: Zone) -> None:
        self._zone = zone
        self._loads: dict[str, tuple[object, Amounts]] = {}

    def next(self, waiting: Sequence[Unit], out: Sequence[Unit], most: int) -> list[Unit]:
        """At least one, if none is `out` of service."""
        if most <= 0 or not waiting:
            return []
        whole = self._zone.fleet.machines.capacity.sum(axis=1, dtype=float).clip(1)
        room = self._room() - self._load(host for unit in out for host in unit)
        loads = [self._load(unit) for unit in waiting]
        chosen: list[Unit] = []
        for index in np.argsort((np.array(loads) / whole).max(axis=1), kind="stable")[:most]:
            if (chosen or out) and (loads[index] > room.clip(0)).any():
                break
            room -= loads[index]
            chosen.append(waiting[index])
        return chosen

    def _room(self) -> Amounts:
        fleet = self._zone.fleet
        is_open = fleet.machines.facts[PRESENT] > 0
        for machine_id, status in self._zone.statuses.items():
            if status.state != "enabled" or status.awaits_maintenance:
                is_open[fleet.slot_of[machine_id]] = False
        room: Amounts = fleet.machines.free[:, is_open].clip(0).sum(axis=1, dtype=float)
        return room

    def _load(self, hosts: Iterable[Host]) -> Amounts:
        nothing = np.zeros(len(self._zone.fleet.resources))
        return sum((self._movable(host.machine_id) for host in hosts), nothing)

    def _movable(self, machine_id: str) -> Amounts:
        zone, fleet = self._zone, self._zone.fleet
        slot = fleet.slot_of[machine_id]
        usage = zone.residents.count(slot), fleet.machines.free[:, slot].tobytes()
        if machine_id not in self._loads or self._loads[machine_id][0] != usage:
            load = np.zeros(len(fleet.resources))
            for vm in zone.residents_of(machine_id):
                load += 0 if fixed_in_place(vm) else fleet.demand(size_of(vm))
            self._loads[machine_id] = usage, load
        return self._loads[machine_id][1]
