import numpy as np

from allocator.model.columns import Ask, Each, Ints, Machines
from allocator.rules.least_stranded import copies_within
from schemas.compiled import formula


@formula
def likeness(amounts: Ints, m: Each, demand: Ints) -> Each:
    """1 for the same proportions. Each resource costs the share of it that would be left over."""
    copies = copies_within(amounts, m, demand)
    left_over: Each = 0.0
    for resource in range(len(demand)):
        left = np.maximum(amounts[resource, m] - copies * demand[resource], 0.0)
        left_over = left_over + left / np.maximum(amounts[resource, m], 1)
    return 1.0 / (1.0 + left_over)


@formula
def shape(machines: Machines, m: Each, ask: Ask) -> Each:
    """How close the shape of the machine's free room is to the VM's."""
    return likeness(machines.free, m, ask.demand)
