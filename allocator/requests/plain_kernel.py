"""The kernel that takes plain creates and deletes in order, until one needs more than it knows."""

from allocator.engine import search
from allocator.engine.search import Caches
from allocator.hardware.parts import BEST, SHARES, UNEVEN
from allocator.hardware.seating import needs_a_seat
from allocator.headroom.layout import Guard
from allocator.headroom.proving import clears
from allocator.model import columns as col
from allocator.model.columns import NOWHERE, Ints
from allocator.packing import counting
from allocator.packing.forecasts import Forecasts
from allocator.table import applying
from allocator.table import layout as at
from allocator.table.index import find
from allocator.table.layout import CREATE, DELETE, NO_ROW, PLACED, PROPOSED, RUNNING, Records, State
from schemas.compiled import formula, kernel, wide

# Why it stops at a request.
DONE, NOT_PLAIN, NEEDS_EVALUATION = range(3)
# The places in `terms`.
PROPOSES, GENERATION, EPOCH, FORECAST_MASK, MAY_DELETE, STOPS_AFTER_DELETES = range(6)
# In `links`, in place of an evaluation: the shape's search needs more than one.
UNLINKABLE = -1
# What `results` has for each request. EARLIER is the generation that a delete ends, or else 0.
ROW, CONTESTED, EARLIER = range(3)


@formula
def _is_within_quota(state: State, asked: Records, limits: Ints) -> bool:
    usage, demand = state.usage[asked.tenant], state.demands[asked.shape]
    is_within = usage[len(demand)] < limits[len(demand)]
    for resource in range(len(demand)):
        is_within &= not demand[resource] or demand[resource] <= limits[resource] - usage[resource]
    return bool(is_within)


@formula
def _release(state: State, asked: Records, index: int, terms: Ints) -> int:
    """Returns the VM's row, or none if it is for Python to release."""
    row = find(state, asked[index], RUNNING)
    if terms[PROPOSES]:
        row = row or find(state, asked[index], PROPOSED)
        if row and not state.rows[row].ticket:
            state.rows[row].ticket = terms[GENERATION]
            applying.set_effects(state, row, wide(state.rows[row].effects & at.LISTED))
        return row
    vm = state.rows[row]
    # Any other leaves a copy behind, or is of interest to a drain.
    if row == NO_ROW or vm.cause == at.MOVING or not state.facts[col.ENABLED, vm.slot]:
        return NO_ROW
    if state.shapes[vm.shape].reserved:  # its room goes back to its reservation
        return NO_ROW
    asked[index] = vm
    asked[index].cause, asked[index].generation = DELETE, terms[GENERATION]
    asked[index].flags &= at.GANGED
    applying.drop(state, row)
    return row


@kernel
def decide(
    state: State,
    caches: Caches,
    forecasts: Forecasts,
    links: Ints,
    limits: Ints,
    limits_of: Ints,
    terms: Ints,
    guard: Guard,
    asked: Records,
    seats: Records,
    start: int,
    results: Ints,
) -> tuple[int, int]:
    """Returns where it stopped, and why. A create's slot is a proposal, and becomes the choice.

    `links` has for each shape, not brief and brief, an epoch of the engine and an evaluation.
    """
    has_deleted = False
    for index in range(start, len(asked)):
        vm = asked[index]
        # Groups and bursts are counted by Python, which has to catch up first.
        if state.totals[at.REGROUPINGS] or state.totals[at.BURST_GENERATION] == at.NEVER:
            return index, DONE
        if vm.cause == DELETE and terms[MAY_DELETE]:
            row = _release(state, asked, index, terms)
            if row == NO_ROW and not terms[PROPOSES]:
                return index, NOT_PLAIN
            has_deleted, results[index, EARLIER] = True, state.rows[row].generation
        elif has_deleted and terms[STOPS_AFTER_DELETES]:
            return index, DONE
        elif vm.cause != CREATE or find(state, vm, 0) != NO_ROW:
            return index, NOT_PLAIN
        else:
            if len(limits) and not _is_within_quota(state, vm, limits[limits_of[index]]):
                return index, NOT_PLAIN
            size_class = wide(state.shapes[vm.shape].size_class)
            vm.forecast = counting.forecast(
                state, forecasts, wide(vm.tenant), size_class, vm.lifetime, wide(0)
            )
            epoch, number = links[vm.shape, vm.forecast & terms[FORECAST_MASK]]
            if epoch != terms[EPOCH] or number == UNLINKABLE:
                return index, NEEDS_EVALUATION if epoch != terms[EPOCH] else NOT_PLAIN
            slot = wide(vm.slot)
            results[index, CONTESTED] = slot != NOWHERE and not search.admits(caches, number, slot)
            if slot == NOWHERE or results[index, CONTESTED]:
                is_hinted = vm.lifetime != at.NO_HINT and caches.options[search.HINT_BUCKETS] > 0
                how = search.IN_THE_ZONE | search.BY_CLUSTER | search.HINTED * is_hinted
                span = int(vm.created), int(vm.created + vm.lifetime)
                slot = search.best_machine(caches, number, how, results[:0], limits_of[:0], *span)
            if slot == NOWHERE:
                return index, NOT_PLAIN
            shape = state.shapes[vm.shape]
            if needs_a_seat(state.facts, slot, shape.numa_nodes, shape.dedicated):
                search.admits(caches, number, slot)
                seat = state.hardware.bench[0].seats[BEST]
                if seat[SHARES] == UNEVEN:
                    return index, NOT_PLAIN
                for word in range(len(seat)):
                    seats[index, word] = seat[word]
                    vm.flags |= at.SEATED * (seat[word] > 0)
            vm.slot, vm.forecast = slot, counting.on_arrival(state.facts, slot, vm.forecast)
            vm.generation = terms[GENERATION]
            kind, effects = (PROPOSED, PLACED) if terms[PROPOSES] else (RUNNING, PLACED | at.LISTED)
            row = applying.add(state, asked, seats, index, wide(kind), wide(effects))
            if len(guard.is_barred) and not clears(state, guard, row):
                applying.drop(state, row)
                return index, NOT_PLAIN
        results[index, ROW] = row
        terms[GENERATION] += 2  # each is a verdict and a change
    return len(asked), DONE
