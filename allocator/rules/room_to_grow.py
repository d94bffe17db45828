"""A `together` group starts in the domain that has the most room for more of its first VM."""

from collections.abc import Collection, Mapping

import numpy as np

from allocator.columns import RANK, SCOPE_ROWS, Ints, Mask
from allocator.compiled import kernel
from allocator.fleet import RANK_BITS, Fleet

_MOST_COPIES = 1 << 12


@kernel
def _count_copies(
    free: Ints, demand: Ints, allowed: Mask, domain_of: Ints, rank: Ints, copies: Ints, first: Ints
) -> None:
    for slot in range(len(allowed)):
        fit = float(_MOST_COPIES)
        for resource in range(len(demand)):
            if demand[resource]:
                fit = min(fit, free[resource, slot] / demand[resource])
        if allowed[slot] and fit >= 1:
            copies[domain_of[slot]] += int(fit)
            first[domain_of[slot]] = min(first[domain_of[slot]], rank[slot])


def roomiest_domain(
    fleet: Fleet,
    scope: str,
    demand: Ints,
    allowed: Mask,
    anchors: Mapping[int, int],
    avoid: Collection[int],
) -> int | None:
    """Room is shared with the groups that already live there. Ties go by the machines' rank."""
    free, _, facts = fleet.machines
    copies = np.zeros(len(fleet.topology.slots) + 1, np.int64)
    first = np.full(len(copies), 1 << RANK_BITS)
    _count_copies(free, demand, allowed, facts[SCOPE_ROWS[scope]], facts[RANK], copies, first)
    copies[list(avoid)] = 0
    copies <<= 10  # keeps the fractions of the division below
    copies[list(anchors)] //= 1 + np.fromiter(map(abs, anchors.values()), np.int64, len(anchors))
    if not (most := copies.max()):
        return None
    tied = np.flatnonzero(copies == most)
    return int(tied[first[tied].argmin()])
