"""The fast engine: whole evaluations cached by trait vector, over rule results cached by trait.

An image, a rare label or a few reserved machines would each make a trait vector of its own. So they
stay out of the evaluation, and the search is given the machines that they concern.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from allocator.engine import search
from allocator.engine.base import Engine
from allocator.engine.evaluation import NO_KEY
from allocator.engine.rule_cache import RuleCache
from allocator.engine.rulebook import INVALID, ArrayRule, Scores
from allocator.engine.search import BY_CLUSTER, IN_THE_ZONE, Caches
from allocator.hardware.fitting import has_seat, terms_of
from allocator.model.columns import PAGE, Ints, Mask
from allocator.model.tags import IMAGE, LABEL, NO_SLOTS, RESERVED_FOR
from allocator.model.zone import Zone, size_of
from allocator.placing.limits import Limits
from allocator.policy import Policy
from allocator.rules.ends_together import SHORTLIST
from allocator.rules.enough_resources import has_room_on
from allocator.rules.traits import trait_values
from schemas.compiled import direct
from schemas.ledger import VmChange

CACHE_BYTES = 192 << 20
# A larger zone gets that much for each so many slots, since each entry grows with the zone.
_SLOTS_FOR_A_BUDGET = 128_000
_MOST_EVALUATIONS, _MOST_QUERIES = 4096, 16384
# So few machines are cheaper to list for each search than to keep an evaluation for.
_FEW = 256
_TRAITS_OUTSIDE_THE_KEY = ("type", "tenant", "priority")
NONE_LISTED = np.zeros((0, 2), np.int64)
_best_machine = direct(search.best_machine)


class Query(NamedTuple):
    """All of a search that is the same for like VMs. It holds while `epoch` stays the same."""

    evaluation: int
    scores: Scores
    how: int
    listed: Ints
    imaged: Ints


class CachedEngine(Engine):
    caches: Caches

    def __init__(self, zone: Zone, cache_bytes: int = CACHE_BYTES) -> None:
        super().__init__(zone)
        self._cache_bytes, self._rule_cache = cache_bytes, RuleCache(self.fleet)
        self._evaluations: dict[Hashable, int] = {}
        self._queries: dict[Hashable, Query] = {}
        self._policy: Policy | None = None
        self._layout = self._tuned = self._described = self._sums_dropped = -1
        self.epoch = self.look_ups = self._misses = 0

    def cache_counts(self) -> dict[str, tuple[int, int]]:
        """Hits and misses of each layer, from the outermost."""
        sums, results = self._rule_cache.sums, self._rule_cache.results
        return {
            "evaluations": (max(self.look_ups - self._misses, 0), self._misses),
            "rule_sums": (sums.hits, sums.misses),
            "rule_results": (results.hits, results.misses),
        }

    def best(self, claim: VmChange, limits: Limits = ()) -> int:
        query = self.query(claim)
        how, listed, span = query.how, query.listed, (0, 0)
        if claim.vm.lifetime_seconds is not None and (hinted := self.hinted_span(claim)):
            how, span = how | search.HINTED, hinted
        if not limits:
            return _best_machine(self.caches, query.evaluation, how, listed, query.imaged, *span)
        topology, banned = self.fleet.topology, self.caches.banned
        only: set[int] | None = None
        try:
            for limit in limits:
                if limit.is_narrow():
                    slots = set().union(*map(topology.slots_in, limit.listed()))
                    only = slots if only is None else only & slots
                else:
                    limit.ban(self.fleet, banned)
            if only is not None:
                among = np.fromiter(only, np.int64, len(only))
                how &= ~(IN_THE_ZONE | BY_CLUSTER)
                listed = np.empty((len(among), 2), np.int64)
                listed[:, 0], listed[:, 1] = among, self._scores_of(query).take(among)
            how |= search.LIMITED
            return _best_machine(self.caches, query.evaluation, how, listed, query.imaged, *span)
        finally:
            banned.fill(False)

    def admits(self, claim: VmChange, slot: int) -> bool:
        query = self.query(claim)
        demand = self.caches.demands[query.evaluation]
        is_valid = self._scores_of(query).item(slot) != INVALID
        is_valid = is_valid and has_room_on(self.fleet, slot, demand)
        return is_valid and has_seat(self.fleet, slot, size_of(claim), claim.vm.needs)

    def scores(self, rule: ArrayRule, claim: VmChange, slots: Ints) -> Scores:
        self.refresh()
        return self._rule_cache.of_rule(rule, claim).take(slots)

    def suitable(self, claim: VmChange) -> Mask:
        return np.not_equal(self._scores_of(self.query(claim)), INVALID)

    def refresh(self) -> None:
        """Drops what the zone's changes have outdated."""
        fleet = self.fleet
        if self._layout != fleet.layout or self._policy is not (self.override or self.zone.policy):
            self._reset()
        elif self._tuned != self.zone.packing.version:
            self._drop_evaluations()
        elif self._described != fleet.described:
            self._drop_queries()

    def query(self, claim: VmChange) -> Query:
        self.refresh()
        self.look_ups += 1
        vm, reservation = claim.vm, claim.tenant in self.fleet.reservations and claim.tenant
        key: Hashable = (vm.size, vm.needs, reservation, claim.forecast & self._forecast_mask)
        if self._other_traits:
            key = (key, trait_values(self._other_traits, claim, self.fleet))
        if (query := self._queries.get(key)) is None:
            if len(self._queries) == _MOST_QUERIES:
                self._drop_queries()
            query = self._prepare(claim)
            if not self._rulebook.reads_usage:
                self._queries[key] = query
        return query

    def _scores_of(self, query: Query) -> Scores:
        if query.listed is NONE_LISTED:
            return query.scores
        scores = (
            query.scores.copy() if query.how & IN_THE_ZONE else np.full_like(query.scores, INVALID)
        )
        scores[query.listed[:, 0]] = query.listed[:, 1]
        return scores

    def _prepare(self, claim: VmChange) -> Query:
        book, tags, needs = self._rulebook, self.fleet.tags, claim.vm.needs
        how, imaged, few = IN_THE_ZONE | BY_CLUSTER, NO_SLOTS, None
        if needs and needs.image and book.without_image is not None:
            imaged, needs = tags.slots(IMAGE, needs.image), replace(needs, image="")
        if needs and needs.forbids and "forbids" in book.read_once:
            known = tags.sets[LABEL]
            needs = replace(needs, forbids=tuple([x for x in needs.forbids if x in known]))
        common = claim = replace(claim, vm=replace(claim.vm, needs=needs))
        rarest = (
            min((tags.slots(LABEL, x) for x in needs.requires), key=len)
            if needs and needs.requires
            else None
        )
        if needs and rarest is not None and len(rarest) <= _FEW:
            how, few = BY_CLUSTER, rarest
            plain = replace(needs, requires=(), forbids=(), prefers=(), machine_id="")
            common = replace(claim, vm=replace(claim.vm, needs=plain))
        own = tags.slots(RESERVED_FOR, claim.tenant)
        if 0 < len(own) <= _FEW and "reservation" in book.read_once and "tenant" not in book.traits:
            common, few = replace(common, tenant=""), own if few is None else few
        listed: Any = (
            NONE_LISTED
            if few is None
            else np.column_stack((few, book.total(self.fleet, few, claim)))
        )
        number = self._evaluation_for(common)
        scores = self.caches.scores[self.caches.asks[number, search.SCORE_ROW]]
        return Query(number, scores, how, listed, imaged)

    def _evaluation_for(self, claim: VmChange) -> int:
        traits, caches = self.traits_of(claim), self.caches
        row = self._rule_cache.row_of_sum(traits, claim)
        key = (claim.vm.size, row, claim.forecast & self._forecast_mask, terms_of(claim.vm.needs))
        is_full = key not in self._evaluations and len(self._evaluations) == len(caches.asks)
        if is_full or self._sums_dropped != self._rule_cache.sums_dropped:
            self._drop_evaluations()
        if (number := self._evaluations.get(key)) is None:
            self._misses += 1
            number = self._evaluations[key] = len(self._evaluations)
            caches.demands[number], min_generation, brief, _, *of_parts = self.ask(claim)
            caches.asks[number], caches.winners[number] = (row, min_generation, brief, *of_parts), 0
            caches.pages[number] = NO_KEY  # for the pages that clusters have yet to get
        return number

    def _reset(self) -> None:
        fleet, book = self.fleet, self.rulebook
        self._layout, self._policy = fleet.layout, book.policy
        self._other_traits = tuple(t for t in book.traits if t in _TRAITS_OUTSIDE_THE_KEY)
        self._forecast_mask = book.forecast_mask
        slots, clusters = fleet.machines.facts.shape[1], len(fleet.cluster_names)
        half = self._cache_bytes * max(slots, _SLOTS_FOR_A_BUDGET) // _SLOTS_FOR_A_BUDGET // 2
        self._rule_cache.reset(book, half)
        most = half // (8 * slots // PAGE + 24 * clusters + 1024)
        most = min(max(most, 1), _MOST_EVALUATIONS)
        without_image = book.without_image or 0
        options = (book.policy.clusters_kept, *(book.hint_digit or (0, 0)), without_image, -1, 0)
        per_cluster = np.zeros((5, clusters), np.int64)
        per_cluster[search.SORTED_CLUSTER] = np.arange(clusters)
        self.caches = Caches(
            fleet.machines,
            fleet.clusters,
            fleet.hardware,
            book.plan,
            book.cluster_plan,
            options=np.array((*options, book.last_resort)),
            parameters=self.zone.packing.parameters(),
            per_cluster=per_cluster,
            banned=np.zeros(0, bool),
            has_image=np.zeros(slots, bool),
            shortlists=np.zeros((2, 2, SHORTLIST), np.int64),
            asks=np.empty((most, 5), np.int64),
            demands=np.empty((most, len(fleet.resources)), np.int64),
            pages=np.empty((most, slots // PAGE), np.int64),
            winners=np.empty((most, clusters, 3), np.int64),
            scores=self._rule_cache.pool,
        )
        self._drop_evaluations()

    def _drop_evaluations(self) -> None:
        self._tuned, self._sums_dropped = self.zone.packing.version, self._rule_cache.sums_dropped
        self._evaluations.clear()
        self._drop_queries()

    def _drop_queries(self) -> None:
        self._described, self.epoch = self.fleet.described, self.epoch + 1
        self._queries.clear()
        self.caches = self.caches._replace(
            clusters=self.fleet.clusters,
            parameters=self.zone.packing.parameters(),
            banned=np.zeros(self.fleet.topology.domain_count + 1, bool),
        )
