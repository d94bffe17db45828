"""Where the losers of conflicts go when there are many.

The best machine for a loser is just the one that proposals still on their way count on, so placing
it there breeds the next conflict. Agents come to the last empty machines last, and once they see
one in use, they fill it.
"""

from collections.abc import Sequence

import numpy as np

from allocator.model.columns import EVERY, IN_MACHINE, NOWHERE, RANK, VM_COUNT
from allocator.model.zone import size_of
from allocator.placing.limits import Limit, is_free_to_roam
from allocator.placing.placer import Placer
from allocator.rules.enough_resources import enough_resources
from schemas.ledger import VmChange

# So few conflicts in a batch are not worth opening a machine for.
_TOLERATED = 3
_CANDIDATES = 8


class ConflictFallback:
    def __init__(self, placer: Placer) -> None:
        self._placer, self._fleet = placer, placer.zone.fleet
        self.start_batch()

    def start_batch(self) -> None:
        self._conflicts, self._slot = 0, NOWHERE

    def place(self, claims: Sequence[VmChange]) -> list[int] | None:
        """None leaves the choice to the engine."""
        self._conflicts += 1
        claim = claims[0]
        if self._conflicts <= _TOLERATED or len(claims) > 1 or not is_free_to_roam(claim):
            return None
        if not self._placer.admits(claim, self._slot):
            self._slot = self._late_empty_machine(claim)
        return None if self._slot == NOWHERE else [self._slot]

    def _late_empty_machine(self, claim: VmChange) -> int:
        """The policy's choice among the last few."""
        free, _, facts = self._fleet.machines
        empty = self._placer.engine.suitable(claim) & (facts[VM_COUNT] == 0)
        empty &= enough_resources(free, EVERY, self._fleet.demand(size_of(claim)))
        slots = np.flatnonzero(empty)
        last = slots[facts[RANK, slots].argsort()[-_CANDIDATES:]]
        among = Limit("together", "", "machine", facts[IN_MACHINE, last].tolist(), inside=True)
        return self._placer.engine.best(claim, [among])
