"""Makes room for a request that fits nowhere, by choosing VMs of lower priority to evict."""

from collections.abc import Iterator, Sequence

import numpy as np

from allocator.model.columns import EVERY, NOWHERE, RANK, Ints
from allocator.model.zone import size_of
from allocator.placing.eviction_bounds import IMPOSSIBLE, EvictionBounds, cost_of
from allocator.placing.limits import Limits
from allocator.placing.placer import Placer
from allocator.rules.enough_resources import enough_resources
from allocator.rules.few_evictions import Candidate, fewest_evictions
from allocator.table.trial import Trial
from schemas.ledger import VmChange

# Once some machine will do, at most this many are looked at in all for a cheaper one.
MAX_MACHINES_COMPARED = 64


class Preemption:
    def __init__(self, placer: Placer) -> None:
        self._placer, self._zone, self._fleet = placer, placer.zone, placer.zone.fleet
        self._bounds = EvictionBounds(placer.zone)

    def is_possible(self, priority: int) -> bool:
        return self._zone.table.lowest_priority() < self._ceiling(priority)

    def _ceiling(self, priority: int) -> int:
        """Only VMs below this may be evicted for one of that priority."""
        return min(priority, self._zone.settings.evictable_below)

    def plan(self, claims: Sequence[VmChange]) -> tuple[list[int], list[VmChange]] | None:
        """The claims' slots and the victims, if evictions let every claim be placed."""
        if not self.is_possible(claims[0].priority):
            return None
        with Trial(self._zone.table) as trial:
            slots = self._placer.search(claims, trial, self._evict_for)
            if slots is None:
                return None
            # Room that was made for a later VM may have made an earlier eviction needless.
            rows = self._zone.table.state().rows
            victims = {r: self._zone.table.vm(r) for r in trial.rows() if rows["kind"][r] == 1}
            for row, victim in sorted(victims.items(), key=lambda pair: -pair[1].priority):
                home, demand = self._fleet.slot_of[victim.machine_id], self._demand(victim)
                if self._can_stay(home, demand, claims, slots):
                    trial.put_back(row, 1)
                    del victims[row]
            return slots, list(victims.values())

    def _can_stay(self, home: int, demand: Ints, claims: Sequence[VmChange], at: list[int]) -> bool:
        """Only resources that a newcomer uses matter: holds may have others below zero."""
        used = sum(self._demand(c) for c, slot in zip(claims, at, strict=True) if slot == home)
        return bool(enough_resources(self._fleet.machines.free, home, np.where(used, demand, 0)))

    def _demand(self, vm: VmChange) -> Ints:
        return self._fleet.demand(size_of(vm))

    def _evict_for(self, claim: VmChange, limits: Limits, trial: Trial) -> int:
        allowed = self._placer.engine.suitable(claim)
        for limit in limits:
            allowed &= limit.mask(self._fleet, EVERY)
        bounds = self._bounds.bounds(allowed, self._demand(claim), self._ceiling(claim.priority))
        best_cost, best_slot = IMPOSSIBLE, NOWHERE
        best_victims: list[Candidate] = []
        for compared, (bound, slot) in enumerate(self._cheapest_first(bounds)):
            if bound >= best_cost or (best_victims and compared >= MAX_MACHINES_COMPARED):
                break
            if (
                best_cost == bound + 1
                and len(best_victims) == 2
                and not self._has_lone_victim(claim, slot)
            ):
                continue  # the commonest case, and far cheaper to rule out than to solve
            if victims := self._victims(claim, slot, trial):
                cost = cost_of(max(victim.priority for victim in victims), len(victims))
                if cost < best_cost:
                    best_cost, best_slot, best_victims = cost, slot, victims
        for victim in best_victims:
            trial.take_out(self._zone.vms[victim.key], 1)
        return best_slot

    def _cheapest_first(self, bounds: Ints) -> Iterator[tuple[int, int]]:
        ranks = self._fleet.machines.facts[RANK]
        while (least := int(bounds.min())) != IMPOSSIBLE:
            tied = np.flatnonzero(bounds == least)
            if len(tied) > MAX_MACHINES_COMPARED:
                tied = tied[ranks[tied].argpartition(MAX_MACHINES_COMPARED)[:MAX_MACHINES_COMPARED]]
            for slot in tied[ranks[tied].argsort()].tolist():
                yield least, slot
            bounds[tied] = IMPOSSIBLE

    def _has_lone_victim(self, claim: VmChange, slot: int) -> bool:
        demand = self._demand(claim)
        shortfall = np.where(demand, demand - self._fleet.machines.free[:, slot], 0)
        sizes = np.array([self._demand(vm) for vm in self._zone.residents[slot].values()])
        return bool((sizes >= shortfall).all(axis=1).any())

    def _victims(self, claim: VmChange, slot: int, trial: Trial) -> list[Candidate]:
        demand = self._demand(claim)
        shortfall = demand - self._fleet.machines.free[:, slot]
        short = np.flatnonzero((shortfall > 0) & (demand > 0))
        residents = self._zone.residents[slot]
        amounts = np.array([self._demand(vm) for vm in residents.values()])[:, short].tolist()
        candidates = [
            Candidate(vm.priority, amount, -vm.created, key)
            for (key, vm), amount in zip(residents.items(), amounts, strict=True)
            if vm.priority < self._ceiling(claim.priority)
            and self._zone.table.effects_of(self._zone.table.find(vm.tenant, vm.vm.vm_id)) & 1
        ]
        return fewest_evictions(candidates, shortfall[short].tolist())
