"""The results of array rules: each cached by its own traits, and their sum by all of them."""

from collections.abc import Hashable

import numpy as np

from allocator.engine.lru import Lru
from allocator.engine.rulebook import INVALID, ArrayRule, Rulebook, Scores, summed
from allocator.model import columns as col
from allocator.model.columns import Ints
from allocator.model.fleet import Fleet
from allocator.rules.traits import trait_values
from schemas.ledger import VmChange

_MOST_SUMS = 1024


class _Cached:
    __slots__ = ("row", "scores", "seen")

    def __init__(self, scores: Scores, row: int = 0) -> None:
        scores.fill(INVALID)
        self.scores, self.row, self.seen = scores, row, 0


class RuleCache:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.results: Lru[_Cached] = Lru()
        self.sums: Lru[_Cached] = Lru()
        self.sums_dropped = 0

    def reset(self, rulebook: Rulebook, budget_bytes: int) -> None:
        self._book = rulebook
        self._slots = self._fleet.machines.facts.shape[1]
        limit = min(max(budget_bytes // 2 // (8 * self._slots + 512), 1), _MOST_SUMS)
        self.pool = np.empty((limit, self._slots), np.int64)
        """The sums, in one array for the kernel."""
        for cache in (self.results, self.sums):
            cache.reset(limit)

    def row_of_sum(self, traits: tuple[Hashable, ...], claim: VmChange) -> int:
        """The sum over all array rules, up to date. `traits` are the claim's, of the rulebook's."""
        fleet = self._fleet
        if (total := self.sums.get(traits)) is None:
            if len(self.sums) == len(self.pool):
                self.sums.reset(len(self.pool))
                self.sums_dropped += 1
            total = self.sums.put(traits, _Cached(self.pool[len(self.sums)], len(self.sums)))
        if total.seen < (fleet.revision if self._book.reads_usage else fleet.described):
            slots = self._changed(total, self._book.reads_usage)
            parts = [self.of_rule(rule, claim).take(slots) for rule in self._book.array_rules]
            total.scores[slots], total.seen = summed(parts), fleet.revision
        return total.row

    def of_rule(self, rule: ArrayRule, claim: VmChange) -> Scores:
        fleet, values = self._fleet, trait_values(rule.traits, claim, self._fleet)
        key = (rule, values)
        result = self.results.get(key) or self.results.put(
            key, _Cached(np.empty(self._slots, np.int64))
        )
        if result.seen < (fleet.revision if rule.rule.reads_usage else fleet.described):
            slots = self._changed(result, rule.rule.reads_usage)
            present = fleet.machines.facts[col.PRESENT, slots] > 0
            result.scores[slots[present]] = rule.scores(fleet, slots[present], claim)
            result.scores[slots[~present]] = INVALID
            result.seen = fleet.revision
        return result.scores

    def _changed(self, cached: _Cached, in_usage_too: bool) -> Ints:
        row = col.REVISION if in_usage_too else col.DESCRIBED
        return np.flatnonzero(self._fleet.machines.facts[row] > cached.seen)
