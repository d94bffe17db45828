"""For every machine at once: the least that making room for a VM there could cost.

Each machine is summed up by the few lowest priorities of its evictable VMs: how much evicting all
up to each would free, the largest of them, and the youngest that has each resource. The last
level takes in all higher priorities too, so a bound may be too low but never too high.
"""

import numpy as np

from allocator.hardware.charging import charge_seat, cores_of
from allocator.hardware.fitting import terms_of
from allocator.hardware.parts import NO_SEAT
from allocator.hardware.seating import best_seat, needs_a_seat
from allocator.model import columns as col
from allocator.model.columns import NOWHERE, Floats, Ints, Mask
from allocator.model.fleet import RANK_BITS
from allocator.model.zone import Zone
from allocator.preempting.victims import Cost
from allocator.rules.enough_resources import enough_resources
from allocator.table import layout as at
from allocator.table.layout import NO_ROW, Records, State
from schemas.compiled import direct, formula, kernel, wide
from schemas.model import Needs

LEVELS = 3
_NO_LEVEL, _NO_VICTIM = 1 << 40, Cost().highest
_FREED, _FREED_BY_LONE, _LARGEST = range(3)
# The columns of the list of the best machines. It is in the order of the first five.
_HIGHEST, _GANGED, _FOR_EACH_COPY, _AGE, _RANK, _VICTIMS, _SLOT, _OWN_HIGHEST = range(8)
_MOST_COPIES, _RUN, _STRIDE = 1 << 20, 512, 16


@formula
def _is_evictable(state: State, entry: Records, below: int) -> bool:
    is_there = entry.kind == at.RUNNING and entry.effects & at.ROOM
    return bool(is_there and state.shapes[entry.shape].priority < below)


@kernel
def _sum_up(state: State, sums: tuple[Ints, Ints, Floats], seen: int, below: int) -> None:
    priorities, amounts, youngest = sums
    for slot in range(priorities.shape[1]):
        if state.facts[col.REVISION, slot] <= seen:
            continue
        last = _NO_VICTIM
        for level in range(LEVELS):
            least, row = (
                _NO_LEVEL,
                state.facts[col.FIRST_ROW, slot] if last != _NO_LEVEL else NO_ROW,
            )
            while row != NO_ROW:
                entry = state.rows[row]
                if _is_evictable(state, entry, below) and state.shapes[entry.shape].priority > last:
                    least = min(least, state.shapes[entry.shape].priority)
                row = entry.after
            priorities[level, slot] = last = least
            for resource in range(amounts.shape[2]):
                youngest[level, resource, slot] = -np.inf
                for field in range(3):
                    amounts[level, field, resource, slot] = 0
        row = state.facts[col.FIRST_ROW, slot] if priorities[0, slot] != _NO_LEVEL else NO_ROW
        while row != NO_ROW:
            entry = state.rows[row]
            for level in range(LEVELS if _is_evictable(state, entry, below) else 0):
                if (
                    level == LEVELS - 1
                    or state.shapes[entry.shape].priority <= priorities[level, slot]
                ):
                    for resource in range(amounts.shape[2]):
                        amount, own = (
                            state.demands[entry.shape, resource],
                            amounts[level, :, resource, slot],
                        )
                        own[_FREED] += amount
                        own[_FREED_BY_LONE] += 0 if entry.flags & at.GANGED else amount
                        own[_LARGEST] = max(own[_LARGEST], amount)
                        if amount and entry.created > youngest[level, resource, slot]:
                            youngest[level, resource, slot] = entry.created
            row = entry.after


@formula
def _is_better(best: Floats, place: int) -> bool:
    """Than the row before it."""
    column = 0
    while column < _RANK and best[place, column] == best[place - 1, column]:
        column += 1
    return bool(best[place, column] < best[place - 1, column])


@formula
def _offer(best: Floats) -> None:
    """The last row is the newcomer."""
    place = len(best) - 1
    while place and _is_better(best, place):
        for column in range(best.shape[1]):
            best[place, column], best[place - 1, column] = (
                best[place - 1, column],
                best[place, column],
            )
        place -= 1


@kernel
def _has_seat_without(state: State, slot: int, demand: Ints, nodes: int, below: int) -> bool:
    """With the evictable VMs below that priority off their seats. Dedicated cores are left out."""
    hardware, facts, cost = state.hardware, state.facts, 0.0
    for sign in range(-1, 2, 2):
        row = facts[col.FIRST_ROW, slot]
        while row != NO_ROW:
            entry = state.rows[row]
            if entry.flags & at.SEATED and _is_evictable(state, entry, below):
                its, is_dedicated = state.demands[entry.shape], state.shapes[entry.shape].dedicated
                cores = cores_of(facts, slot, its, is_dedicated)
                charge_seat(hardware, facts, slot, state.seats[row], its, cores, sign)
            row = entry.after
        if sign < 0:
            cost = best_seat(hardware, state.free, facts, slot, demand, nodes, nodes < 0, wide(0))
    return bool(cost != NO_SEAT)


@formula
def _one_will_do(state: State, slot: int, demand: Ints, below: int) -> bool:
    row = state.facts[col.FIRST_ROW, slot]
    while row != NO_ROW:
        entry = state.rows[row]
        is_enough = _is_evictable(state, entry, below)
        for r in range(len(demand) if is_enough else 0):
            room = state.free[r, slot] + state.demands[entry.shape, r]
            is_enough &= demand[r] == 0 or room >= demand[r]
        if is_enough:
            return True
        row = entry.after
    return False


@formula
def _loses_at_a_glance(
    state: State, youngest: Floats, slot: int, demand: Ints, lowest: int, rival: Floats
) -> bool:
    """To a rival that takes one lone victim. `lowest` is the least priority that it could pay."""
    newest, shortages = np.inf, 0
    for r in range(len(demand)):
        if demand[r] and demand[r] > state.free[r, slot]:
            newest, shortages = min(newest, youngest[LEVELS - 1, r, slot]), shortages + 1
    rank = state.facts[col.RANK, slot] + ((shortages > 1) << RANK_BITS)
    is_older = -newest > rival[_AGE] or (-newest == rival[_AGE] and rank > rival[_RANK])
    return bool(shortages and lowest >= rival[_HIGHEST] and is_older)


@kernel
def _bound(
    state: State,
    sums: tuple[Ints, Ints, Floats],
    slots: Ints,
    demand: Ints,
    terms: tuple[int, int, int, int],
    best: Floats,
    copies: Ints,
) -> None:
    (priorities, amounts, youngest), (below, paid_for, wanted, nodes), free = (
        sums,
        terms,
        state.free,
    )
    rival, is_for_one = best[-2], wanted == 1 and len(best) > 2
    for slot in slots:
        if is_for_one and rival[_VICTIMS] == 1 and not rival[_GANGED]:
            lowest = max(priorities[0, slot], paid_for)
            if _loses_at_a_glance(state, youngest, slot, demand, lowest, rival):
                continue
        # The level to reckon with: the first that is enough, or any above it that is paid for.
        first = level = NOWHERE
        needs_seat = needs_a_seat(state.facts, slot, nodes, False)
        must_evict = needs_seat and enough_resources(free, slot, demand)
        must_evict = must_evict and not _has_seat_without(
            state, slot, demand, nodes, wide(_NO_VICTIM)
        )
        for each in range(-1 + must_evict, LEVELS):
            if each >= 0 and priorities[each, slot] >= below:
                break
            most = _MOST_COPIES
            for r in range(len(demand)):
                if demand[r]:
                    room = free[r, slot] + (amounts[each, _FREED, r, slot] if each >= 0 else 0)
                    most = min(most, int(room / demand[r] + 1e-9) if room >= demand[r] else 0)
            if most and not copies[slot]:
                first = level = each
            elif most and level >= 0 and priorities[each, slot] <= paid_for:
                level = each
            copies[slot] = most
        if not copies[slot]:
            continue
        victims, ganged, served = int(must_evict), False, wanted
        # A lone victim has some of all that is short, which bounds its age.
        newest, newest_alone, shortages = -np.inf, np.inf, 0
        for r in range(len(demand) if level >= 0 else 0):
            short, newest = demand[r] - free[r, slot], max(newest, youngest[level, r, slot])
            if demand[r] and short > 0:
                newest_alone, shortages = min(newest_alone, youngest[level, r, slot]), shortages + 1
                victims = max(
                    victims, int(np.ceil(short / amounts[level, _LARGEST, r, slot] - 1e-9)), 1
                )
                ganged |= short > amounts[level, _FREED_BY_LONE, r, slot]
        for r in range(len(demand) if level >= 0 and wanted > 1 else 0):
            if demand[r]:
                freed = min(
                    victims * amounts[level, _LARGEST, r, slot], amounts[level, _FREED, r, slot]
                )
                served = min(served, max((free[r, slot] + freed) // demand[r], 1))
        new = best[-1]
        new[_OWN_HIGHEST] = priorities[first, slot] if victims else _NO_VICTIM
        new[_HIGHEST], new[_GANGED] = max(new[_OWN_HIGHEST], paid_for), ganged
        new[_FOR_EACH_COPY], new[_VICTIMS] = victims / served, victims
        new[_AGE] = -min(newest, newest_alone if victims == 1 else np.inf) if victims else 0.0
        is_in_doubt = victims == wanted == 1 and shortages > 1
        new[_RANK], new[_SLOT] = state.facts[col.RANK, slot] + (is_in_doubt << RANK_BITS), slot
        if is_in_doubt and _is_better(best, len(best) - 1):
            ceiling = below if level == LEVELS - 1 else priorities[level, slot] + 1
            if not _one_will_do(state, slot, demand, ceiling):
                new[_FOR_EACH_COPY], new[_VICTIMS], new[_AGE] = 2, 2, -newest
        if (
            needs_seat
            and _is_better(best, len(best) - 1)
            and not _has_seat_without(state, slot, demand, nodes, below)
        ):
            continue
        _offer(best)


_catch_up, _find_bounds = direct(_sum_up), direct(_bound)


class EvictionBounds:
    def __init__(self, zone: Zone) -> None:
        self._zone = zone
        self._made_for, self._seen = (-1, 0), -1

    def cheapest(
        self,
        allowed: Mask,
        demand: Ints,
        below: int,
        paid: Cost,
        wanted: int,
        count: int,
        needs: Needs | None = None,
    ) -> tuple[list[tuple[int, Cost]], Ints]:
        """The most promising machines with their bounds, and the most copies that each could take.

        `paid` is what other victims cost, and `wanted` how many such VMs are still to be placed.
        The copies are complete only with a `count` of 1.
        """
        zone, fleet, state = self._zone, self._zone.fleet, self._zone.table.state()
        if self._made_for != (made_for := (fleet.layout, zone.settings.evictable_below)):
            amounts = np.zeros((LEVELS, 3, *state.free.shape), np.int64)
            self._sums = (
                np.zeros((LEVELS, len(allowed)), np.int64),
                amounts,
                np.zeros((LEVELS, *state.free.shape)),
            )
            # Runs from all over the zone come first, so that most machines soon lose at a glance.
            slots = np.arange(len(allowed))
            self._scattered = np.argsort(slots // _RUN % _STRIDE, kind="stable")
            self._made_for, self._seen = made_for, -1
        _catch_up(state, self._sums, self._seen, zone.settings.evictable_below)
        self._seen = fleet.revision
        best, copies = np.full((count + 1, 8), np.inf), np.zeros(len(allowed), np.int64)
        _find_bounds(
            state,
            self._sums,
            self._scattered[allowed[self._scattered]],
            demand,
            (below, paid.highest, wanted, terms_of(needs)[0]),
            best,
            copies,
        )
        found = [row for row in best[:-1].tolist() if row[_SLOT] != np.inf]
        return [
            (
                int(b[_SLOT]),
                Cost(
                    int(b[_OWN_HIGHEST]), int(b[_GANGED]), int(b[_VICTIMS]), b[_AGE] * b[_VICTIMS]
                ),
            )
            for b in found
        ], copies
