"""Says what a zone would do with a create, and why. It changes nothing."""

from collections.abc import Mapping

import numpy as np

from allocator.engine.full_scan import FullScanEngine
from allocator.guard import refusal_for
from allocator.model import columns as col
from allocator.model.columns import Ints
from allocator.placing import funnel
from allocator.placing.claims import claims_of, over_quota
from allocator.placing.funnel import SHOWN, add_until_stuck, all_slots, sieves, sift
from allocator.placing.placer import Placer, largest_first
from allocator.placing.plan import Plan
from allocator.refusal import Refusal
from allocator.requests import admission
from allocator.requests.creating import Creating
from allocator.table.trial import Trial
from schemas.explanations import Explanation, Findings, Miss, Standing, position_of
from schemas.inputs import Request
from schemas.ledger import VmChange


def explain(
    creating: Creating,
    request: Request,
    machine_id: str = "",
    chosen: Mapping[str, str] | None = None,
    vm_id: str = "",
) -> Explanation:
    """`machine_id` asks why not there. `chosen` has each VM's machine, if that is already known.

    It raises LookupError if `vm_id` is none of the request's VMs.
    """
    zone = creating.placer.zone
    asked = position_of(vm_id, request) if vm_id else None
    try:
        claims = claims_of(zone, request)
        known = [zone.fleet.slot_of[chosen[vm.vm_id]] for vm in request.vms] if chosen else None
        excess = over_quota(zone, claims)
        if not known and (creating.admission.is_limited or claims[0].vm.reservation):
            outcome = creating.decide(claims, excess)
            if not isinstance(outcome, Refusal):
                return _explain(creating, claims, outcome, machine_id, asked)
            if outcome.code in admission.CODES:
                return Explanation(
                    "waiting" if request.wait_seconds else "rejected", outcome.code, outcome.reason
                )
        if slots := known or (not excess and creating.placer.place(claims)):
            return _explain(creating, claims, Plan(slots), machine_id, asked)
        with Trial(zone.table) as trial:
            if not (plan := creating.with_more_room(claims, trial, bool(excess))) and excess:
                raise excess
            explanation = _explain(creating, claims, plan, machine_id, asked)
    except Exception as error:
        refusal = refusal_for(error)
        return Explanation("rejected", refusal.code, refusal.reason)
    if explanation.outcome == "rejected" and request.wait_seconds:
        explanation.outcome = "waiting"
    return explanation


def _explain(
    creating: Creating,
    claims: list[VmChange],
    plan: Plan | None,
    machine_id: str,
    asked: int | None,
) -> Explanation:
    """A VM is explained with those that are placed before it on their machines."""
    placer, order = creating.placer, largest_first(claims)
    records = placer.zone.fleet.records
    with Trial(placer.zone.table) as trial:
        if plan:
            slots, victims = plan.slots, plan.victims
            explanation = Explanation(
                "placed",
                machines={
                    c.vm.vm_id: records[s].machine_id for c, s in zip(claims, slots, strict=True)
                },
                victims=[f"{victim.tenant}/{victim.vm.vm_id}" for victim in victims],
            )
            index = order[0] if asked is None else asked
            for earlier in order[: order.index(index)]:
                trial.add(claims[earlier], slots[earlier])
            winner = slots[index]
        else:
            refusal = creating.refusals.of(claims)
            explanation = Explanation("rejected", refusal.code, refusal.reason)
            reached = add_until_stuck(placer, claims, trial, asked)
            assert reached is not None
            index, winner = reached, placer.choose(claims[reached])
        _Inquiry(placer, claims[index]).fill(explanation, winner, machine_id)
    return explanation


class _Inquiry:
    def __init__(self, placer: Placer, claim: VmChange) -> None:
        self._placer, self._claim, self._fleet = placer, claim, placer.zone.fleet
        self._scan = FullScanEngine(placer.zone)
        self._sieves = list(sieves(placer, claim))

    def fill(self, explanation: Explanation, winner: int, machine_id: str) -> None:
        fleet, claim, present = self._fleet, self._claim, all_slots(self._placer)
        found = sift(present, self._sieves)
        valid, kept = found.left, self._kept(found.left)
        holding = (funnel.clusters_holding(fleet, slots) for slots in (present, valid, kept))
        Findings(
            0,
            funnel.sift_clusters(self._scan, claim, *holding),
            [*found.counts, ("clusters_kept", len(valid) - len(kept), len(kept))],
            found.nearest_misses(fleet, claim),
        ).add_to(explanation)
        explanation.vm_id = claim.vm.vm_id
        ranked = kept[np.argsort(self._scan.keys(claim, kept))[: SHOWN + 1]].tolist()
        if winner != col.NOWHERE:
            explanation.winner = self._standing(winner)
        explanation.runners_up = [self._standing(s) for s in ranked if s != winner][:SHOWN]
        if machine_id:
            explanation.why_not = self._why_not(machine_id, winner, kept)

    def _kept(self, valid: Ints) -> Ints:
        """Those in the clusters that the policy keeps.

        Judged by one machine each, at least those clusters are kept. So only they are scored whole.
        """
        if any(limit.is_narrow() for limit in self._placer.limiter.hard(self._claim)):
            return valid
        cluster_of = self._fleet.machines.facts[col.CLUSTER].take(valid)
        samples = np.full(self._fleet.clusters.facts.shape[1], col.NOWHERE)
        samples[cluster_of] = valid
        hopeful = self._scan.in_kept_clusters(self._claim, samples[samples != col.NOWHERE])
        is_hopeful = funnel.clusters_holding(self._fleet, hopeful)
        return self._scan.in_kept_clusters(self._claim, valid.compress(is_hopeful.take(cluster_of)))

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
