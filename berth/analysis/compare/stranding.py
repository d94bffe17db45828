"""The resources that a simulated zone has stranded."""

from allocator.model.columns import VM_COUNT
from allocator.model.zone import Zone
from schemas.units import per_unit
from streams.observer.stranding import stranded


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
