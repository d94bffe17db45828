"""Says what a zone would do with a create, and why. It changes nothing."""

from collections.abc import Mapping

import msgspec
import numpy as np

from allocator.engine.full_scan import FullScanEngine
from allocator.guard import refusal_for
from allocator.model import columns as col
from allocator.model.columns import EVERY, Ints
from allocator.model.zone import size_of
from allocator.placing.claims import claims_of, over_quota
from allocator.placing.funnel import add_until_stuck, all_slots, sieves
from allocator.placing.placer import Placer, largest_first
from allocator.reconcile import Allocator
from allocator.requests.creating import Plan
from allocator.rules.cluster_has_room import has_room
from allocator.rules.cluster_supports_type import supports_type
from allocator.table.trial import Trial
from schemas.inputs import Request
from schemas.ledger import VmChange

_SHOWN = 3


class Removal(msgspec.Struct):
    rule: str
    removed: int
    left: int


class Standing(msgspec.Struct):
    machine_id: str
    buckets: dict[str, int]
    """By preference, in the policy's order. 0 is the best."""


class Miss(msgspec.Struct):
    machine_id: str
    rule: str
    reason: str


class Explanation(msgspec.Struct):
    """The outcome is the whole request's. The rest is about the stuck VM, or the largest."""

    outcome: str
    code: str = ""
    reason: str = ""
    machines: dict[str, str] = {}
    """Where each VM would go."""
    victims: list[str] = []
    vm_id: str = ""
    cluster_rules: list[Removal] = []
    machine_rules: list[Removal] = []
    winner: Standing | None = None
    runners_up: list[Standing] = []
    nearest_misses: list[Miss] = []
    why_not: Miss | None = None


def explain(
    allocator: Allocator,
    request: Request,
    machine_id: str = "",
    chosen: Mapping[str, str] | None = None,
) -> Explanation:
    """`machine_id` asks why not there. `chosen` has each VM's machine, if that is already known."""
    creating, zone = allocator.creating, allocator.zone
    try:
        claims = claims_of(zone, request)
        known = [zone.fleet.slot_of[chosen[vm.vm_id]] for vm in request.vms] if chosen else None
        excess = over_quota(zone, claims)
        if slots := known or (not excess and creating.placer.place(claims)):
            return _explain(allocator, claims, Plan(slots), machine_id)
        with Trial(zone.table) as trial:
            if not (plan := creating.with_more_room(claims, trial, bool(excess))) and excess:
                raise excess
            explanation = _explain(allocator, claims, plan, machine_id)
    except Exception as error:
        refusal = refusal_for(error)
        return Explanation("rejected", refusal.code, refusal.reason)
    if explanation.outcome == "rejected" and request.wait_seconds:
        explanation.outcome = "waiting"
    return explanation


def _explain(
    allocator: Allocator,
    claims: list[VmChange],
    plan: Plan | None,
    machine_id: str,
) -> Explanation:
    placer, records = allocator.creating.placer, allocator.zone.fleet.records
    first = largest_first(claims)[0]
    if plan:
        slots, victims, _ = plan
        explanation = Explanation(
            "placed",
            machines={
                c.vm.vm_id: records[s].machine_id for c, s in zip(claims, slots, strict=True)
            },
            victims=[f"{victim.tenant}/{victim.vm.vm_id}" for victim in victims],
        )
        _Inquiry(placer, claims[first]).fill(explanation, slots[first], machine_id)
        return explanation
    refusal = allocator.creating.refusals.of(claims)
    explanation = Explanation("rejected", refusal.code, refusal.reason)
    with Trial(allocator.zone.table) as trial:
        stuck = add_until_stuck(placer, claims, trial) or claims[first]
        _Inquiry(placer, stuck).fill(explanation, col.NOWHERE, machine_id)
    return explanation


class _Inquiry:
    def __init__(self, placer: Placer, claim: VmChange) -> None:
        self._placer, self._claim, self._fleet = placer, claim, placer.zone.fleet
        self._scan = FullScanEngine(placer.zone)
        self._sieves = list(sieves(placer, claim))

    def fill(self, explanation: Explanation, winner: int, machine_id: str) -> None:
        explanation.vm_id = self._claim.vm.vm_id
        valid, last_removed = all_slots(self._placer), np.zeros(0, np.int64)
        for sieve in self._sieves:
            passed = sieve.passes(valid)
            explanation.machine_rules.append(
                Removal(sieve.rule, int((~passed).sum()), int(passed.sum()))
            )
            last_removed = last_removed if passed.all() else valid[~passed]
            valid = valid[passed]
        narrow = any(limit.is_narrow() for limit in self._placer.limiter.hard(self._claim))
        kept = valid if narrow else self._scan.in_kept_clusters(self._claim, valid)
        explanation.machine_rules.append(
            Removal("clusters_kept", len(valid) - len(kept), len(kept))
        )
        explanation.cluster_rules = self._cluster_removals(valid, kept)
        ranked = kept[np.argsort(self._scan.keys(self._claim, kept))[: _SHOWN + 1]].tolist()
        if winner != col.NOWHERE:
            explanation.winner = self._standing(winner)
        explanation.runners_up = [self._standing(s) for s in ranked if s != winner][:_SHOWN]
        misses = (self._first_objection(slot) for slot in self._nearest(last_removed))
        explanation.nearest_misses = [miss for miss in misses if miss]
        if machine_id:
            explanation.why_not = self._why_not(machine_id, winner, kept)

    def _cluster_removals(self, valid: Ints, kept: Ints) -> list[Removal]:
        clusters, ask = self._fleet.clusters, self._scan.ask(self._claim)

        def holding(slots: Ints) -> col.Mask:
            of_slots = self._fleet.machines.facts[col.CLUSTER, slots]
            return np.bincount(of_slots, minlength=clusters.facts.shape[1]) > 0

        left, removals = holding(all_slots(self._placer)), []
        for rule, passed in (
            ("supports_type", supports_type(clusters, EVERY, ask)),
            ("has_room", has_room(clusters, EVERY, ask)),
            ("has_valid_machine", holding(valid)),
            ("clusters_kept", holding(kept)),
        ):
            removals.append(Removal(rule, int((left & ~passed).sum()), int((left & passed).sum())))
            left &= passed
        return removals

    def _nearest(self, slots: Ints) -> list[int]:
        """Those that lack the least of what the VM needs."""
        free, _, facts = self._fleet.machines
        demand = self._fleet.demand(size_of(self._claim))
        shares = np.min([free[r, slots] / demand[r] for r in np.flatnonzero(demand)], axis=0)
        order = np.lexsort((facts[col.RANK, slots], -np.minimum(shares, 1)))
        return [int(slot) for slot in slots[order[:_SHOWN]]]

    def _standing(self, slot: int) -> Standing:
        buckets = self._scan.buckets(self._claim, slot)
        return Standing(self._fleet.records[slot].machine_id, buckets)

    def _first_objection(self, slot: int) -> Miss | None:
        slots = np.array([slot])
        for sieve in self._sieves:
            if not sieve.passes(slots)[0]:
                return Miss(
                    self._fleet.records[slot].machine_id, sieve.rule, sieve.objection(slots)
                )
        return None

    def _why_not(self, machine_id: str, winner: int, kept: Ints) -> Miss:
        slot = self._fleet.slot_of.get(machine_id)
        if slot is None:
            return Miss(machine_id, "unknown_machine", "the zone has no such machine")
        if slot == winner:
            return Miss(machine_id, "", "it is the machine chosen")
        if miss := self._first_objection(slot):
            return miss
        if slot not in kept:
            return Miss(
                machine_id, "clusters_kept", "it is valid, but other clusters are preferred"
            )
        for soft in next(self._placer.limiter.from_best(self._claim)):
            if not soft.admits(self._fleet, slot) and soft.admits(self._fleet, winner):
                reason = f"it is valid, but group {soft.subject!r} prefers another {soft.scope}"
                return Miss(machine_id, soft.rule, reason)
        own, best = self._standing(slot), self._standing(winner)
        for rule, bucket in own.buckets.items():
            if bucket < best.buckets[rule]:
                reason = "it ranks higher, but other VMs, a lifetime or an agent's view decided"
                return Miss(machine_id, "request", reason)
            if bucket > best.buckets[rule]:
                theirs = f"{best.machine_id} is in {best.buckets[rule]}"
                reason = f"it is valid, but in bucket {bucket}; {theirs}"
                return Miss(machine_id, rule, reason)
        return Miss(
            machine_id, "tie", f"it is valid, and ties with {best.machine_id} on every rule"
        )
