"""The reasons to evict other than room: a group rule, and the tenant's own quota."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from allocator.model.columns import EVERY, SCOPE_ROWS, Ints, Mask
from allocator.model.members import rows_in_groups, rows_of_tenant
from allocator.model.zone import Zone, size_of
from allocator.placing.placer import Placer
from allocator.preempting.victims import Victim, covers, victims_among
from allocator.table.layout import ROOM
from allocator.table.trial import Trial
from schemas.ledger import VmChange
from schemas.model import OUT_OF_TOUCH, Group

# The machines of so many of the tenant's cheapest evictable VMs get a look of their own.
_OWN_MACHINES = 16
_QUOTA_COVERS, _FIRST_PEERS = 8, 4
# Each search for a quota's victims reads all of the tenant's evictable VMs.
_QUOTA_SEARCHES, _OWN_VMS_READ = 16, 5000


def evictable_groups(zone: Zone, claims: Sequence[VmChange], below: int) -> set[str]:
    """The claims' hard groups that have a member below that priority."""
    names = {group.name for claim in claims for group in claim.vm.groups if group.hard}
    found = ((name, zone.groups.members.get((claims[0].tenant, name))) for name in names)
    return {name for name, members in found if members and min(members.by_priority) < below}


class Obstacles:
    def __init__(
        self, placer: Placer, claims: Sequence[VmChange], below: int, is_over_quota: bool
    ) -> None:
        self._limiter, self._claims = placer.limiter, claims
        zone = self._zone = placer.zone
        self._table, self._fleet, tenant = zone.table, zone.fleet, claims[0].tenant
        names, own = evictable_groups(zone, claims, below), list[Victim]()
        if names or is_over_quota:
            self._tenant = self._table.tenants[tenant]
            its_rows = (
                rows_of_tenant(zone, tenant)
                if is_over_quota
                else rows_in_groups(zone, tenant, names)
            )
            # One on a machine that is out of touch cannot be stopped, or is about to fail over.
            states = self._fleet.states
            own = victims_among(self._table, its_rows, below)
            own = [victim for victim in own if states[victim.slot] not in OUT_OF_TOUCH]
        self._peers: dict[str, list[tuple[Victim, Group]]] = {name: [] for name in names}
        for victim in own if names else ():
            for group in self._table.shapes[victim.shape].vm.groups:
                self._peers.get(group.name, []).append((victim, group))
        self._peer_rows = {victim.row for peers in self._peers.values() for victim, _ in peers}
        self._own = own if is_over_quota else []
        self._quota_covers: dict[frozenset[Victim], list[list[Victim]]] = {}
        self._limits = zone.quotas.limits_for([tenant])[0][0] if is_over_quota else None
        self.has_peers, self.has_quota_victims = bool(self._peer_rows), bool(self._own)

    def is_peer(self, victim: Victim) -> bool:
        return victim.row in self._peer_rows

    def machines_for(self, claim: VmChange, suitable: Mask) -> Iterator[Mask]:
        """The sets of machines in each of which the most promising are worth comparing."""
        yield (as_things_stand := suitable & self._within_limits(claim))
        reachable = as_things_stand
        if self.has_peers:
            with Trial(self._table) as trial:
                trial.lift(self._peer_rows)
                reachable = suitable & self._within_limits(claim)
            # A `spread` rule may allow less once all its peers are gone than once some are.
            reachable = suitable if any(g.rule == "spread" for g in claim.vm.groups) else reachable
            yield reachable & ~as_things_stand
        peers = [
            victim for its_own in self._peers.values() for victim, _ in its_own[:_OWN_MACHINES]
        ]
        if homes := [victim.slot for victim in (*peers, *self._own[:_OWN_MACHINES])]:
            yield reachable & np.isin(np.arange(len(suitable)), homes)

    def peers_in_the_way(self, claim: VmChange, slot: int) -> list[list[Victim]]:
        """Sets of members without which its hard rules allow the machine."""
        if not self.has_peers:
            return [[]]
        forced: dict[Victim, None] = {}
        crowd: dict[Victim, None] = {}
        for group in (group for group in claim.vm.groups if group.hard):
            domains = self._fleet.machines.facts[SCOPE_ROWS[group.scope]]
            for victim, its_group in self._peers.get(group.name, ()):
                is_near = domains[victim.slot] == domains[slot]
                is_stranger = its_group.fault_domain != group.fault_domain
                clashes = {
                    "apart": is_near,
                    "together": not is_near,
                    "domains": is_near and is_stranger,
                }
                if self._table.effects_of(victim.row) & ROOM and clashes.get(group.rule, is_near):
                    (crowd if group.rule == "spread" else forced)[victim] = None
        # A member on the machine itself frees room too, so each of a few is tried first.
        near = sorted(crowd, key=lambda victim: (victim.slot != slot, victim))
        firsts = [victim for victim in near[:_FIRST_PEERS] if victim.slot == slot]
        orders = [sorted(crowd), *([*dict.fromkeys([first, *near])] for first in firsts)]
        found = [self._enough_of(claim, slot, list(forced), order) for order in orders]
        return [list(each) for each in dict.fromkeys(found) if each is not None]

    def may_keep_quota(self) -> bool:
        if self._limits is None:
            return True
        demands = self._table.state().demands
        asked = sum(self._fleet.demand(size_of(claim)) for claim in self._claims)
        freed = demands[[victim.shape for victim in self._own]].sum(axis=0)
        growth = np.append(asked - freed, len(self._claims) - len(self._own))
        return self.has_quota_victims and not self.quota_excess(growth).any()

    def quota_excess(self, growth: Ints | int = 0) -> Ints:
        """With the claims on trial: by resource, and last in VMs. Only what they use counts."""
        if self._limits is None:
            return np.zeros(1, np.int64)
        usage = self._table.state().usage[self._tenant] + growth
        excess: Ints = np.maximum(usage - self._limits, 0) * self._is_used
        return excess

    @cached_property
    def _is_used(self) -> Mask:
        demands = [self._fleet.demand(size_of(claim)) for claim in self._claims]
        return np.append(np.any(demands, axis=0), True)

    def for_quota(self, gone: Sequence[Victim]) -> list[list[Victim]]:
        """Further sets of victims, with any of which the tenant keeps its quota.

        The claims and the eviction of `gone` are on trial. After a few searches it makes no more.
        """
        if not len(over := np.flatnonzero(excess := self.quota_excess())):
            return [[]]
        own_gone = frozenset(victim for victim in gone if victim.tenant == self._tenant)
        searches = min(_QUOTA_SEARCHES, 1 + _OWN_VMS_READ // len(self._own))
        if own_gone not in self._quota_covers and len(self._quota_covers) < searches:
            left, demands = [v for v in self._own if v not in own_gone], self._table.state().demands
            amounts = {s: np.append(demands[s], 1)[over].tolist() for s in {v.shape for v in left}}
            found = covers(left, amounts, excess[over].tolist())
            self._quota_covers[own_gone] = list(islice(found, _QUOTA_COVERS))
        return self._quota_covers.get(own_gone, [])

    def _within_limits(self, claim: VmChange) -> Mask | bool:
        masks = [limit.mask(self._fleet, EVERY) for limit in self._limiter.hard(claim)]
        return np.all(masks, axis=0) if masks else True

    def _enough_of(
        self, claim: VmChange, slot: int, forced: list[Victim], crowd: list[Victim]
    ) -> tuple[Victim, ...] | None:
        gone, spare = list(forced), [victim for victim in reversed(crowd) if victim not in forced]
        with Trial(self._table) as trial:
            trial.lift(victim.row for victim in gone)
            while not self._limiter.admits(claim, slot):
                if not spare:
                    return None
                gone.append(spare.pop())
                trial.lift([gone[-1].row])
        return tuple(gone)
