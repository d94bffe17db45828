"""The fast engine: whole evaluations cached by trait vector, over rule results cached by trait."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from allocator.engine import kernels
from allocator.engine.base import Engine
from allocator.engine.lru import Lru
from allocator.engine.rule_cache import RuleCache
from allocator.engine.rulebook import INVALID, ArrayRule, Scores
from allocator.engine.shortlist import rank_again
from allocator.model.columns import NOWHERE, PAGE, Ints, Mask
from allocator.model.zone import Zone
from allocator.placing.limits import Limits
from allocator.policy import Policy
from allocator.rules.ends_together import SHORTLIST
from allocator.rules.traits import trait_values
from schemas.ledger import VmChange

CACHE_BYTES = 192 << 20
_TRAITS_OUTSIDE_THE_KEY = ("type", "tenant", "priority")
_NO_SLOTS = np.zeros(0, np.int64)


class _Evaluation:
    __slots__ = ("arguments", "demand", "traits")

    def __init__(self, engine: Engine, claim: VmChange) -> None:
        self.traits = engine.traits_of(claim)
        self.demand = engine.ask(claim).demand
        self.arguments: tuple[Any, ...] = ()
        """What `best_in_zone` keeps up. Never made in a process that only checks choices."""


class CachedEngine(Engine):
    def __init__(self, zone: Zone, cache_bytes: int = CACHE_BYTES) -> None:
        super().__init__(zone)
        self._evaluation_bytes = cache_bytes * 2 // 3
        self._evaluations: Lru[_Evaluation] = Lru()
        self._rule_cache = RuleCache(self.fleet, cache_bytes // 3)
        self._layout = -1
        self._policy: Policy | None = None

    def cache_counts(self) -> dict[str, tuple[int, int]]:
        """Hits and misses of each layer, from the outermost."""
        layers: dict[str, Lru[Any]] = {
            "evaluations": self._evaluations,
            "rule_sums": self._rule_cache.sums,
            "rule_results": self._rule_cache.results,
        }
        return {name: (cache.hits, cache.misses) for name, cache in layers.items()}

    def best(self, claim: VmChange, limits: Limits = ()) -> int:
        evaluation, scores = self._look_up(claim)
        if not evaluation.arguments:
            pages = np.full(len(scores) // PAGE, kernels.NO_KEY)
            winners = np.tile([0, kernels.NO_KEY, 0], (len(self.fleet.cluster_names), 1))
            demand, min_generation, brief, _ = self.ask(claim)
            evaluation.arguments = (demand, min_generation, brief, pages, winners)
        if limits:
            return self._best_within(claim, evaluation, scores, limits)
        slot = kernels.best_in_zone(*self._arguments, *evaluation.arguments, scores, False)  # type: ignore[call-arg]
        if claim.vm.lifetime_seconds is None:
            return slot
        return self._by_hint(claim, slot, evaluation, scores, False)

    def admits(self, claim: VmChange, slot: int) -> bool:
        evaluation, scores = self._look_up(claim)
        return kernels.is_valid(self.fleet.machines.free, evaluation.demand, scores, slot)

    def scores(self, rule: ArrayRule, claim: VmChange, slots: Ints) -> Scores:
        self._look_up(claim)
        return self._rule_cache.of_rule(rule, claim).take(slots)

    def suitable(self, claim: VmChange) -> Mask:
        return np.not_equal(self._look_up(claim)[1], INVALID)

    def _best_within(
        self, claim: VmChange, evaluation: _Evaluation, scores: Scores, limits: Limits
    ) -> int:
        topology = self.fleet.topology
        banned: list[int] = []
        only: set[int] | None = None
        for limit in limits:
            if limit.is_narrow():
                slots = set().union(*(topology.slots[domain] for domain in limit.domains))
                only = slots if only is None else only & slots
            elif limit.inside:
                banned += topology.domains.get(limit.scope, set()).difference(limit.domains)
            else:
                banned += limit.domains
        self._banned[banned] = True
        try:
            if only is None:
                slot = kernels.best_in_zone(*self._arguments, *evaluation.arguments, scores, True)  # type: ignore[call-arg]
                return self._by_hint(claim, slot, evaluation, scores, True)
            among = np.fromiter(only, np.int64, len(only))
            demand, _, brief, _, _ = evaluation.arguments
            slot = kernels.best_among(
                *self.fleet.machines,
                self._rulebook.plan,
                self._banned,
                self._parameters,
                demand,
                brief,
                scores,
                among,
            )
            return self._by_hint(claim, slot, evaluation, scores, True, among)
        finally:
            self._banned[banned] = False

    def _by_hint(
        self,
        claim: VmChange,
        winner: int,
        evaluation: _Evaluation,
        scores: Scores,
        limited: bool,
        among: Ints = _NO_SLOTS,
    ) -> int:
        if winner == NOWHERE or not (span := self.hinted_span(claim)):
            return winner
        demand, _, _, pages, winners = evaluation.arguments
        search = (demand, pages, winners, scores, limited, among, winner)
        return rank_again(*self._hint_arguments, *search, *span)  # type: ignore[call-arg]

    def _look_up(self, claim: VmChange) -> tuple[_Evaluation, Scores]:
        fleet, vm = self.fleet, claim.vm
        if self._layout != fleet.layout or self._policy is not (self.override or self.zone.policy):
            self._reset()
        if self._tuned != self.zone.packing.version:
            self._drop_evaluations()
        if self._described != fleet.described:
            self._gather_arguments()
        reservation = claim.tenant in fleet.reservations and claim.tenant
        brief = claim.forecast & self._forecast_mask
        key: Hashable = vm.size
        if vm.needs or reservation or brief:
            key = (key, vm.needs, reservation, brief)
        if self._other_traits:
            key = (key, trait_values(self._other_traits, claim, fleet))
        evaluation = self._evaluations.get(key) or self._evaluations.put(
            key, _Evaluation(self, claim)
        )
        return evaluation, self._rule_cache.scores(evaluation.traits, claim)

    def _reset(self) -> None:
        fleet, book = self.fleet, self.rulebook
        self._layout, self._policy = fleet.layout, book.policy
        self._other_traits = tuple(t for t in book.traits if t in _TRAITS_OUTSIDE_THE_KEY)
        self._forecast_mask = book.forecast_mask
        self._rule_cache.reset(book)
        self._order = np.tile(np.arange(len(fleet.cluster_names)), (3, 1))
        self._drop_evaluations()

    def _drop_evaluations(self) -> None:
        fleet, packing = self.fleet, self.zone.packing
        self._tuned, self._parameters = packing.version, packing.parameters()
        slots, clusters = fleet.machines.facts.shape[1], len(fleet.cluster_names)
        self._evaluations.reset(
            self._evaluation_bytes // (8 * slots // PAGE + 24 * clusters + 1024)
        )
        self._gather_arguments()

    def _gather_arguments(self) -> None:
        fleet, book = self.fleet, self._rulebook
        self._described = fleet.described
        self._banned = np.zeros(len(fleet.topology.slots) + 1, bool)
        self._arguments: tuple[Any, ...] = (
            *fleet.machines,
            *fleet.clusters,
            book.plan,
            book.cluster_plan,
            book.policy.clusters_kept,
            self._order,
            self._banned,
            self._parameters,
        )
        self._hint_arguments: tuple[Any, ...] = (
            *fleet.machines,
            fleet.clusters.facts,
            book.plan,
            self._order,
            self._banned,
            self._parameters,
            np.zeros((2, 2, SHORTLIST), np.int64),
            *(book.hint_digit or ()),
        )
