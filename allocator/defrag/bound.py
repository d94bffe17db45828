"""A lower bound on the machines that a zone's VMs need."""

from collections import Counter
from itertools import combinations

import numpy as np

from allocator.model.zone import Zone, size_of

_BLENDS = np.linspace(0, 1, 65)


def fewest_machines(zone: Zone) -> int:
    """The machines in use must cover the demand for any blend of two resources.

    It takes the largest first, as though VMs could be cut up and had no other constraint.
    """
    fleet = zone.fleet
    if not zone.vms:
        return 0
    offers = np.zeros(fleet.machines.capacity.shape)
    demand = np.zeros(len(fleet.resources))
    for slot, residents in zone.residents.items():
        # An overfull machine has shown that it holds that much.
        for size, count in Counter(map(size_of, residents.values())).items():
            offers[:, slot] += count * fleet.demand(size).astype(float)
        demand += offers[:, slot]
    slots = [s for s, state in fleet.states.items() if state == "enabled" or s in zone.residents]
    offers = np.maximum(offers, fleet.machines.capacity)[:, slots]
    shapes, counts = np.unique(offers[demand > 0], axis=1, return_counts=True)
    shares = shapes / demand[demand > 0, None]
    blends = [*shares]
    blends += [w * a + (1 - w) * b for a, b in combinations(shares[:8], 2) for w in _BLENDS]
    fewest = 1
    for blend in blends:
        covered = np.cumsum(np.sort(np.repeat(blend, counts))[::-1])
        fewest = max(fewest, int(np.searchsorted(covered, 1 - 1e-9)) + 1)
    return fewest
