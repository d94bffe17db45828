import numpy as np

from allocator.model.columns import MIX, URGENCY, Ask, Each, Machines
from schemas.compiled import formula

# A share of a machine. Any less is noise.
_TOLERANCE = 0.002


@formula
def keeps_balance(machines: Machines, m: Each, ask: Ask) -> Each:
    """Whether the VM strands no more of the machine, for the zone's mix of VMs, than is now."""
    before: Each = 1e18
    after: Each = 1e18
    for resource in range(len(ask.demand)):
        mix = ask.parameters[MIX, resource]
        if mix > 0:
            # A resource that the machine lacks is for VMs that run elsewhere.
            free = machines.free[resource, m] + 1e30 * (machines.capacity[resource, m] == 0)
            before = np.minimum(before, free / mix)
            after = np.minimum(after, (free - ask.demand[resource]) / mix)
    growth: Each = 0.0
    for resource in range(len(ask.demand)):
        capacity = machines.capacity[resource, m]
        lost = (before - after) * ask.parameters[MIX, resource] - ask.demand[resource]
        weight = ask.parameters[URGENCY, resource] * (capacity > 0)
        growth = growth + weight * lost / np.maximum(capacity, 1)
    return 1.0 * (growth <= _TOLERANCE)
