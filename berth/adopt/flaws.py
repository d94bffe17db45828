"""Whether a machine holds what somebody says that it does."""

from collections import Counter

from allocator.model.fleet import usable_amounts
from schemas.model import Machine
from schemas.units import describe, number_text


def excess_on(machine: Machine, used: Counter[str]) -> str:
    """In words. Empty if it all fits."""
    usable = usable_amounts(machine)
    return "; ".join(
        f"its VMs use {describe(name, amount)}, and it offers {number_text(name, offer)}"
        for name, amount in sorted(used.items())
        if amount > (offer := usable.get(name, 0))
    )
