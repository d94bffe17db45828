"""Spreads the VMs of one request over racks, where that takes no more machines.

It improves a finished plan with two kinds of step, neither of which adds a machine: all the VMs of
a machine that the plan opens go to an empty twin in another rack, or one VM goes to a machine that
is in use anyway. So it can neither cost density nor turn a placement into a rejection.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from allocator.engine.base import Engine
from allocator.model.columns import IN_RACK, NOWHERE, VM_COUNT
from allocator.placing.limits import Limit, is_free_to_roam
from allocator.table.trial import Trial
from schemas.ledger import VmChange


def spread_over_racks(
    engine: Engine, claims: Sequence[VmChange], slots: list[int], rows: dict[int, int], trial: Trial
) -> list[int]:
    """The claims stand in the trial at `slots`, as `rows`. Those with a group or a pin stay."""
    plan = _Plan(engine, claims, slots, rows, trial)
    by_machine: dict[int, list[int]] = {}
    for index, claim in enumerate(claims):
        if is_free_to_roam(claim):
            by_machine.setdefault(slots[index], []).append(index)
    opened = [at for slot, at in by_machine.items() if plan.facts[VM_COUNT, slot] == len(at)]
    for indexes in reversed(opened):
        plan.relocate(indexes, to_a_twin=True)
    for index in sorted((index for at in by_machine.values() for index in at), reverse=True):
        plan.relocate([index], to_a_twin=False)
    return slots


class _Plan:
    def __init__(
        self,
        engine: Engine,
        claims: Sequence[VmChange],
        slots: list[int],
        rows: dict[int, int],
        trial: Trial,
    ) -> None:
        self._engine, self._claims, self._slots, self._trial = engine, claims, slots, trial
        self._rows = rows
        self.facts = engine.fleet.machines.facts
        self._in_rack = Counter(self.facts[IN_RACK, slots].tolist())
        self._in_vain: set[object] = set()

    def relocate(self, indexes: list[int], to_a_twin: bool) -> None:
        """Moves these claims, which share a machine, if that makes the racks more even."""
        first, home = self._claims[indexes[0]], self._slots[indexes[0]]
        rack = self.facts.item(IN_RACK, home)
        others = self._in_rack[rack] - len(indexes)
        attempt = (first.vm.size, first.vm.needs, others, to_a_twin and home)
        if not others or attempt in self._in_vain:
            return
        for slot in self._candidates(first, others):
            if self._will_do(first, slot, home, to_a_twin) and self._move(indexes, slot):
                self._in_rack[rack] -= len(indexes)
                self._in_rack[self.facts.item(IN_RACK, slot)] += len(indexes)
                return
        self._in_vain.add(attempt)

    def _candidates(self, claim: VmChange, others: int) -> Iterator[int]:
        """The best machine in a rack with none of the request's VMs, then in one with fewer."""
        for crowd in dict.fromkeys((1, min(min(self._in_rack.values()) + 1, others), others)):
            crowded = [rack for rack, count in self._in_rack.items() if count >= crowd]
            slot = self._engine.best(claim, [Limit("apart", "", "rack", crowded, inside=False)])
            if slot != NOWHERE:
                yield slot

    def _will_do(self, claim: VmChange, slot: int, home: int, to_a_twin: bool) -> bool:
        engine, capacity = self._engine, self._engine.fleet.machines.capacity
        if not self.facts[VM_COUNT, slot] and not (
            to_a_twin and (capacity[:, slot] == capacity[:, home]).all()
        ):
            return False
        # Nor may it be a machine that the policy shuns, such as one that is due for maintenance.
        both = np.array([slot, home])
        there, here = sum(engine.scores(rule, claim, both) for rule in engine.rulebook.array_rules)  # type: ignore[misc]
        return bool(there <= here)

    def _move(self, indexes: list[int], slot: int) -> bool:
        trial, mark = self._trial, self._trial.mark()
        rows = {}
        for index in indexes:
            if not self._engine.admits(self._claims[index], slot):
                trial.roll_back(mark)
                return False
            trial.lift([self._rows[index]])
            rows[index] = trial.add(self._claims[index], slot)
        self._rows |= rows
        for index in indexes:
            self._slots[index] = slot
        return True
