"""What the packing rules learn from the zone.

All of it is a function of the running VMs and of the `Tuned` steps in the ledger.
"""

from collections import Counter
from collections.abc import Collection

import numpy as np

from allocator.model import columns as col
from allocator.model.columns import EVERY, Floats, Ints, Mask
from allocator.packing import counting, hardware_mix, scarcity
from allocator.packing.forecasts import (
    CENSUS,
    COHORT_COUNT,
    COHORT_SHIFT,
    COHORTS,
    TENANTS,
    Forecaster,
    class_of,
)
from allocator.packing.lifetimes_table import GENERATION_SECONDS, OLDEST
from allocator.table import layout as at
from allocator.table.table import Table
from schemas.compiled import direct
from schemas.ledger import Tuned, VmChange
from schemas.model import Needs, Resources, VmType

_forecast, _count_bursts = direct(counting.forecast), direct(counting.count_bursts)

# How many VMs, machines and types the zone had when its scarcity was last measured.
_MEASURED = "measured"
_GROWTH = 1.5


class Packing:
    def __init__(self, table: Table) -> None:
        self._table, self.fleet = table, table.fleet
        self.tuning: dict[str, tuple[int, ...]] = {}
        """The last value of each parameter. Stored with the zone, and restored through `tune`."""
        self.version = 0
        """Grows when `parameters` change, which ends every cached evaluation."""
        self._forecaster = Forecaster()
        self.forecasts = self._forecaster.forecasts
        table.state().ageing[:] = self._forecaster.ageing()
        self._parameters = scarcity.parameters_of(self.tuning, self.fleet.resources)

    def parameters(self) -> Floats:
        if self._parameters.shape[1] != len(self.fleet.resources) + 1:
            self._parameters = scarcity.parameters_of(self.tuning, self.fleet.resources)
        return self._parameters

    def count_bursts(self, now: float) -> None:
        """Forecasts read how many VMs each tenant has started in this generation."""
        table, generation = self._table, int(now // GENERATION_SECONDS)
        while table.totals.item(at.BURST_GENERATION) != generation:
            size = 1 << (4 * table.totals.item(at.BURSTS) + 63).bit_length()
            table.replace_bursts(np.zeros((size, 2), np.int64))
            _count_bursts(table.state(), generation)

    def forecast(self, claim: VmChange, ahead: int) -> int:
        vm, tenant = claim.vm, self._table.tenants[claim.tenant]
        self.count_bursts(claim.created)
        hint = at.NO_HINT if vm.lifetime_seconds is None else float(vm.lifetime_seconds)
        return _forecast(
            self._table.state(), self.forecasts, tenant, class_of(vm.size), hint, ahead
        )

    def likely_to_end(self, forecasts: Ints, ages: Floats) -> Mask:
        """Within a generation, by what VMs of the same cohort and age have done."""
        generations = np.clip(ages / GENERATION_SECONDS, 0, OLDEST).astype(np.int64)
        cohorts = forecasts >> COHORT_SHIFT & COHORT_COUNT - 1
        likely: Mask = self._forecaster.likely_to_end()[cohorts, generations]
        return likely

    def arrive(self, change: VmChange) -> None:
        slot = self.fleet.slot_of[change.machine_id]
        change.forecast = counting.on_arrival(self.fleet.machines.facts, slot, change.forecast)

    def steps_due(
        self, before: float, now: float, vms: int, types: Collection[VmType]
    ) -> list[Tuned]:
        """Asked by the one writer before each batch, with the clock of the last batch too."""
        counts = (vms, len(self.fleet.records), len(types))
        generation = int(now // GENERATION_SECONDS)
        is_new = vms and generation != before // GENERATION_SECONDS
        steps = self._census(generation) if is_new else []
        if self.fleet.records and (is_new or self._has_grown(counts)):
            wanted = {vm_type.size: 0 for vm_type in types} | self._sizes()
            steps += scarcity.scarcity_steps(self.fleet, self.tuning)
            steps += scarcity.guarding_steps(self.fleet, self.tuning, wanted)
            if self.fleet.has_parts:
                steps += hardware_mix.mix_steps(self.fleet, self._running(), self.tuning)
            steps.append(Tuned(_MEASURED, counts))
        return steps

    def tune(self, step: Tuned) -> None:
        self.tuning[step.name] = step.values
        if step.name in (CENSUS, COHORTS, TENANTS):
            self._forecaster.read(self.tuning)
            self._age()
        elif step.name in hardware_mix.NAMES:
            hardware_mix.fill_tables(self.fleet.hardware.bench.view(np.recarray)[0], self.tuning)
            self.version += 1
        elif step.name != _MEASURED:
            self._parameters = scarcity.parameters_of(self.tuning, self.fleet.resources)
            self.version += 1

    def _census(self, generation: int) -> list[Tuned]:
        state, running = self._table.state(), self._table.running_rows()
        born = (state.rows["created"][running] // GENERATION_SECONDS).astype(np.int64)
        tenants = state.cohorts[state.rows["tenant"][running]]
        return self._forecaster.take_census(
            generation, born, state.rows["forecast"][running], tenants
        )

    def _running(self) -> hardware_mix.Running:
        counts, residents = (
            Counter[tuple[Resources, Needs | None]](),
            self._table.state().shapes["residents"],
        )
        for shape in np.flatnonzero(residents).tolist():
            vm = self._table.shapes[shape].vm
            counts[vm.size or Resources(), vm.needs] += residents.item(shape)
        return counts

    def _sizes(self) -> dict[Resources, int]:
        sizes = Counter[Resources]()
        for (size, _), count in self._running().items():
            sizes[size] += count
        return sizes

    def _age(self) -> None:
        """Caches stay, and hear only of the machines whose level has moved."""
        state, generation = self._table.state(), self.tuning.get(CENSUS, (0,))[0]
        state.ageing[:], state.totals[at.CENSUS_GENERATION] = self._forecaster.ageing(), generation
        levels = counting.settled_level(state.facts, EVERY, state.ageing, generation)
        moved = np.flatnonzero(levels != state.facts[col.SETTLED])
        state.facts[col.SETTLED] = levels
        for slot in moved.tolist():
            self.fleet.touch(slot)

    def _has_grown(self, counts: tuple[int, int, int]) -> bool:
        vms, machines, types = self.tuning.get(_MEASURED, (0, 0, 0))
        return (
            counts[0] > vms * _GROWTH
            or counts[1] > machines * _GROWTH
            or counts[2] > types * _GROWTH
        )
