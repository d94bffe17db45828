"""Free resources are stranded if VMs of a given shape would run out of another one first."""

import numpy as np

from allocator.model.columns import URGENCY, Ask, Each, Ints, Machines
from schemas.compiled import formula


@formula
def copies_within(amounts: Ints, m: Each, demand: Ints) -> Each:
    """How many times the demand goes into these amounts, fractions included."""
    copies: Each = 1e18
    for resource in range(len(demand)):
        if demand[resource]:
            copies = np.minimum(copies, amounts[resource, m] / demand[resource])
    return copies


@formula
def least_stranded(machines: Machines, m: Each, ask: Ask) -> Each:
    """How little of the zone's scarce resources is stranded if VMs like this one fill it."""
    copies = copies_within(machines.free, m, ask.demand)
    stranded: Each = 0.0
    for resource in range(len(ask.demand)):
        left = np.maximum(machines.free[resource, m] - copies * ask.demand[resource], 0.0)
        share = left / np.maximum(machines.capacity[resource, m], 1)
        stranded = stranded + ask.parameters[URGENCY, resource] * share
    return np.maximum(1.0 - stranded, 0.0)
