"""Room that was made for a later VM may have made an earlier eviction needless."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from allocator.model.columns import SCOPE_ROWS
from allocator.model.zone import size_of
from allocator.placing.placer import Placer
from allocator.preempting.obstacles import Obstacles
from allocator.preempting.victims import Victim
from allocator.table.trial import Trial
from schemas.ledger import VmChange


def is_valid(
    placer: Placer, claims: Sequence[VmChange], slots: Sequence[int], rows: Sequence[int]
) -> bool:
    """For claims that are on trial as these rows.

    Victims go before any VM comes, which may unsettle a `spread` group, or change seats.
    """
    with Trial(placer.zone.table) as trial:
        trial.lift(rows)
        machine_ids = [placer.zone.fleet.records[slot].machine_id for slot in slots]
        return placer.verify(claims, machine_ids) is not None


class Sparing:
    def __init__(
        self, placer: Placer, obstacles: Obstacles, claims: list[VmChange], slots: list[int]
    ) -> None:
        """The claims are in the order of placing."""
        self._placer, self._obstacles, self._claims, self._slots = placer, obstacles, claims, slots
        self._table, self._fleet = placer.zone.table, placer.zone.fleet
        self._rows: list[int] = []
        self._on: defaultdict[int, list[int]] = defaultdict(list)
        """The claims on each machine, by index."""
        for index, slot in enumerate(slots):
            self._on[slot].append(index)

    def needed(self, victims: list[Victim], has_seats: bool) -> list[Victim]:
        if len(victims) < 2:
            return victims
        needed = []
        with Trial(self._table) as trial:
            trial.lift(victim.row for victim in victims)
            self._rows = list(map(trial.add, self._claims, self._slots))
            for victim in sorted(victims, reverse=True):
                mark = trial.mark()
                trial.put_back(victim.row)
                if (
                    self._is_short(victim.slot)
                    or self._obstacles.quota_excess().any()
                    or (has_seats and not self._has_seats(victim.slot))
                    or (self._obstacles.is_peer(victim) and self._breaks_a_rule(victim))
                ):
                    trial.roll_back(mark)
                    needed.append(victim)
        return needed

    def _is_short(self, slot: int) -> bool:
        """Only what a newcomer uses matters: holds may have other resources below zero."""
        lacks = self._fleet.machines.free[:, slot] < 0
        demands = (self._fleet.demand(size_of(self._claims[index])) for index in self._on[slot])
        return bool(lacks.any()) and any(demand[lacks].any() for demand in demands)

    def _has_seats(self, slot: int) -> bool:
        with Trial(self._table) as trial:
            trial.lift(self._rows[index] for index in self._on[slot])
            for claim in (self._claims[index] for index in self._on[slot]):
                if not self._placer.engine.admits(claim, slot):
                    return False
                trial.add(claim, slot)
        return True

    def _breaks_a_rule(self, peer: Victim) -> bool:
        """The last newcomer to its domain mostly shows that, which saves checking them all."""
        for group in self._table.shapes[peer.shape].vm.groups:
            domains = self._fleet.machines.facts[SCOPE_ROWS[group.scope]]
            near = np.flatnonzero(domains[self._slots] == domains[peer.slot])
            last = near[-1] if len(near) else -1
            with Trial(self._table) as trial:
                trial.lift([self._rows[last]])
                if not self._placer.limiter.admits(self._claims[last], self._slots[last]):
                    return True
        return not is_valid(self._placer, self._claims, self._slots, self._rows)
