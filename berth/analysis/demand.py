"""How much a workload asks for at its peak."""

from collections.abc import Sequence

import numpy as np

from allocator.model.columns import Floats
from schemas.model import Resources
from schemas.units import amounts_of


def peak_demand(sizes: Sequence[Resources], starts: Floats, ends: Floats) -> dict[str, float]:
    """For each resource, the most that is held at once. No smaller fleet can place every VM."""
    numbers: dict[Resources, int] = {}
    size_of = np.array([numbers.setdefault(size, len(numbers)) for size in sizes], np.int64)
    amounts = [dict(amounts_of(size)) for size in numbers]
    # At equal times: ends, then starts, then the ends of VMs that have just started.
    turns = np.concatenate([np.ones(len(starts)), np.where(ends == starts, 2, 0)])
    order = np.lexsort((turns, np.concatenate([starts, ends])))
    peaks = {}
    for resource in dict.fromkeys(name for each in amounts for name in each):
        taken = np.array([each.get(resource, 0) for each in amounts], float)[size_of]
        peaks[resource] = float(np.concatenate([taken, -taken])[order].cumsum().max())
    return peaks
