"""A `together` group starts in the domain that has the most room for more of its first VM."""

from collections.abc import Collection

import numpy as np

from allocator.hardware.fitting import most_copies, parts_matter
from allocator.model.columns import NOWHERE, RANK, SCOPE_ROWS, Floats, Ints, Mask
from allocator.model.fleet import Fleet
from allocator.rules.enough_resources import enough_resources
from schemas.compiled import kernel
from schemas.model import Resources, Vm

_MOST_COPIES = 4096.0
_RULED_OUT = -np.inf


@kernel
def _roomiest(
    free: Ints,
    demand: Ints,
    allowed: Mask,
    domain_of: Ints,
    rank: Ints,
    anchors: Ints,
    seated: Ints,
    copies: Floats,
) -> int:
    for slot in range(len(allowed)):
        if (
            allowed[slot]
            and enough_resources(free, slot, demand)
            and (not len(seated) or seated[slot])
        ):
            fit = min(_MOST_COPIES, seated[slot]) if len(seated) else _MOST_COPIES
            for resource in range(len(demand)):
                if demand[resource]:
                    fit = min(fit, free[resource, slot] / demand[resource])
            copies[domain_of[slot]] += int(fit)
        else:
            allowed[slot] = False
    most, best = 0.0, NOWHERE
    for slot in range(len(allowed)):
        if allowed[slot]:
            share = copies[domain_of[slot]] / (1 + max(anchors[domain_of[slot]], 0))
            if share > most or (share == most and rank[slot] < rank[best]):
                most, best = share, slot
    return NOWHERE if best == NOWHERE else int(domain_of[best])


def roomiest_domain(
    fleet: Fleet, scope: str, vm: Vm, allowed: Mask, anchors: Ints, avoid: Collection[int]
) -> int:
    """Room is shared with the groups that already live there. Ties go by the machines' rank.

    It spoils `allowed`, and gives NOWHERE if no machine has room.
    """
    free, _, facts = fleet.machines
    copies = np.zeros(len(anchors))
    copies[list(avoid)] = _RULED_OUT
    size, seated = vm.size or Resources(), np.zeros(0, np.int64)
    if parts_matter(fleet, vm.needs):
        seated = most_copies(fleet, np.arange(len(allowed)), size, vm.needs)
    domains = facts[SCOPE_ROWS[scope]], facts[RANK], anchors
    return _roomiest(free, fleet.demand(size), allowed, *domains, seated, copies)
