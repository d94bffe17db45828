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
from allocator.table.layout import HELD
from allocator.table.trial import Trial
from schemas.ledger import VmChange
from schemas.model import Resources
from schemas.units import amounts_of, resources_of

# A VM goes where it fills a hole best, whatever the zone's policy prefers for new VMs.
_TIGHTEST = (Step("least_stranded", 4), Step("best_fit", 1024))


class Move(NamedTuple):
    vm: VmChange
    source: int
    destination: int


class Sketch(Trial):
    """Each move is valid in the state that the earlier ones leave, and no VM moves twice."""

    def __init__(self, zone: Zone) -> None:
        super().__init__(zone.table)
        self.zone, self.fleet = zone, zone.fleet
        self.engine = CachedEngine(zone)
        self.engine.override = Policy(_TIGHTEST, zone.policy.validators)
        self._limiter = Limiter(self.engine)
        self._moved: dict[int, int] = {}
        """For the generation of each VM that has moved, the mark before that."""
        self._movable: dict[int, list[VmChange]] = {}
        self.moves: list[Move] = []

    def roll_back(self, mark: int) -> None:
        super().roll_back(mark)
        while self.moves and self._moved[self.moves[-1].vm.generation] >= mark:
            del self._moved[self.moves.pop().vm.generation]

    def reserve(self, slot: int, size: Resources, copies: int = 1) -> None:
        """Keeps moves out of that room."""
        self.hold(resources_of({name: copies * amount for name, amount in amounts_of(size)}), slot)

    def close(self, slot: int) -> None:
        """No VM moves to the machine, however many leave it."""
        self.hold(self._capacity(slot), slot)

    def reopen(self, slot: int) -> None:
        """Undoes the machine's last closing."""
        table = self.zone.table
        self.lift([next(r for r in table.rows_on(slot, HELD).tolist() if table.effects_of(r))])

    def close_troubled(self) -> None:
        """VMs on a machine that is due for maintenance, or fails starts, would only move again."""
        for machine_id, slot in self.fleet.slot_of.items():
            status = self.zone.statuses.get(machine_id)
            troubled = status and (status.awaits_maintenance or status.avoided_until is not None)
            if troubled or self.fleet.records[slot].maintenance_due:
                self.close(slot)

    def movable_on(self, slot: int) -> list[VmChange]:
        """A draining machine is left to its drain."""
        if self.fleet.states[slot] not in ("enabled", "cordoned"):
            return []
        if slot not in self._movable:
            self._movable[slot] = [
                vm
                for vm in self.zone.residents.on(slot)
                if vm.vm.may_move
                and vm.cause != "moving"
                and not (vm.vm.needs and vm.vm.needs.machine_id)
            ]
        return [vm for vm in self._movable[slot] if vm.generation not in self._moved]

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
            with Trial(self.zone.table) as trial:
                trial.take_out(vm)
                limits = self._limiter.hard(replace(vm, vm=strict))
        return limits + excluding(self.zone, vm.failed_on) if vm.failed_on else limits

    def destination(self, vm: VmChange) -> int:
        """The best machine with room for it now, or NOWHERE. Close its own machine first."""
        return self.engine.best(vm, self.limits(vm))

    def admits(self, vm: VmChange, slot: int) -> bool:
        limits = self.limits(vm)
        return self.engine.admits(vm, slot) and all(x.admits(self.fleet, slot) for x in limits)

    def move(self, vm: VmChange, destination: int) -> None:
        move = Move(vm, self.fleet.slot_of[vm.machine_id], destination)
        self._moved[vm.generation] = self.mark()
        self.take_out(vm)
        self.add(vm, destination)
        self.moves.append(move)

    def _capacity(self, slot: int) -> Resources:
        amounts = self.fleet.machines.capacity[:, slot].tolist()
        return resources_of(dict(zip(self.fleet.resources, amounts, strict=True)))
