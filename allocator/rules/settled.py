import numpy as np

from allocator.model.columns import SETTLED, Ask, Each, Machines
from schemas.compiled import formula

LEVELS = 16
# A machine on which this many VMs are expected to last is at the middle level.
_MIDDLE = 1.0


@formula
def level_of(lasting_vms: Each) -> Each:
    return np.int64(LEVELS * lasting_vms / (lasting_vms + _MIDDLE))


@formula
def lasting_vms_at(level: Each) -> Each:
    return _MIDDLE * (level + 0.5) / (LEVELS - level - 0.5)


@formula
def settled(machines: Machines, m: Each, ask: Ask) -> Each:
    """Puts a VM that may last with others that will, on a machine that stays in use anyway."""
    if ask.brief:
        return 1.0
    return (machines.facts[SETTLED, m] + 0.5) / LEVELS
