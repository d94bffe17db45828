"""The plain engine: every rule over every machine, in NumPy, with nothing remembered."""

import numpy as np

from allocator.engine.base import Engine
from allocator.engine.rulebook import INVALID, ArrayRule, Scores
from allocator.hardware.fitting import seat_costs
from allocator.hardware.parts import NO_SEAT
from allocator.model import columns as col
from allocator.model.columns import EVERY, NOWHERE, Ints, Mask
from allocator.model.fleet import RANK_BITS
from allocator.model.zone import size_of
from allocator.placing.limits import Limits
from allocator.rules.cluster_has_room import has_room
from allocator.rules.cluster_supports_type import supports_type
from allocator.rules.dispatch import bucket_of, cluster_buckets, machine_buckets
from allocator.rules.ends_together import SHORTLIST, ends_together
from allocator.rules.enough_resources import enough_resources
from schemas.ledger import VmChange


class FullScanEngine(Engine):
    def best(self, claim: VmChange, limits: Limits = ()) -> int:
        valid = self.suitable(claim)
        valid &= enough_resources(self.fleet.machines.free, EVERY, self.ask(claim).demand)
        for limit in limits:
            valid &= limit.mask(self.fleet, EVERY)
        slots = np.flatnonzero(valid)
        slots = slots[self._seat_costs(claim, slots) != NO_SEAT]
        if not any(limit.is_narrow() for limit in limits):
            slots = self.in_kept_clusters(claim, slots)
        if not len(slots):
            return NOWHERE
        keys = self.keys(claim, slots)
        if self.hinted_span(claim):
            shortlist = np.argsort(keys)[:SHORTLIST]
            slots = slots[shortlist]
            keys = keys[shortlist] + (self._hint_buckets(claim, slots) << RANK_BITS)
        return int(slots[np.argmin(keys)])

    def admits(self, claim: VmChange, slot: int) -> bool:
        room = enough_resources(self.fleet.machines.free, slot, self.ask(claim).demand)
        is_seated = self._seat_costs(claim, np.array([slot]))[0] != NO_SEAT
        return bool(room and is_seated and self.suitable(claim)[slot])

    def suitable(self, claim: VmChange) -> Mask:
        valid: Mask = self.fleet.machines.facts[col.PRESENT] > 0
        slots = np.flatnonzero(valid)
        for rule in self.rulebook.validators:
            valid[slots[self.scores(rule, claim, slots) == INVALID]] = False
        return valid

    def scores(self, rule: ArrayRule, claim: VmChange, slots: Ints) -> Scores:
        return rule.scores(self.fleet, slots, claim)

    def in_kept_clusters(self, claim: VmChange, slots: Ints) -> Ints:
        clusters, ask, book = self.fleet.clusters, self.ask(claim), self.rulebook
        cluster_of = self.fleet.machines.facts[col.CLUSTER].take(slots)
        valid = np.bincount(cluster_of, minlength=clusters.facts.shape[1]) > 0
        valid &= supports_type(clusters, EVERY, ask) & has_room(clusters, EVERY, ask)
        keys = cluster_buckets(book.cluster_plan, clusters, EVERY) << RANK_BITS
        order = np.argsort(keys | clusters.facts[col.RANK])
        if book.policy.clusters_kept:
            scores = book.total(self.fleet, slots, claim)
            counts = np.bincount(cluster_of, scores < book.last_resort, len(valid)) > 0
            counted_before: Ints = np.cumsum(counts[order]) - counts[order]
            valid[order[counted_before >= book.policy.clusters_kept]] = False
        return slots.compress(valid[cluster_of])

    def keys(self, claim: VmChange, slots: Ints) -> Ints:
        """The machines' buckets, but for that of a hint, above their ranks. The least wins."""
        book, machines = self.rulebook, self.fleet.machines
        buckets = np.zeros(len(slots), np.int64)
        buckets += machine_buckets(
            book.plan, machines, slots, self.ask(claim), self._seat_costs(claim, slots)
        )
        for rule in book.array_rules[len(book.validators) :]:
            buckets += self.scores(rule, claim, slots)
        keys: Ints = buckets << RANK_BITS | machines.facts[col.RANK].take(slots)
        return keys

    def buckets(self, claim: VmChange, slot: int) -> dict[str, int]:
        """One machine's bucket under each preference."""
        slots = np.array([slot])
        total = int((self.keys(claim, slots)[0] >> RANK_BITS) + self._hint_buckets(claim, slots)[0])
        named: dict[str, int] = {}
        for step, stride in self.rulebook.preferences:
            name = step.rule if step.rule not in named else f"{step.rule} ({len(named) + 1})"
            named[name] = total // stride % step.buckets
        return named

    def _seat_costs(self, claim: VmChange, slots: Ints) -> col.Floats:
        return seat_costs(self.fleet, slots, size_of(claim), claim.vm.needs)

    def _hint_buckets(self, claim: VmChange, slots: Ints) -> Ints:
        span, digit = self.hinted_span(claim), self.rulebook.hint_digit
        buckets = np.zeros(len(slots), np.int64)
        if span and digit:
            scores = ends_together(self.fleet.machines.facts, slots, *span)
            buckets += bucket_of(scores, digit[0]) * digit[1]
        return buckets
