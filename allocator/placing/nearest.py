"""The machines that come nearest to having room for a VM."""

import numpy as np

from allocator.model.columns import RANK, Ints
from allocator.model.fleet import Fleet
from schemas.compiled import kernel
from schemas.model import Resources


def nearest(fleet: Fleet, slots: Ints, size: Resources, count: int) -> Ints:
    """Those that lack the least of their scarcest resource come first. Ranks break ties."""
    free, _, facts = fleet.machines
    return _nearest(free, facts[RANK], slots, fleet.demand(size), min(count, len(slots)))


@kernel(allocates=True)
def _nearest(free: Ints, ranks: Ints, slots: Ints, demand: Ints, count: int) -> Ints:
    best, shares = np.zeros(count, np.int64), np.full(count, -np.inf)
    for slot in slots:
        share = 1.0
        for resource in range(len(demand)):
            if demand[resource]:
                share = min(share, free[resource, slot] / demand[resource])
        place = count
        while place and (
            share > shares[place - 1]
            or (share == shares[place - 1] and ranks[slot] < ranks[best[place - 1]])
        ):
            place -= 1
        if place < count:
            for later in range(count - 1, place, -1):
                best[later], shares[later] = best[later - 1], shares[later - 1]
            best[place], shares[place] = slot, share
    return best
