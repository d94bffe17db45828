"""What the forecasts and hints of a machine's VMs add up to. Each is a function of those VMs."""

import numpy as np

from allocator.model import columns as col
from allocator.model.columns import EVERY, Each, Floats, Ints
from allocator.model.fleet import Fleet
from allocator.model.groups import add_count
from allocator.packing.lifetimes import AMONG_BRIEF, CERTAIN, CHANCE_SHIFT
from allocator.rules.settled import level_of
from schemas.compiled import formula, kernel
from schemas.ledger import VmChange


@formula
def _level(facts: Ints, m: Each, vms: Each, ageing: Floats, generation: int) -> Each:
    """The VMs expected to last: their chances when new, raised for their mean age."""
    when_new = facts[col.CHANCES, m] / CERTAIN
    age = generation - facts[col.GENERATIONS, m] // np.maximum(vms, 1)
    gone = ageing[np.minimum(np.maximum(age, 0), len(ageing) - 1)]
    return level_of(np.maximum(when_new + (vms - when_new) * gone, 0.0))


@kernel
def _count(
    facts: Ints, ageing: Floats, generation: int, slot: int, forecast: int, born: int, sign: int
) -> None:
    facts[col.CHANCES, slot] += sign * (forecast >> CHANCE_SHIFT)
    facts[col.GENERATIONS, slot] += sign * born
    facts[col.AMONG_BRIEF, slot] += sign if forecast & AMONG_BRIEF else 0
    vms = facts[col.VM_COUNT, slot] + sign
    facts[col.SETTLED, slot] = _level(facts, slot, vms, ageing, generation)


class LifetimeColumns:
    def __init__(self, fleet: Fleet, ageing: Floats) -> None:
        self._fleet, self._ageing, self._generation = fleet, ageing, 0
        self._hinted_ends: dict[int, dict[int, int]] = {}
        """Counted by slot. An agent's guess can take a count below zero for a while."""

    def count(self, vm: VmChange, born: int, slot: int, sign: int) -> None:
        """Called before the machine's VM count changes."""
        facts = self._fleet.machines.facts
        _count(facts, self._ageing, self._generation, slot, vm.forecast, born, sign)
        if vm.vm.lifetime_seconds is not None:
            ends = self._hinted_ends.setdefault(slot, {})
            add_count(ends, int(vm.created + vm.vm.lifetime_seconds), sign)
            facts[col.HINTED, slot] += sign
            facts[col.LAST_END, slot] = max(ends) if ends else 0

    def age(self, ageing: Floats, generation: int) -> None:
        """Caches stay, and hear only of the machines whose level has moved."""
        self._ageing, self._generation = ageing, generation
        facts = self._fleet.machines.facts
        levels = _level(facts, EVERY, facts[col.VM_COUNT], ageing, generation)
        moved = np.flatnonzero(levels != facts[col.SETTLED])
        facts[col.SETTLED] = levels
        for slot in moved.tolist():
            self._fleet.touch(slot)
