"""Python's questions about nodes and devices: does it fit, and how many do."""

import numpy as np

from allocator.hardware import parts as p
from allocator.hardware import seating
from allocator.hardware.copies import count_copies
from allocator.hardware.parts import FREE, NO_SEAT, PER_NODE, Hardware
from allocator.model import columns as col
from allocator.model.columns import Floats, Ints, Mask
from allocator.model.fleet import Fleet
from allocator.rules.enough_resources import enough_resources
from schemas.compiled import direct, kernel
from schemas.hardware import NODE_RESOURCES
from schemas.model import Needs, Resources
from schemas.units import amounts_of, resources_of


@kernel
def _costs_of(
    hardware: Hardware,
    free: Ints,
    facts: Ints,
    slots: Ints,
    demand: Ints,
    wanted: int,
    dedicated: bool,
    force: int,
    costs: Floats,
) -> None:
    for index, slot in enumerate(slots):
        costs[index] = seating.best_seat(
            hardware, free, facts, slot, demand, wanted, dedicated, force
        )


_find_costs, _count_copies = direct(_costs_of), direct(count_copies)


def terms_of(needs: Needs | None) -> tuple[int, bool]:
    return (needs.numa_nodes, needs.dedicated_cores) if needs else (0, False)


def part_in_nodes(size: Resources) -> Resources:
    return resources_of({name: n for name, n in amounts_of(size) if name in NODE_RESOURCES})


def parts_matter(fleet: Fleet, needs: Needs | None) -> bool:
    return fleet.has_parts or any(terms_of(needs))


def seat_costs(
    fleet: Fleet, slots: Ints, size: Resources, needs: Needs | None, force: bool = False
) -> Floats:
    """NO_SEAT where it has none, whatever the totals. The last machine's is left in `seats`."""
    costs, (free, _, facts) = np.zeros(len(slots)), fleet.machines
    if parts_matter(fleet, needs):
        _find_costs(
            fleet.hardware,
            free,
            facts,
            slots,
            fleet.demand(size),
            *terms_of(needs),
            int(force),
            costs,
        )
    return costs


def has_seat(fleet: Fleet, slot: int, size: Resources, needs: Needs | None) -> bool:
    return (
        not parts_matter(fleet, needs)
        or seat_costs(fleet, np.array([slot]), size, needs)[0] != NO_SEAT
    )


def most_copies(
    fleet: Fleet, slots: Ints, size: Resources, needs: Needs | None, if_empty: bool = False
) -> Ints:
    """How many such VMs fit on each of the machines."""
    free, capacity, facts = fleet.machines
    amounts, column = (capacity, p.CAPACITY) if if_empty else (free, FREE)
    copies = np.empty(len(slots), np.int64)
    _count_copies(
        fleet.hardware, amounts, facts, column, slots, fleet.demand(size), *terms_of(needs), copies
    )
    return copies


def could_hold(fleet: Fleet, allowed: Mask, size: Resources, needs: Needs | None) -> Mask:
    """Of the allowed machines, those that could if they were empty."""
    able: Mask = allowed & enough_resources(fleet.machines.capacity, col.EVERY, fleet.demand(size))
    if parts_matter(fleet, needs):
        able[able] = most_copies(fleet, np.flatnonzero(able), size, needs, if_empty=True) > 0
    return able


def parts_on(fleet: Fleet, slot: int) -> Ints:
    first, nodes, devices = fleet.machines.facts[[col.FIRST_PART, col.NODES, col.DEVICES], slot]
    return fleet.hardware.parts[first : first + PER_NODE * nodes + devices]


def free_on(fleet: Fleet, slot: int) -> Ints:
    """Of each resource, and then of each part."""
    return np.append(fleet.machines.free[:, slot], parts_on(fleet, slot)[:, FREE])
