"""The preference for VMs with a lifetime hint. It is not cached, and sees only a shortlist."""

import numpy as np

from allocator.model.columns import HINTED, LAST_END, SETTLED, VM_COUNT, Each, Ints
from allocator.packing.lifetimes_table import GENERATION_SECONDS, HORIZON
from allocator.rules.settled import lasting_vms_at
from schemas.compiled import formula

NAME = "ends_together"
SHORTLIST = 32
# Times are compared by their ratio, from ten minutes to about a month.
_SHORTEST, _DOUBLINGS = 600.0, 12
_LONGEST = _SHORTEST * 2**_DOUBLINGS


@formula
def _time_to_empty(facts: Ints, m: Each, now: int) -> Each:
    """By the hints; and by the forecast where a VM has no hint, or all have outlived theirs."""
    hinted = facts[LAST_END, m] - now
    vms = facts[VM_COUNT, m]
    unknown = (vms > 0) & ((facts[HINTED, m] < vms) | (hinted < 0))
    forecast = HORIZON * GENERATION_SECONDS * lasting_vms_at(facts[SETTLED, m])
    return np.maximum(hinted * (facts[HINTED, m] > 0), forecast * unknown)


@formula
def ends_together(facts: Ints, m: Each, now: int, end: int) -> Each:
    """Over a half if the machine empties no later for this VM. The closer the ends, the higher."""
    theirs = np.minimum(_time_to_empty(facts, m, now) + _SHORTEST, _LONGEST)
    own = min(max(end - now, 0) + _SHORTEST, _LONGEST)
    ratio = np.maximum(theirs, own) / np.minimum(theirs, own)
    steps: Each = 0.5 + _DOUBLINGS * (own > theirs)
    for doubling in range(1, _DOUBLINGS):
        steps = steps + (ratio >= 1 << doubling)
    return 1.0 - steps / (2 * _DOUBLINGS)
