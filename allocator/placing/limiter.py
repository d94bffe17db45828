"""Works out the limits that a VM's pin and groups put on it, as the zone now stands."""

from collections.abc import Collection, Iterator

import numpy as np

from allocator.engine.base import Engine
from allocator.engine.lru import Lru
from allocator.model.columns import EVERY, NOWHERE, SCOPE_ROWS
from allocator.model.groups import Members
from allocator.model.zone import size_of
from allocator.placing.limits import Limit, Limits, domains_of
from allocator.rules.enough_resources import enough_resources
from allocator.rules.room_to_grow import roomiest_domain
from schemas.ledger import VmChange
from schemas.model import Group


class Limiter:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._fleet, self._groups = engine, engine.fleet, engine.zone.groups
        self._eligible: Lru[list[int]] = Lru(64)

    def hard(self, claim: VmChange) -> list[Limit]:
        vm, limits = claim.vm, []
        if vm.needs and (pin := vm.needs.machine_id):
            limits.append(Limit("pinned", pin, "machine", domains_of(self._fleet, [pin]), True))
        if claim.failed_on and not claim.machine_id:
            failed = domains_of(self._fleet, claim.failed_on)
            limits.append(Limit("start_failed", "", "machine", failed, inside=False))
        for group in vm.groups:
            if group.hard and (members := self._groups.members.get((claim.tenant, group.name))):
                limits.append(self._limit(claim, group, members))
        return limits

    def from_best(self, claim: VmChange, avoid: Collection[int] = ()) -> Iterator[Limits]:
        """The hard limits with every soft one, then with fewer, the last group's giving way first.

        A `together` group that has no member yet does not start in the domains to `avoid`.
        """
        hard = self.hard(claim)
        soft = [list(self._soft_limits(claim, group, hard, avoid)) for group in claim.vm.groups]
        while soft := [choices for choices in soft if choices]:
            yield hard + [choices[0] for choices in soft]
            soft[-1].pop(0)
        yield hard

    def _limit(self, claim: VmChange, group: Group, members: Members) -> Limit:
        domains: Collection[int] = set(members.by_domain)
        if group.rule == "domains":
            domains = {d for d, name in members.by_fault_domain if name != group.fault_domain}
        elif group.rule == "spread":
            eligible = self.eligible_domains(claim, group.scope)
            everywhere = 0 < len(eligible) <= len(members.by_domain)
            least = min(members.by_domain.get(d, 0) for d in eligible) if everywhere else 0
            domains = {d for d, n in members.by_domain.items() if n + 1 - least > group.max_skew}
        return Limit(group.rule, group.name, group.scope, domains, group.rule == "together")

    def _soft_limits(
        self, claim: VmChange, group: Group, hard: Limits, avoid: Collection[int]
    ) -> Iterator[Limit]:
        members = self._groups.members.get((claim.tenant, group.name))
        if members is None:
            if group.rule == "together":
                yield from self._start(claim, group, hard, avoid)
            return
        if group.rule == "domains":
            # Each domain that one fault domain takes is lost to the others.
            own = {d for d, name in members.by_fault_domain if name == group.fault_domain}
            if own := own - set(self._limit(claim, group, members).domains):
                yield Limit(group.rule, group.name, group.scope, own, inside=True)
        if not group.hard:
            yield self._limit(claim, group, members)
            if group.rule in ("apart", "spread"):
                least = min(members.by_domain.values())
                crowded = {d for d, count in members.by_domain.items() if count > least}
                yield Limit(group.rule, group.name, group.scope, crowded, inside=False)

    def _start(
        self, claim: VmChange, group: Group, hard: Limits, avoid: Collection[int]
    ) -> Iterator[Limit]:
        allowed = self._engine.suitable(claim)
        for limit in hard:
            allowed &= limit.mask(self._fleet, EVERY)
        demand = self._fleet.demand(size_of(claim))
        anchors = self._groups.anchors
        domain = roomiest_domain(self._fleet, group.scope, demand, allowed, anchors, avoid)
        if domain != NOWHERE:
            yield Limit(group.rule, group.name, group.scope, {domain}, inside=True)

    def eligible_domains(self, claim: VmChange, scope: str) -> list[int]:
        """Those with a machine that could take the VM if it were empty."""
        fleet, book, size = self._fleet, self._engine.rulebook, size_of(claim)
        revision = fleet.revision if book.reads_usage else fleet.described
        key = (book, revision, scope, size, self._engine.traits_of(claim))
        if (eligible := self._eligible.get(key)) is None:
            able = self._engine.suitable(claim)
            able &= enough_resources(fleet.machines.capacity, EVERY, fleet.demand(size))
            domains = np.bincount(fleet.machines.facts[SCOPE_ROWS[scope]][able])
            eligible = self._eligible.put(key, np.flatnonzero(domains).tolist())
        return eligible
