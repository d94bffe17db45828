"""What is free on machines in use, but out of reach because another resource ran out first."""

import numpy as np

from allocator.columns import VM_COUNT, Floats, Ints
from allocator.zone import Zone
from schemas.units import per_unit


def stranded(free: Ints, capacity: Ints, shape: Floats) -> Floats:
    """By resource and machine: what would be left once VMs of this shape had filled it.

    A machine that lacks a resource altogether is filled with the rest of the shape. A resource
    that is no part of the shape is unwanted, not stranded.
    """
    counts = (capacity > 0) & (shape > 0)[:, None]
    room = np.maximum(free, 0)
    copies = np.divide(room, shape[:, None], out=np.full(room.shape, np.inf), where=counts)
    usable = np.nan_to_num(copies.min(axis=0), posinf=0) * shape[:, None]
    return np.where(counts, np.maximum(room - usable, 0), 0)


def stranded_in(zone: Zone) -> dict[str, float]:
    """In cores, GiB or units, for the mix of VMs that runs now."""
    free, capacity, facts = zone.fleet.machines
    in_use = facts[VM_COUNT] > 0
    free, capacity = free[:, in_use], capacity[:, in_use]
    mix = (capacity - free).sum(axis=1, dtype=float)
    totals = stranded(free, capacity, mix).sum(axis=1).tolist()
    return {
        name: total / per_unit(name)
        for name, total, used in zip(zone.fleet.resources, totals, mix, strict=True)
        if used
    }
