"""What the packing rules learn from the zone.

All of it is a function of the running VMs and of the `Tuned` steps in the ledger.
"""

from collections.abc import Collection

from allocator.model import columns as col
from allocator.model.columns import Floats
from allocator.model.fleet import Fleet
from allocator.model.groups import add_count
from allocator.packing import scarcity
from allocator.packing.lifetimes import AMONG_BRIEF, BRIEF, CENSUS, COHORTS, TENANTS, Forecaster
from allocator.packing.lifetimes_columns import LifetimeColumns
from allocator.packing.lifetimes_table import GENERATION_SECONDS
from schemas.ledger import Tuned, VmChange
from schemas.model import Resources, VmType

# How many VMs, machines and types the zone had when its scarcity was last measured.
_MEASURED = "measured"
_GROWTH = 1.5


class Packing:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.tuning: dict[str, tuple[int, ...]] = {}
        """The last value of each parameter. Stored with the zone, and restored through `tune`."""
        self.version = 0
        """Grows when `parameters` change, which ends every cached evaluation."""
        self._forecaster = Forecaster()
        self.forecast = self._forecaster.forecast
        self._columns = LifetimeColumns(fleet, self._forecaster.ageing())
        self._sizes: dict[Resources | None, int] = {}
        self._parameters = scarcity.parameters_of(self.tuning, fleet.resources)

    def parameters(self) -> Floats:
        if self._parameters.shape[1] != len(self.fleet.resources) + 1:
            self._parameters = scarcity.parameters_of(self.tuning, self.fleet.resources)
        return self._parameters

    def arrive(self, change: VmChange) -> None:
        """Notes in a change that is about to commit whether a brief VM opened its machine."""
        facts, slot = self.fleet.machines.facts, self.fleet.slot_of[change.machine_id]
        if facts.item(col.VM_COUNT, slot):
            among_brief = facts.item(col.AMONG_BRIEF, slot)
        else:
            among_brief = change.forecast & BRIEF
        if among_brief or change.forecast & AMONG_BRIEF:  # else its VMs go on sharing one integer
            change.forecast = change.forecast & ~AMONG_BRIEF | (AMONG_BRIEF if among_brief else 0)

    def occupy(self, vm: VmChange, slot: int, sign: int) -> None:
        """A VM comes or goes, perhaps only on trial. The journal is touched right after."""
        born = int(vm.created // GENERATION_SECONDS)
        self._forecaster.count(vm, born, sign)
        self._columns.count(vm, born, slot, sign)
        add_count(self._sizes, vm.vm.size, sign)

    def steps_due(
        self, before: float, now: float, vms: int, types: Collection[VmType]
    ) -> list[Tuned]:
        """Asked by the one writer before each batch, with the clock of the last batch too."""
        counts = (vms, len(self.fleet.records), len(types))
        generation = int(now // GENERATION_SECONDS)
        is_new = vms and generation != before // GENERATION_SECONDS
        steps = self._forecaster.take_census(generation) if is_new else []
        if self.fleet.records and (is_new or self._has_grown(counts)):
            wanted = {vm_type.size: 0 for vm_type in types}
            wanted.update((size, count) for size, count in self._sizes.items() if size)
            steps += scarcity.scarcity_steps(self.fleet, self.tuning)
            steps += scarcity.guarding_steps(self.fleet, self.tuning, wanted)
            steps.append(Tuned(_MEASURED, counts))
        return steps

    def tune(self, step: Tuned) -> None:
        self.tuning[step.name] = step.values
        if step.name in (CENSUS, COHORTS, TENANTS):
            self._forecaster.read(self.tuning)
            self._columns.age(self._forecaster.ageing(), self.tuning.get(CENSUS, (0,))[0])
        elif step.name != _MEASURED:
            self._parameters = scarcity.parameters_of(self.tuning, self.fleet.resources)
            self.version += 1

    def _has_grown(self, counts: tuple[int, int, int]) -> bool:
        vms, machines, types = self.tuning.get(_MEASURED, (0, 0, 0))
        return (
            counts[0] > vms * _GROWTH
            or counts[1] > machines * _GROWTH
            or counts[2] > types * _GROWTH
        )
