"""A zone on which moves are tried out. Leaving the `with` block undoes them all."""

from typing import NamedTuple

from msgspec.structs import replace

from allocator.engine.cached import CachedEngine
from allocator.model.columns import NOWHERE
from allocator.model.zone import Zone
from allocator.operations.moves import excluding
from allocator.placing.limiter import Limiter
from allocator.placing.limits import Limit
from allocator.policy import Policy, Step
from schemas.ledger import VmChange
from schemas.model import Resources
from schemas.units import resources_of

# A VM goes where it fills a hole best, whatever the zone's policy prefers for new VMs.
_TIGHTEST = (Step("least_stranded", 4), Step("best_fit", 1024))


class Move(NamedTuple):
    vm: VmChange
    source: int
    destination: int


class _Reservation(NamedTuple):
    slot: int
    size: Resources
    copies: int


class Sketch:
    """Each move is valid in the state that the earlier ones leave, and no VM moves twice."""

    def __init__(self, zone: Zone) -> None:
        self.zone, self.fleet = zone, zone.fleet
        self.engine = CachedEngine(zone)
        self.engine.override = Policy(_TIGHTEST, zone.policy.validators)
        self._limiter = Limiter(self.engine)
        self._log: list[Move | _Reservation] = []
        self._moved: set[int] = set()
        self.moves: list[Move] = []

    def __enter__(self) -> "Sketch":
        return self

    def __exit__(self, *_: object) -> None:
        self.roll_back(0)

    def mark(self) -> int:
        return len(self._log)

    def roll_back(self, mark: int) -> None:
        while len(self._log) > mark:
            entry = self._log.pop()
            if isinstance(entry, Move):
                self.zone.occupy(entry.vm, entry.destination, -1)
                self.zone.occupy(entry.vm, entry.source, 1)
                self._moved.remove(id(self.moves.pop().vm))
            else:
                self.fleet.charge(entry.slot, entry.size, -entry.copies, 0)

    def reserve(self, slot: int, size: Resources, copies: int = 1) -> None:
        """Keeps moves out of that room. Negative copies give it back."""
        self.fleet.charge(slot, size, copies, 0)
        self._log.append(_Reservation(slot, size, copies))

    def close(self, slot: int) -> None:
        """No VM moves to the machine, however many leave it."""
        self.reserve(slot, self._capacity(slot))

    def reopen(self, slot: int) -> None:
        self.reserve(slot, self._capacity(slot), -1)

    def close_troubled(self) -> None:
        """VMs on a machine that is due for maintenance, or fails starts, would only move again."""
        for machine_id, slot in self.fleet.slot_of.items():
            status = self.zone.statuses.get(machine_id)
            troubled = status and (status.maintenance_due or status.avoided_until is not None)
            if troubled or self.fleet.records[slot].maintenance_due:
                self.close(slot)

    def movable_on(self, slot: int) -> list[VmChange]:
        """A draining machine is left to its drain."""
        if self.fleet.states[slot] not in ("enabled", "cordoned"):
            return []
        return [
            vm
            for vm in self.zone.residents.get(slot, {}).values()
            if vm.vm.may_move
            and vm.cause != "moving"
            and not (vm.vm.needs and vm.vm.needs.machine_id)
            and id(vm) not in self._moved
        ]

    def limits(self, vm: VmChange) -> list[Limit]:
        """The limits on where a VM may go, with itself left out of its groups.

        A preferred group counts as hard: saving a machine is no reason to break it.
        """
        source = self.fleet.slot_of.get(vm.machine_id, NOWHERE)
        if source == NOWHERE:
            return self._limiter.hard(vm)
        limits = []
        if groups := vm.vm.groups:
            strict = replace(vm.vm, groups=tuple(replace(group, hard=True) for group in groups))
            self.zone.occupy(vm, source, -1)
            try:
                limits = self._limiter.hard(replace(vm, vm=strict))
            finally:
                self.zone.occupy(vm, source, 1)
        return limits + excluding(self.zone, vm.failed_on) if vm.failed_on else limits

    def destination(self, vm: VmChange) -> int:
        """The best machine with room for it now, or NOWHERE. Close its own machine first."""
        return self.engine.best(vm, self.limits(vm))

    def admits(self, vm: VmChange, slot: int) -> bool:
        limits = self.limits(vm)
        return self.engine.admits(vm, slot) and all(x.admits(self.fleet, slot) for x in limits)

    def move(self, vm: VmChange, destination: int) -> None:
        move = Move(vm, self.fleet.slot_of[vm.machine_id], destination)
        self.zone.occupy(vm, move.source, -1)
        self.zone.occupy(vm, destination, 1)
        self._log.append(move)
        self.moves.append(move)
        self._moved.add(id(vm))

    def _capacity(self, slot: int) -> Resources:
        amounts = self.fleet.machines.capacity[:, slot].tolist()
        return resources_of(dict(zip(self.fleet.resources, amounts, strict=True)))
