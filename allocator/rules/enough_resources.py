"""A machine has as much free of each resource as the VM asks for."""

from allocator.model.columns import Each, Ints
from allocator.model.fleet import Fleet
from schemas.compiled import formula, kernel
from schemas.model import Resources
from schemas.units import amounts_of, describe, number_text


@formula
def enough_resources(free: Ints, m: Each, demand: Ints) -> Each:
    enough: Each = True
    for resource in range(len(demand)):
        if demand[resource]:
            enough = enough & (free[resource, m] >= demand[resource])
    return enough


@kernel
def _has_room_on(free: Ints, slot: int, demand: Ints) -> bool:
    return bool(enough_resources(free, slot, demand))


def has_room_on(fleet: Fleet, slot: int, demand: Ints) -> bool:
    return _has_room_on(fleet.machines.free, slot, demand)


def objection(fleet: Fleet, slots: Ints, size: Resources) -> str:
    """Names the resource that removes the last of these machines."""
    met: list[str] = []
    for name, amount in amounts_of(size):
        if name not in fleet.resources:
            return f"asked for {describe(name, amount)}; the most on offer is 0"
        free = fleet.machines.free[fleet.resources.index(name), slots]
        if free.max() < amount:
            where = f" on a machine with {' and '.join(met)} free" if met else ""
            most = number_text(name, max(int(free.max()), 0))
            return f"asked for {describe(name, amount)}; the most on offer{where} is {most}"
        slots = slots[free >= amount]
        met.append(describe(name, amount))
    raise AssertionError("a machine has room after all")
