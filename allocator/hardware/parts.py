"""How machines' parts, and VMs' seats on them, are laid out for the kernels.

A machine's parts are a run of rows: three for each NUMA node, and then one for each device.
"""

from typing import Any, NamedTuple

import numpy as np

from allocator.model.columns import DEVICES, FIRST_PART, NODES, Ints
from schemas.compiled import formula
from schemas.hardware import MAX_DEVICES, MAX_NODES, NODE_RESOURCES, WHOLE, devices_of
from schemas.model import Machine
from schemas.units import amounts_of

# The columns of a part. Its resource is a row of the fleet's tables, or -1 if the zone has none.
RESOURCE, NODE, CAPACITY, FREE, FAILED, IS_GPU = range(6)
PER_NODE = len(NODE_RESOURCES)

# A seat is a few words: a bit for each node, its row of `shares` or 0, and a bit for each device.
NODE_BITS, SHARES, DEVICE_BITS = range(3)
WORD_BITS = 32
SEAT_WORDS = DEVICE_BITS + MAX_DEVICES // WORD_BITS
# In a seat that has just been found: its shares are in `takes`, and have no row yet.
UNEVEN = -1
# The rows of `seats` and `takes`.
BEST, TRIED = 0, 1

NO_SEAT = np.inf
# For a forced seat, what it costs to overfill a part by the VM's whole amount.
OVERFILL = 1000.0

MOST_SIZES = 12
Bench = Any
BENCH = np.dtype(
    [
        ("seats", "i8", (2, SEAT_WORDS)),  # work space, as is `takes`
        ("takes", "i8", (2, MAX_NODES, PER_NODE)),
        # The rest is what packing has learnt of the sizes that ask for parts.
        # The GPUs that a device is expected to waste, by what is free of it.
        ("device_waste", "f8", WHOLE + 1),
        # The same for a machine, by how many of its devices are wholly free.
        ("whole_waste", "f8", MAX_DEVICES + 1),
        # A weight, and thousandths of a GPU for each unit of cpu and of memory. A 0 ends the list.
        ("gpu_sizes", "f8", (MOST_SIZES, 3)),
        # What it costs to put an empty machine to use: one with nodes alone, and one with GPUs.
        ("opening", "f8", 2),
        # A weight, a number of nodes, and VMs for each unit of the node's amounts.
        ("node_sizes", "f8", (MOST_SIZES, 2 + PER_NODE)),
    ]
)


class Hardware(NamedTuple):
    parts: Ints
    shares: Ints  # of each node's amounts, for VMs that are not split evenly
    bench: Bench  # one BENCH, since each further array would slow every call and the compiler


def no_hardware() -> Hardware:
    shares = np.zeros((4, MAX_NODES, PER_NODE), np.int64)
    return Hardware(np.zeros((16, 6), np.int64), shares, np.zeros(1, BENCH))


@formula
def nodes_and_devices(parts: Ints, facts: Ints, slot: int) -> tuple[Ints, Ints]:
    middle = facts[FIRST_PART, slot] + PER_NODE * facts[NODES, slot]
    return parts[facts[FIRST_PART, slot] : middle], parts[middle : middle + facts[DEVICES, slot]]


def node_count(machine: Machine) -> int:
    """A single node is the machine itself, and needs no parts."""
    return len(machine.numa_nodes) if len(machine.numa_nodes) > 1 else 0


def parts_of(machine: Machine, usable: dict[str, int], resources: list[str]) -> list[list[int]]:
    """As they are when empty. Nodes share the machine's reserve and overcommit by their size."""
    parts, capacity, left = [], dict(amounts_of(machine.capacity)), dict(usable)
    for node, size in enumerate(machine.numa_nodes[: node_count(machine)]):
        for name in NODE_RESOURCES:
            amount = (
                usable.get(name, 0) * dict(amounts_of(size)).get(name, 0) // capacity.get(name, 1)
            )
            amount = left.get(name, 0) if node == len(machine.numa_nodes) - 1 else amount
            left[name] = left.get(name, 0) - amount
            parts.append(
                [resources.index(name) if name in resources else -1, node, amount, amount, 0, 0]
            )
    for device in devices_of(machine):
        name, amount = device.resource, min(capacity[device.resource] - device.index * WHOLE, WHOLE)
        parts.append(
            [resources.index(name), device.numa_node, amount, amount, device.failed, name == "gpu"]
        )
    return parts
