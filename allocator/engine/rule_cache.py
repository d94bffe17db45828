"""The results of array rules: each cached by its own traits, and their sum by all of them."""

from collections.abc import Hashable

import numpy as np

from allocator.engine.lru import Lru
from allocator.engine.rulebook import INVALID, ArrayRule, Rulebook, Scores
from allocator.model import columns as col
from allocator.model.columns import Ints
from allocator.model.fleet import Fleet
from allocator.rules.traits import trait_values
from schemas.ledger import VmChange


class _Cached:
    __slots__ = ("scores", "seen")

    def __init__(self, slots: int) -> None:
        self.scores: Scores = np.full(slots, INVALID, np.int32)
        self.seen = 0


class RuleCache:
    def __init__(self, fleet: Fleet, budget_bytes: int) -> None:
        self._fleet, self._budget = fleet, budget_bytes
        self.results: Lru[_Cached] = Lru()
        self.sums: Lru[_Cached] = Lru()

    def reset(self, rulebook: Rulebook) -> None:
        self._book = rulebook
        self._slots = self._fleet.machines.facts.shape[1]
        for cache in (self.results, self.sums):
            cache.reset(self._budget // 2 // (4 * self._slots + 512))

    def scores(self, traits: tuple[Hashable, ...], claim: VmChange) -> Scores:
        """The sum over all array rules, up to date. `traits` are the claim's, of the rulebook's."""
        fleet = self._fleet
        total = self.sums.get(traits) or self.sums.put(traits, _Cached(self._slots))
        if total.seen < (fleet.revision if self._book.reads_usage else fleet.described):
            slots = self._changed(total, self._book.reads_usage)
            parts = np.array([self.of_rule(rule, claim)[slots] for rule in self._book.array_rules])
            total.scores[slots] = np.where(
                (parts == INVALID).any(axis=0), INVALID, parts.sum(axis=0)
            )
            total.seen = fleet.revision
        return total.scores

    def of_rule(self, rule: ArrayRule, claim: VmChange) -> Scores:
        fleet, values = self._fleet, trait_values(rule.traits, claim, self._fleet)
        key = (rule, values)
        result = self.results.get(key) or self.results.put(key, _Cached(self._slots))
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
