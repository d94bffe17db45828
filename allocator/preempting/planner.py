"""Chooses the machines and the victims for a request as a whole.

It is a search over each VM's machine and victims, cut off by the cheapest plan so far. In a small
zone it is complete. In a large one it follows the most promising choices, and tries a few more.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from allocator.hardware.fitting import parts_matter
from allocator.model.columns import NOWHERE, RANK, SCOPE_ROWS
from allocator.model.zone import size_of
from allocator.placing.claims import are_alike
from allocator.placing.limits import Limit, Limits
from allocator.placing.placer import Placer, largest_first
from allocator.preempting.bounds import EvictionBounds
from allocator.preempting.effort import Effort
from allocator.preempting.obstacles import Obstacles, evictable_groups
from allocator.preempting.seat_covers import SeatCovers
from allocator.preempting.sparing import Sparing, is_valid
from allocator.preempting.victims import Cost, Victim, cost_of, covers, victims_among
from allocator.table.trial import Trial
from schemas.ledger import VmChange

# For each VM, so many machines are compared.
MACHINES_COMPARED = 32
# The choices that are tried beyond the first for each VM. Each reads the whole zone.
_LEAST_EXTRA, _MOST_EXTRA, _MACHINES_READ = 32, 3000, 30_000
_DOMAINS_TRIED = 8

Found = tuple[list[int], list[VmChange]]
"""A slot for each claim, and the VMs to evict."""
_Choice = tuple[int, list[Victim]]


class Preemption:
    def __init__(self, placer: Placer) -> None:
        self._placer, self._zone = placer, placer.zone
        self._bounds = EvictionBounds(placer.zone)

    def is_possible(self, priority: int) -> bool:
        return self._zone.table.lowest_priority() < self._ceiling(priority)

    def has_peers(self, claim: VmChange) -> bool:
        """Whether an eviction could lift one of its group rules."""
        return bool(evictable_groups(self._zone, [claim], self._ceiling(claim.priority)))

    def plan(self, claims: Sequence[VmChange], is_over_quota: bool = False) -> Found | None:
        order, below, best = largest_first(claims), self._ceiling(claims[0].priority), None
        ordered, effort = [claims[index] for index in order], Effort(self._zone.table, len(claims))
        while self._zone.table.lowest_priority() < below and not effort.is_spent:
            search = _Search(self._placer, self._bounds, ordered, below, is_over_quota, effort)
            if (found := search.run()) is None:
                break
            best, below = found, cost_of(found[1]).highest
            if len(claims) == 1:  # for several, one with lower priorities may have been missed
                break
        if best is None:
            return None
        slots = [slot for _, slot in sorted(zip(order, best[0], strict=True))]
        return slots, [self._zone.table.vm(victim.row) for victim in sorted(best[1])]

    def _ceiling(self, priority: int) -> int:
        """Only VMs below this may be evicted for one of that priority."""
        return min(priority, self._zone.settings.evictable_below)


class _Search:
    def __init__(
        self,
        placer: Placer,
        bounds: EvictionBounds,
        claims: list[VmChange],
        below: int,
        is_over_quota: bool,
        effort: Effort,
    ) -> None:
        self._placer, self._bounds, self._claims, self._below = placer, bounds, claims, below
        self._zone, self._fleet, self._table = placer.zone, placer.zone.fleet, placer.zone.table
        self._obstacles, self._effort = Obstacles(placer, claims, below, is_over_quota), effort
        self._best: tuple[list[int], list[Victim]] | None = None
        self._least = Cost(1 << 40)
        self._are_alike = are_alike(claims)
        self._has_seats = any(parts_matter(self._fleet, claim.vm.needs) for claim in claims)
        self._extra = min(
            max(_MACHINES_READ // max(len(self._fleet.records), 1), _LEAST_EXTRA), _MOST_EXTRA
        )

    def run(self) -> tuple[list[int], list[Victim]] | None:
        for confines in self._starts() if self._obstacles.may_keep_quota() else ():
            self._descend(confines)
        if self._best is None:
            return None
        sparing = Sparing(self._placer, self._obstacles, self._claims, self._best[0])
        return self._best[0], sparing.needed(self._best[1], self._has_seats)

    def _starts(self) -> Iterator[Limits]:
        """None for like VMs that cannot all fit. A new `together` group tries several domains."""
        first, count = self._claims[0], len(self._claims)
        if count == 1 or not self._are_alike:
            yield []
            return
        allowed, demand = self._placer.engine.suitable(first), self._fleet.demand(size_of(first))
        _, copies = self._bounds.cheapest(allowed, demand, self._below, Cost(), 1, 1)
        known = self._zone.groups.members
        new = [
            g
            for g in first.vm.groups
            if g.rule == "together" and g.hard and (first.tenant, g.name) not in known
        ]
        if not new:
            yield from [[]] if copies.sum() >= count else []
            return
        domains = self._fleet.machines.facts[SCOPE_ROWS[new[0].scope]]
        able = allowed & (np.bincount(domains, copies) >= count)[domains]
        _, unaided = self._bounds.cheapest(able, demand, Cost().highest, Cost(), 1, 1)
        cheap, _ = self._bounds.cheapest(
            able & (unaided == 0), demand, self._below, Cost(), count, 8 * MACHINES_COMPARED
        )
        ranks, room = self._fleet.machines.facts[RANK], np.bincount(domains, unaided)[domains]
        roomy = np.flatnonzero(able & (unaided > 0))
        roomy = roomy[np.lexsort((ranks[roomy], -room[roomy]))]
        by_room = list(dict.fromkeys(domains[roomy].tolist()))[:_DOMAINS_TRIED]
        by_cost = list(dict.fromkeys(domains.item(slot) for slot, _ in cheap))[:_DOMAINS_TRIED]
        for domain in dict.fromkeys(by_room + by_cost):
            yield [Limit("together", new[0].name, new[0].scope, {domain}, inside=True)]

    def _descend(self, confines: Limits) -> None:
        claims, steps = self._claims, len(self._claims) + self._extra
        with Trial(self._table) as trial:
            path: list[tuple[_Choice, int, Cost, int]] = []
            """For each VM so far: its choice, its row, the cost with it, and the mark before."""
            choices = [self._choices(0, Cost(), confines)]
            while choices and steps and not self._effort.is_spent:
                paid = path[-1][2] if path else Cost()
                if len(path) == len(claims):
                    self._conclude([step[0] for step in path], [step[1] for step in path])
                elif choice := next(choices[-1], None):
                    steps, cost = steps - 1, paid.plus(cost_of(choice[1]))
                    if cost < self._least:
                        mark = trial.mark()
                        trial.lift(victim.row for victim in choice[1])
                        path.append((choice, trial.add(claims[len(path)], choice[0]), cost, mark))
                        choices.append(self._choices(len(path), cost, confines))
                    continue
                choices.pop()
                self._effort.wind_down()
                if path:
                    trial.roll_back(path.pop()[3])
            if len(path) == len(claims):
                self._conclude([step[0] for step in path], [step[1] for step in path])

    def _choices(self, index: int, paid: Cost, confines: Limits) -> Iterator[_Choice]:
        """It is resumed only with the zone as it was when it began."""
        claim, limiter = self._claims[index], self._placer.limiter
        if (unaided := self._placer.choose(claim, confines)) != NOWHERE:
            yield unaided, []
        wanted = len(self._claims) - index if self._are_alike and not _keeps_apart(claim) else 1
        demand, machines = self._fleet.demand(size_of(claim)), []
        for allowed in self._obstacles.machines_for(claim, limiter.allowed(claim, confines)):
            machines += self._bounds.cheapest(
                allowed, demand, self._below, paid, wanted, MACHINES_COMPARED, claim.vm.needs
            )[0]
        for slot, bound in dict(machines).items():
            if paid.plus(bound) < self._least and not self._effort.is_spent:
                self._effort.look()
                for in_the_way in self._obstacles.peers_in_the_way(claim, slot):
                    for cover in self._covers_on(slot, claim, in_the_way):
                        if slot != unaided or in_the_way or cover:
                            yield slot, in_the_way + cover
                        if len(self._claims) == 1 and not (
                            in_the_way or self._obstacles.has_quota_victims
                        ):
                            break  # its first cover is its cheapest

    def _covers_on(self, slot: int, claim: VmChange, gone: list[Victim]) -> Iterator[list[Victim]]:
        if self._has_seats:
            here = victims_among(self._table, self._table.rows_on(slot), self._below)
            return SeatCovers(self._table, slot, claim, gone).among(
                [v for v in here if v not in gone]
            )
        demand, demands = self._fleet.demand(size_of(claim)), self._table.state().demands
        shortfall = demand - self._fleet.machines.free[:, slot]
        for victim in gone:
            shortfall -= demands[victim.shape] * (victim.slot == slot)
        if not len(short := np.flatnonzero((shortfall > 0) & (demand > 0))):
            return iter([[]])
        left = [
            v
            for v in victims_among(self._table, self._table.rows_on(slot), self._below)
            if v not in gone
        ]
        amounts = {shape: demands[shape, short].tolist() for shape in {v.shape for v in left}}
        return covers(left, amounts, shortfall[short].tolist())

    def _conclude(self, chosen: list[_Choice], rows: list[int]) -> None:
        slots, victims = [slot for slot, _ in chosen], [v for _, its_own in chosen for v in its_own]
        for more in self._obstacles.for_quota(victims):
            if (cost := cost_of(victims + more)) < self._least:
                with Trial(self._table) as trial:
                    trial.lift(victim.row for victim in more)
                    is_sure = not (self._obstacles.has_peers or self._has_seats)
                    if is_sure or is_valid(self._placer, self._claims, slots, rows):
                        self._best, self._least = (slots, victims + more), cost


def _keeps_apart(claim: VmChange) -> bool:
    return any(group.hard and group.rule in ("apart", "spread") for group in claim.vm.groups)
