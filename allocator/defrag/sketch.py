"""A zone on which moves are tried out. Leaving the `with` block undoes them all."""

from typing import NamedTuple

from msgspec.structs import replace

from allocator.defrag.staying import cannot_move, not_worth_moving
from allocator.engine.cached import CachedEngine
from allocator.model.columns import NOWHERE, VM_COUNT, Mask
from allocator.model.zone import Zone
from allocator.operations.moves import excluding
from allocator.placing.limits import Limit, Limits
from allocator.placing.placer import Placer
from allocator.policy import Policy, Step
from allocator.table.layout import HELD
from allocator.table.trial import Trial
from schemas.ledger import VmChange
from schemas.model import Resources
from schemas.units import amounts_of, resources_of

# A VM goes where it fills a hole best, whatever the zone's policy prefers for new VMs.
# A machine whose VMs will last comes first, or the VM would soon be the last one on it again.
_TIGHTEST = (
    Step("non_empty"),
    Step("least_stranded", 4),
    Step("settled", 4),
    Step("best_fit", 1024),
)


class Move(NamedTuple):
    vm: VmChange
    source: int
    destination: int
    serves: int
    """The machine that it helps to empty, to mend or to make room on."""
    with_previous: bool
    """It must start at once with the move before it."""


class Sketch(Trial):
    """Each move is valid in the state that the earlier ones leave, and no VM moves twice."""

    def __init__(
        self, zone: Zone, engine: CachedEngine | None = None, any_vm: bool = False
    ) -> None:
        """An engine is given only to keep its caches. `any_vm` takes those not worth moving too."""
        super().__init__(zone.table)
        self.zone, self.fleet = zone, zone.fleet
        self.engine = engine or CachedEngine(zone)
        spares = [step for step in zone.policy.preferences if step.rule == "spare_gpus"]
        first = Step("healthy"), Step("no_maintenance"), *spares[:1]
        if self.engine.override != (policy := Policy(first + _TIGHTEST, zone.policy.validators)):
            self.engine.override = policy
        self.placer = Placer(self.engine)
        self.moves: list[Move] = []
        self.serving = NOWHERE
        self.is_urgent = False
        """Whether soft rules may give way, and VMs that are not worth moving may move."""
        self.may_open = True
        """Whether a VM may go to an empty machine."""
        self._bound = cannot_move(zone)
        self._staying = self._bound if any_vm else self._bound | not_worth_moving(zone)
        self._moved: dict[int, int] = {}
        """For the generation of each VM that has moved, the mark before that."""
        self._residents: dict[int, list[tuple[int, VmChange]]] = {}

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

    def staying(self) -> Mask:
        """For each row that the table had at the start."""
        return self._bound if self.is_urgent else self._staying

    def movable_on(self, slot: int) -> list[VmChange]:
        """A draining machine is left to its drain."""
        if self.fleet.states[slot] not in ("enabled", "cordoned"):
            return []
        if slot not in self._residents:
            table = self.zone.table
            found = [(row, table.vm(row)) for row in table.rows_on(slot).tolist()]
            self._residents[slot] = sorted(found, key=lambda each: each[1].generation)
        staying, moved = self.staying(), self._moved
        return [
            vm
            for row, vm in self._residents[slot]
            if not staying.item(row) and vm.generation not in moved
        ]

    def has_moved(self, vm: VmChange) -> bool:
        return vm.generation in self._moved

    def claim(self, vm: VmChange) -> VmChange:
        """The soft rules that it has count as hard: saving a machine is no reason to break one."""
        needs, groups = vm.vm.needs, vm.vm.groups
        if self.is_urgent or not (vm.machine_id and (groups or (needs and needs.prefers))):
            return vm
        if needs:
            labels = self.fleet.records[self.fleet.slot_of[vm.machine_id]].labels
            kept = tuple(label for label in needs.prefers if label in labels)
            needs = replace(needs, requires=needs.requires + kept)
        groups = tuple(replace(group, hard=True) for group in groups)
        return replace(vm, vm=replace(vm.vm, needs=needs, groups=groups))

    def limits(self, vm: VmChange) -> list[Limit]:
        """The limits on where a VM may go, with itself left out of its groups."""
        if not vm.machine_id:
            return self.placer.limiter.hard(vm)
        limits = []
        if vm.vm.groups:
            with Trial(self.zone.table) as trial:
                trial.take_out(vm)
                limits = self.placer.limiter.hard(self.claim(vm))
        return limits + excluding(self.zone, vm.failed_on) if vm.failed_on else limits

    def destination(self, vm: VmChange, also: Limits = ()) -> int:
        """The best machine with room for it now, or NOWHERE. Close its own machine first."""
        slot = self.engine.best(self.claim(vm), [*self.limits(vm), *also])
        return slot if slot != NOWHERE and self.is_no_worse(vm, slot) else NOWHERE

    def admits(self, vm: VmChange, slot: int) -> bool:
        return (
            self.is_no_worse(vm, slot)
            and self.engine.admits(self.claim(vm), slot)
            and all(limit.admits(self.fleet, slot) for limit in self.limits(vm))
        )

    def is_no_worse(self, vm: VmChange, slot: int) -> bool:
        """A VM would soon have to leave a machine that is due for maintenance, or fails starts."""
        fleet, machine = self.fleet, self.fleet.records[slot]
        if not vm.machine_id or self.is_urgent:
            return True
        name, had_gpus = (
            machine.machine_id,
            fleet.records[fleet.slot_of[vm.machine_id]].capacity.gpu_millis,
        )
        return not (
            machine.maintenance_due
            or name in fleet.in_maintenance
            or name in fleet.avoided
            or (not had_gpus and self.engine.is_last_resort(vm, slot))
            or not (self.may_open or fleet.machines.facts.item(VM_COUNT, slot))
        )

    def move(self, vm: VmChange, destination: int, with_previous: bool = False) -> None:
        source = self.fleet.slot_of[vm.machine_id]
        self._moved[vm.generation] = self.mark()
        self.take_out(vm)
        self.add(vm, destination)
        self.moves.append(Move(vm, source, destination, self.serving, with_previous))

    def _capacity(self, slot: int) -> Resources:
        amounts = self.fleet.machines.capacity[:, slot].tolist()
        return resources_of(dict(zip(self.fleet.resources, amounts, strict=True)))
