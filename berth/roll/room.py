"""Finds moves that make room for VMs which a drain has left for the lack of it.

A cluster may have room to spare, but in pieces, or only in racks that a VM's group rules out.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from allocator.engine.cached import CachedEngine
from allocator.model.columns import NOWHERE, Ints
from allocator.model.zone import Zone, size_of
from allocator.operations.moves import excluding
from allocator.operations.stuck_causes import fixed_in_place, holds_together
from allocator.placing.funnel import OF_PARTS, refusal_on
from allocator.placing.placer import Placer, largest_first
from allocator.rules.base import MissingRule, RuleError
from allocator.table.trial import Trial
from schemas.inputs import InventoryChange, VmRef
from schemas.keys import key_of
from schemas.ledger import VmChange

LACK_OF_ROOM = ("enough_resources", *OF_PARTS)
_MACHINES_TRIED = 16


class Move(NamedTuple):
    vm: VmChange
    destination: str

    @property
    def key(self) -> str:
        return key_of(self.vm.tenant, self.vm.vm.vm_id)

    def record(self) -> InventoryChange:
        vm = VmRef(self.vm.tenant, self.vm.vm.vm_id, self.vm.generation)
        return InventoryChange("move", machine_id=self.destination, vm=vm)


def moves_for_room(
    zone: Zone, stuck: Sequence[Sequence[VmChange]], machine_ids: Collection[str]
) -> list[Move]:
    """For all of a machine's `stuck` VMs or for none. Only VMs of `machine_ids` make way."""
    try:
        with Trial(zone.table) as trial:
            search = _Search(zone, trial, machine_ids)
            for vms in stuck:
                mark = search.mark()
                if not all(search.seat(vms[index]) for index in largest_first(vms)):
                    search.roll_back(mark)
            return search.moves
    except (MissingRule, RuleError):  # the zone's own rules need not be on this computer
        return []


class _Search:
    def __init__(self, zone: Zone, trial: Trial, machine_ids: Collection[str]) -> None:
        self._zone, self._trial, self._placer = zone, trial, Placer(CachedEngine(zone))
        self._slots = np.array([zone.fleet.slot_of[name] for name in machine_ids])
        self.moves: list[Move] = []

    def mark(self) -> tuple[int, int]:
        return self._trial.mark(), len(self.moves)

    def roll_back(self, mark: tuple[int, int]) -> None:
        self._trial.roll_back(mark[0])
        del self.moves[mark[1] :]

    def seat(self, vm: VmChange) -> bool:
        self._trial.take_out(vm)
        if (slot := self._placer.choose(vm)) == NOWHERE:
            slot = next((slot for slot in self._nearest(vm) if self._clear(slot, vm)), NOWHERE)
        if slot != NOWHERE:
            self._trial.add(vm, slot)
        return slot != NOWHERE

    def _nearest(self, vm: VmChange) -> list[int]:
        """The machines that suit it but for room, those that lack least first."""
        limiter, fleet = self._placer.limiter, self._zone.fleet
        slots = self._slots[limiter.allowed(vm, limiter.hard(vm))[self._slots]]
        demand = fleet.demand(size_of(vm))[:, None]
        slots = slots[(fleet.machines.capacity[:, slots] >= demand).all(axis=0)]
        lack = ((demand - fleet.machines.free[:, slots]) / demand.clip(1)).clip(0).sum(axis=0)
        return list(slots[np.argsort(lack, kind="stable")[:_MACHINES_TRIED]].tolist())

    def _clear(self, slot: int, vm: VmChange) -> bool:
        fleet, mark = self._zone.fleet, self.mark()
        gone = {move.vm.generation for move in self.moves}
        residents = self._zone.residents.on(slot)
        others = [each for each in residents if each.generation not in gone and _can_go(each)]
        while refusal_on(self._placer, vm, slot):
            if not others:
                self.roll_back(mark)
                return False
            lack = (fleet.demand(size_of(vm)) - fleet.machines.free[:, slot]).clip(0)
            others.sort(key=lambda other: _worth(fleet.demand(size_of(other)), lack))
            self._send_away(others.pop())
        return True

    def _send_away(self, vm: VmChange) -> None:
        zone, mark = self._zone, self.mark()
        self._trial.take_out(vm)
        for shunned in (zone.fleet.in_maintenance, set()):
            slot = self._placer.choose(vm, excluding(zone, {vm.machine_id, *shunned}))
            if slot != NOWHERE:
                self._trial.add(vm, slot)
                self.moves.append(Move(vm, zone.fleet.records[slot].machine_id))
                return
        self.roll_back(mark)


def _can_go(vm: VmChange) -> bool:
    is_bound = fixed_in_place(vm) or any(map(holds_together, vm.vm.groups))
    return vm.cause != "moving" and not is_bound


def _worth(demand: Ints, lack: Ints) -> tuple[float, list[int]]:
    """How much of the lack its leaving would mend. Among equals, the smaller VM is better."""
    return float((np.minimum(demand, lack) / lack.clip(1)).sum()), list((-demand).tolist())
