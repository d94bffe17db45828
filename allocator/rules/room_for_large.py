from allocator.model.columns import FIRST_GUARDED, Ask, Each, Machines
from schemas.compiled import formula


@formula
def room_for_large(machines: Machines, m: Each, ask: Ask) -> Each:
    """1 if the machine can still take every guarded size that it can take now; else under a half.

    A step of fragmentation gradient descent (ATC 2023), over just the sizes for which the zone is
    running out of room.
    """
    lost: Each = 0.0
    for row in range(FIRST_GUARDED, len(ask.parameters)):
        fits: Each = True
        still_fits: Each = True
        is_larger = False
        for resource in range(len(ask.demand)):
            amount = ask.parameters[row, resource]
            if amount > 0:
                is_larger |= amount > ask.demand[resource]
                free = machines.free[resource, m]
                fits = fits & (free >= amount)
                still_fits = still_fits & (free - ask.demand[resource] >= amount)
        if is_larger:
            lost = lost + ask.parameters[row, -1] * (fits != still_fits)
    return 1.0 - 0.5 * (lost + (lost > 0))
