"""Which sets of victims leave a VM a seat. Room in the wrong node or device is of no use to it."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

from allocator.hardware.fitting import has_seat
from allocator.model.zone import size_of
from allocator.preempting.victims import Victim, cost_of, pools
from allocator.rules.enough_resources import has_room_on
from allocator.table.layout import ROOM
from allocator.table.table import Table
from allocator.table.trial import Trial
from schemas.ledger import VmChange

# So many sets are tried, the smallest first. Beyond that, needless victims are spared one by one.
_MOST_SETS = 128


class SeatCovers:
    def __init__(self, table: Table, slot: int, claim: VmChange, gone: Sequence[Victim]) -> None:
        self._table, self._slot, self._claim, self._gone = table, slot, claim, gone

    def among(self, victims: Sequence[Victim]) -> Iterator[list[Victim]]:
        """With no victim for nothing, about the cheapest first."""
        if self._is_enough(()):
            yield []
            return
        seen: list[list[Victim]] = []
        for pool in pools(victims, self._is_enough):
            for cover in sorted(self._smallest(pool), key=cost_of):
                if cover not in seen:
                    seen.append(cover)
                    yield cover

    def _smallest(self, pool: list[Victim]) -> list[list[Victim]]:
        budget = _MOST_SETS
        for size in range(1, len(pool) + 1):
            sets = list(islice(combinations(pool, size), budget))
            if found := [list(each) for each in sets if self._is_enough(each)]:
                return found
            if not (budget := budget - len(sets)):
                break
        demands = self._table.state().demands
        largest_first = sorted(pool, key=lambda v: demands[v.shape].tolist(), reverse=True)
        return [self._pruned(pool, order[::-1]) for order in (largest_first, pool)]

    def _pruned(self, pool: list[Victim], spared_first: list[Victim]) -> list[Victim]:
        needed = []
        with Trial(self._table) as trial:
            trial.lift((victim.row for victim in (*self._gone, *pool)), ROOM)
            for victim in spared_first:
                trial.put_back(victim.row, ROOM)
                if not self._fits():
                    trial.lift([victim.row], ROOM)
                    needed.append(victim)
        return sorted(needed)

    def _is_enough(self, victims: Sequence[Victim]) -> bool:
        with Trial(self._table) as trial:
            trial.lift((victim.row for victim in (*self._gone, *victims)), ROOM)
            return self._fits()

    def _fits(self) -> bool:
        fleet, size = self._table.fleet, size_of(self._claim)
        has_room = has_room_on(fleet, self._slot, fleet.demand(size))
        return has_room and has_seat(fleet, self._slot, size, self._claim.vm.needs)
