"""What a simulated or rebuilt zone has free, and how much of that is stranded."""

from collections.abc import Iterable

import numpy as np

from allocator.hardware import parts as p
from allocator.hardware.fitting import parts_on
from allocator.model import columns as col
from allocator.model.fleet import Fleet
from allocator.model.zone import Zone
from schemas.model import VmType
from schemas.units import per_unit
from streams.observer.room import FreeRoom, Ints
from streams.observer.stranding import shapes_of, stranded


def free_room(fleet: Fleet, slots: Ints) -> FreeRoom:
    free, _, facts = fleet.machines
    parts = {}
    for at in np.flatnonzero(facts[col.NODES, slots] + facts[col.DEVICES, slots]).tolist():
        own = parts_on(fleet, slots[at])
        left = own[:, p.FREE] * (own[:, p.FAILED] == 0)
        parts[at] = np.column_stack((own[:, p.RESOURCE], own[:, p.NODE], left))
    return FreeRoom(fleet.resources, free[:, slots], facts[col.CPU_PERCENT, slots], parts)


def stranded_in(zone: Zone, types: Iterable[VmType] = ()) -> dict[str, float]:
    """On the machines in use, in cores, GiB or units. `types` count beside the zone's own sizes."""
    fleet, table = zone.fleet, zone.table
    slots = np.flatnonzero(fleet.machines.facts[col.VM_COUNT] > 0)
    numbers = np.flatnonzero(table.state().shapes["residents"]).tolist()
    running = (table.shapes[number].vm for number in numbers)
    shapes = shapes_of(((vm.size, vm.needs) for vm in running), (*zone.types.values(), *types))
    totals = stranded(free_room(fleet, slots), shapes).sum(axis=1).tolist()
    offered = fleet.machines.capacity[:, slots].max(axis=1, initial=0).tolist()
    return {
        name: total / per_unit(name)
        for name, total, is_offered in zip(fleet.resources, totals, offered, strict=True)
        if is_offered
    }
