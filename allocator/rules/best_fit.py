import numpy as np

from allocator.model.columns import SCARCITY, Ask, Each, Machines
from schemas.compiled import formula


@formula
def best_fit(machines: Machines, m: Each, ask: Ask) -> Each:
    """How full the VM would leave the machine: the mean of its resources, weighed by scarcity."""
    left: Each = 0.0
    weight: Each = 0.0
    for resource in range(len(ask.demand)):
        scarcity = ask.parameters[SCARCITY, resource]
        capacity = machines.capacity[resource, m]
        after = machines.free[resource, m] - ask.demand[resource]
        left = left + scarcity * after / np.maximum(capacity, 1)
        weight = weight + scarcity * (capacity > 0)
    return 1.0 - left / np.maximum(weight, 1e-9)
