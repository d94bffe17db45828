"""The plain engine: every rule over every machine, in NumPy, with nothing remembered."""

import numpy as np

from allocator import columns as col
from allocator.columns import NOWHERE, Ints, Mask
from allocator.engine.base import Engine
from allocator.engine.rulebook import INVALID, ArrayRule, Marks
from allocator.fence import Fence
from allocator.fleet import RANK_BITS
from allocator.rules.cluster_has_room import has_room
from allocator.rules.cluster_supports_type import supports_type
from allocator.rules.dispatch import cluster_buckets, machine_buckets
from allocator.rules.enough_resources import enough_resources
from schemas.ledger import VmChange

EVERY = slice(None)


class FullScanEngine(Engine):
    def best(self, claim: VmChange, fence: Fence = ()) -> int:
        valid = self.suitable(claim)
        valid &= enough_resources(self.fleet.machines.free, EVERY, self.ask(claim).demand)
        for limit in fence:
            valid &= limit.mask(self.fleet, EVERY)
        slots = np.flatnonzero(valid)
        if not any(limit.is_narrow() for limit in fence):
            slots = self.in_kept_clusters(claim, slots)
        return int(slots[np.argmin(self.keys(claim, slots))]) if len(slots) else NOWHERE

    def admits(self, claim: VmChange, slot: int) -> bool:
        room = enough_resources(self.fleet.machines.free, slot, self.ask(claim).demand)
        return bool(room and self.suitable(claim)[slot])

    def suitable(self, claim: VmChange) -> Mask:
        valid = self.fleet.machines.facts[col.PRESENT] > 0
        slots = np.flatnonzero(valid)
        for rule in self.rulebook.validators:
            valid[slots[self.marks(rule, claim, slots) == INVALID]] = False
        return valid

    def marks(self, rule: ArrayRule, claim: VmChange, slots: Ints) -> Marks:
        return rule.marks(self.fleet, slots, claim)

    def in_kept_clusters(self, claim: VmChange, slots: Ints) -> Ints:
        clusters, ask, book = self.fleet.clusters, self.ask(claim), self.rulebook
        cluster_of = self.fleet.machines.facts[col.CLUSTER].take(slots)
        valid = np.bincount(cluster_of, minlength=clusters.facts.shape[1]) > 0
        valid &= supports_type(clusters, EVERY, ask) & has_room(clusters, EVERY, ask)
        keys = cluster_buckets(book.cluster_plan, clusters, EVERY) << RANK_BITS
        order = np.argsort(keys | clusters.facts[col.RANK])
        if book.policy.clusters_kept:
            valid[order[valid[order]][book.policy.clusters_kept :]] = False
        return slots.compress(valid[cluster_of])

    def keys(self, claim: VmChange, slots: Ints) -> Ints:
        """The machines' buckets above their ranks. The least wins."""
        book, machines = self.rulebook, self.fleet.machines
        buckets = np.zeros(len(slots), np.int64)
        buckets += machine_buckets(book.plan, machines, slots, self.ask(claim))
        for rule in book.array_rules[len(book.validators) :]:
            buckets += self.marks(rule, claim, slots)
        return buckets << RANK_BITS | machines.facts[col.RANK].take(slots)

    def buckets(self, claim: VmChange, slot: int) -> dict[str, int]:
        """One machine's bucket under each preference."""
        total = int(self.keys(claim, np.array([slot]))[0]) >> RANK_BITS
        named: dict[str, int] = {}
        for step, stride in self.rulebook.preferences:
            name = step.rule if step.rule not in named else f"{step.rule} ({len(named) + 1})"
            named[name] = total // stride % step.buckets
        return named
