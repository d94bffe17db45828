"""Works out the limits that a VM's pin and groups put on it, as the zone now stands."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile

import numpy as np

from allocator.engine.base import Engine
from allocator.engine.lru import Lru
from allocator.hardware.fitting import could_hold, most_copies, terms_of
from allocator.model.columns import EVERY, NOWHERE, SCOPE_ROWS, Ints, Mask
from allocator.model.groups import Members, Tally
from allocator.model.zone import size_of
from allocator.placing.claims import are_alike
from allocator.placing.closeness import closest, room_on
from allocator.placing.limits import Domains, Limit, Limits, domains_of, is_free_to_roam
from allocator.rules.room_to_grow import roomiest_domain
from allocator.table.layout import KEEPS_EVEN
from schemas.ledger import VmChange
from schemas.model import Group

# A group in more domains than this is told as a mask, which costs the same however large it is.
_LISTED = 64


class Limiter:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._fleet, self._groups = engine, engine.fleet, engine.zone.groups
        self.zone = engine.zone
        self._eligible: Lru[Ints] = Lru(64)
        self.also: list[Limit] = []
        """Further limits on every VM, while a caller is `keeping_off` some machines."""

    @property
    def scans(self) -> int:
        """How often it has read the whole zone for eligible domains."""
        return self._eligible.misses

    def hard(self, claim: VmChange) -> list[Limit]:
        vm, limits = claim.vm, [*self.also]
        if vm.needs and (pin := vm.needs.machine_id):
            limits.append(Limit("pinned", pin, "machine", domains_of(self._fleet, [pin]), True))
        if claim.failed_on and not claim.machine_id:
            failed = domains_of(self._fleet, claim.failed_on)
            limits.append(Limit("start_failed", "", "machine", failed, inside=False))
        for group in vm.groups:
            if group.hard and (members := self._groups.members.get((claim.tenant, group.name))):
                limits.append(self._limit(claim, group, members))
        return limits

    @contextmanager
    def keeping_off(self, *limits: Limit) -> Iterator[None]:
        before, self.also = self.also, [*self.also, *limits]
        try:
            yield
        finally:
            self.also = before

    def lets_roam(self, claim: VmChange) -> bool:
        """Whether no limit applies to it."""
        return not self.also and is_free_to_roam(claim)

    def admits(self, claim: VmChange, slot: int) -> bool:
        """Whether every hard limit allows the machine."""
        return all(limit.admits(self._fleet, slot) for limit in self.hard(claim))

    def allowed(self, claim: VmChange, limits: Limits) -> Mask:
        """For each slot: whether the VM could go there if it had room."""
        allowed = self._engine.suitable(claim)
        for limit in limits:
            allowed &= limit.mask(self._fleet, EVERY)
        return allowed

    def from_best(self, claim: VmChange, avoid: Collection[int] | None = ()) -> Iterator[Limits]:
        """The hard limits with every soft one, then with fewer, the last group's giving way first.

        A `together` group that has no member yet does not start in the domains to `avoid`. With
        None, the caller has chosen where such groups go.
        """
        hard = self.hard(claim)
        soft = [list(self._soft_limits(claim, group, hard, avoid)) for group in claim.vm.groups]
        while soft := [choices for choices in soft if choices]:
            yield hard + [choices[0] for choices in soft]
            soft[-1].pop(0)
        yield hard

    def _limit(self, claim: VmChange, group: Group, members: Members) -> Limit:
        tally, floor = members.by_domain, 1
        if group.rule == "domains":
            strangers = self._with_strangers(members, group)
            return Limit(group.rule, group.name, group.scope, strangers, inside=False)
        if group.rule == "spread":
            if claim.machine_id and claim.vm.reservation:
                tally = self._without_earmarks(claim, group, tally)
            eligible = self.eligible_domains(claim, group.scope)
            floor = group.max_skew + (
                self._least(tally, eligible) if 0 < len(eligible) <= len(tally) else 0
            )
        domains = self._with_at_least(tally, floor)
        return Limit(group.rule, group.name, group.scope, domains, group.rule == "together")

    def _without_earmarks(self, vm: VmChange, group: Group, tally: Tally) -> Tally:
        """A move must leave the VMs that run even. Their reservation's earmarks then follow."""
        booked, table = (
            self.zone.bookings.spread_groups.get((vm.tenant, group.name)),
            self.zone.table,
        )
        if booked is None or not group.hard:
            return tally
        running, domains = Tally(), self._fleet.machines.facts[SCOPE_ROWS[group.scope]]
        running.update(tally)
        for row in booked.rows.values():
            if table.effects_of(row) & KEEPS_EVEN:
                running.add(domains.item(table.slot_of(row)), -1)
        return running

    def _with_at_least(self, tally: Tally, floor: int) -> Domains:
        if len(tally) > _LISTED:
            return self._groups.counts(tally) >= floor
        return {domain for domain, count in tally.items() if count >= floor}

    def _least(self, tally: Tally, among: Ints) -> int:
        if len(tally) > _LISTED:
            return int(self._groups.counts(tally).take(among).min())
        return min(tally.get(domain, 0) for domain in among.tolist())

    def _with_strangers(self, members: Members, group: Group) -> Domains:
        """The domains that hold a member of another fault domain."""
        tally, own = members.by_domain, members.by_fault_domain.get(group.fault_domain)
        if own is None:
            return self._with_at_least(tally, 1)
        if len(tally) > _LISTED:
            return self._groups.counts(tally) > self._groups.counts(own)
        return {domain for domain, count in tally.items() if count > own.get(domain, 0)}

    def _soft_limits(
        self, claim: VmChange, group: Group, hard: Limits, avoid: Collection[int] | None
    ) -> Iterator[Limit]:
        members = self._groups.members.get((claim.tenant, group.name))
        if avoid is None and group.rule == "together":
            return
        if members is None:
            if group.rule == "together":
                yield from self._start(claim, group, hard, avoid or ())
            return
        tally = members.by_domain
        if group.rule == "domains" and (own := members.by_fault_domain.get(group.fault_domain)):
            # Each domain that one fault domain takes is lost to the others.
            if len(tally) > _LISTED:
                counts = self._groups.counts(own)
                alone: Domains = (counts > 0) & (counts == self._groups.counts(tally))
            else:
                alone = {domain for domain, count in own.items() if count == tally[domain]}
            yield Limit(group.rule, group.name, group.scope, alone, inside=True)
        if not group.hard:
            yield self._limit(claim, group, members)
            if group.rule in ("apart", "spread"):
                counts = (
                    self._groups.counts(tally)
                    if len(tally) > _LISTED
                    else np.array([*tally.values()])
                )
                crowded = self._with_at_least(
                    tally, counts.min(where=counts > 0, initial=2**31 - 2) + 1
                )
                yield Limit(group.rule, group.name, group.scope, crowded, inside=False)

    def _start(
        self, claim: VmChange, group: Group, hard: Limits, avoid: Collection[int]
    ) -> Iterator[Limit]:
        for allowed in self._without_gpus_first(claim, self.allowed(claim, hard)):
            terms = group.scope, claim.vm, allowed, self._groups.anchors, avoid
            if (domain := roomiest_domain(self._fleet, *terms)) != NOWHERE:
                yield Limit(group.rule, group.name, group.scope, {domain}, inside=True)
                return

    def _without_gpus_first(self, claim: VmChange, allowed: Mask) -> Iterator[Mask]:
        if self._engine.spares_gpus(claim):
            yield allowed & ~self._has_gpus()
        yield allowed

    def _has_gpus(self) -> Mask:
        has_gpus: Mask = self._fleet.machines.capacity[self._fleet.resources.index("gpu")] > 0
        return has_gpus

    def close_together(self, claims: Sequence[VmChange]) -> list[Limit]:
        """For a gang's next VM and the like ones after it, if they have a `together` group."""
        claim, fleet = claims[0], self._fleet
        groups = [group for group in claim.vm.groups if group.rule == "together"]
        if not groups or any(g.scope != "machine" for g in claim.vm.groups if g not in groups):
            return []
        group = min(groups, key=lambda group: list(SCOPE_ROWS).index(group.scope))
        members = self._groups.members.get((claim.tenant, group.name))
        alike = len(list(takewhile(lambda other: are_alike([claim, other]), claims)))
        if alike == 1 and (members or len(claims) == 1):
            return []
        count = self._as_copies([c for c in claims if group in c.vm.groups])
        lowest = "machine" if group.scope == "machine" else "rack"
        for allowed in self._without_gpus_first(claim, self.allowed(claim, self.hard(claim))):
            slots = np.flatnonzero(allowed)
            copies = most_copies(fleet, slots, size_of(claim), claim.vm.needs)
            most = 1 if any(g.rule == "apart" for g in claim.vm.groups) else 1 << 20
            room = room_on(fleet, slots, np.minimum(copies, most))
            homes = members.by_domain if members else ()
            domains = closest(fleet, room, count, group.scope, lowest, homes)
            if len(domains) >= alike:
                return [Limit(group.rule, group.name, lowest, {d}, True) for d in domains[:alike]]
        return []

    def _as_copies(self, claims: Sequence[VmChange]) -> int:
        """How many of the first would need as much as all of them."""
        sizes, demand = Counter(map(size_of, claims)), self._fleet.demand(size_of(claims[0]))
        total = sum(self._fleet.demand(size) * float(count) for size, count in sizes.items())
        shares = np.divide(total, demand, out=np.ones(len(demand)), where=demand > 0)
        return min(int(np.ceil(shares.max() - 1e-9)), len(claims))

    def eligible_domains(self, claim: VmChange, scope: str) -> Ints:
        """Those with a machine that could take the VM if it were empty.

        For a VM that needs no GPU, machines with GPUs count only if no others do.
        """
        fleet, book, size = self._fleet, self._engine.rulebook, size_of(claim)
        revision = fleet.revision if book.reads_usage else fleet.described
        key = (book, revision, scope, size, self._engine.traits_of(claim), terms_of(claim.vm.needs))
        if (eligible := self._eligible.get(key)) is None:
            able = could_hold(fleet, self._engine.suitable(claim), size, claim.vm.needs)
            if "gpu" in fleet.resources and not size.gpu_millis:
                able = plain if (plain := able & ~self._has_gpus()).any() else able
            domains = np.bincount(fleet.machines.facts[SCOPE_ROWS[scope]][able])
            eligible = self._eligible.put(key, np.flatnonzero(domains))
        return eligible
