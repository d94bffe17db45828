"""For every machine at once: the least that making room for a VM there could cost.

Each machine is summed up by its few lowest priorities: how much evicting all VMs up to each would
free, and the largest of them. The last level takes in all higher priorities too, so a bound may be
too low but never too high.
"""

import numpy as np

from allocator.model.columns import REVISION, Ints, Mask
from allocator.model.zone import Zone, size_of
from schemas.compiled import kernel

LEVELS = 3
IMPOSSIBLE = (1 << 63) - 1
_COUNT_BITS = 24
_PRIORITY, _FREED, _LARGEST = 0, 1, 2


def cost_of(highest_priority: int, victims: int) -> int:
    return (highest_priority << _COUNT_BITS) + victims


@kernel
def _sum_up(levels: Ints, slots: Ints, priorities: Ints, demands: Ints) -> None:
    """Takes VMs in order of slot and then of priority."""
    level = 0
    for vm in range(len(slots)):
        slot = slots[vm]
        if vm == 0 or slot != slots[vm - 1]:
            level = 0
            levels[0, _PRIORITY, 0, slot] = priorities[vm]
        elif priorities[vm] != priorities[vm - 1] and level < LEVELS - 1:
            level += 1
            levels[level, _PRIORITY, 0, slot] = priorities[vm]
        for above in range(level, LEVELS):
            for r in range(demands.shape[1]):
                levels[above, _FREED, r, slot] += demands[vm, r]
                largest = max(levels[above, _LARGEST, r, slot], demands[vm, r])
                levels[above, _LARGEST, r, slot] = largest


@kernel
def _bound(
    levels: Ints, free: Ints, allowed: Mask, demand: Ints, priority: int, bounds: Ints
) -> None:
    for slot in range(len(allowed)):
        bounds[slot] = IMPOSSIBLE
        for level in range(LEVELS if allowed[slot] else 0):
            if levels[level, _PRIORITY, 0, slot] >= priority:
                break
            victims, enough = 1, True
            for r in range(len(demand)):
                short = demand[r] - free[r, slot]
                if demand[r] and short > 0:
                    enough &= short <= levels[level, _FREED, r, slot]
                    largest = levels[level, _LARGEST, r, slot]
                    if enough and short > largest:
                        victims = max(victims, (short - 1) // largest + 1)
            if enough:
                bounds[slot] = (levels[level, _PRIORITY, 0, slot] << _COUNT_BITS) + victims
                break


class EvictionBounds:
    def __init__(self, zone: Zone) -> None:
        self._zone = zone
        self._layout = self._seen = -1

    def bounds(self, allowed: Mask, demand: Ints, priority: int) -> Ints:
        """As `cost_of` gives them, or IMPOSSIBLE."""
        self._catch_up()
        bounds = np.empty(len(allowed), np.int64)
        _bound(self._levels, self._zone.fleet.machines.free, allowed, demand, priority, bounds)
        return bounds

    def _catch_up(self) -> None:
        fleet, residents = self._zone.fleet, self._zone.residents
        if self._layout != fleet.layout:
            self._levels = np.empty((LEVELS, 3, *fleet.machines.free.shape), np.int64)
            self._layout, self._seen = fleet.layout, -1
        changed = np.flatnonzero(fleet.machines.facts[REVISION] > self._seen)
        self._seen = fleet.revision
        self._levels[..., changed] = 0
        self._levels[:, _PRIORITY, 0, changed] = IMPOSSIBLE
        in_use = [slot for slot in changed.tolist() if slot in residents]
        if not in_use:
            return
        vms = [vm for slot in in_use for vm in residents[slot].values()]
        slots = np.repeat(in_use, [len(residents[slot]) for slot in in_use])
        priorities = np.array([vm.priority for vm in vms])
        sizes = [size_of(vm) for vm in vms]
        numbers = {size: number for number, size in enumerate(set(sizes))}
        size_numbers = np.array([numbers[size] for size in sizes])
        demands = np.array([fleet.demand(size) for size in numbers])
        order = np.lexsort((priorities, slots))
        _sum_up(self._levels, slots[order], priorities[order], demands[size_numbers[order]])
