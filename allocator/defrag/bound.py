"""A lower bound on the machines that a zone's VMs need."""

from itertools import combinations

import numpy as np

from allocator.model.zone import Zone

_BLENDS = np.linspace(0, 1, 65)


def fewest_machines(zone: Zone) -> int:
    """The machines in use must cover the demand for any blend of two resources.

    It takes the largest first, as though VMs could be cut up and had no other constraint.
    """
    fleet = zone.fleet
    if not zone.vms:
        return 0
    offers = np.zeros(fleet.machines.capacity.shape)
    state = zone.table.state()
    rows = state.rows[zone.table.running_rows()]
    np.add.at(offers.T, rows["slot"], state.demands[rows["shape"]])
    demand = offers.sum(axis=1)
    # An overfull machine has shown that it holds that much.
    slots = [s for s, its in fleet.states.items() if its == "enabled" or s in zone.residents]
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
