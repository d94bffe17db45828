"""Packing's part in the table's kernels: what a machine's VMs add up to, and each new forecast."""

import numpy as np

from allocator.model import columns as col
from allocator.model.columns import Each, Floats, Ints
from allocator.packing import forecasts as f
from allocator.packing.forecasts import Forecasts
from allocator.packing.lifetimes_table import GENERATION_SECONDS, HORIZON
from allocator.rules.settled import level_of
from allocator.table import layout as at
from allocator.table.layout import NO_HINT, NO_ROW, RESIDENT, Records, State
from schemas.compiled import formula, kernel


@formula
def settled_level(facts: Ints, m: Each, ageing: Floats, generation: int) -> Each:
    """The VMs expected to last: their chances when new, raised for their mean age."""
    vms, when_new = facts[col.VM_COUNT, m], facts[col.CHANCES, m] / f.CERTAIN
    age = generation - facts[col.GENERATIONS, m] // np.maximum(vms, 1)
    gone = ageing[np.minimum(np.maximum(age, 0), len(ageing) - 1)]
    return level_of(np.maximum(when_new + (vms - when_new) * gone, 0.0))


@formula
def _burst_of(bursts: Ints, cohort: int) -> int:
    """The place of a tenant's cohort in the hash map, or the free one that it would take."""
    place = cohort * 0x9E3779B1 >> 20 & len(bursts) - 1
    while bursts[place, 0] != cohort and bursts[place, 0] != 0:
        place = place + 1 & len(bursts) - 1
    return place


@formula
def _count_burst(state: State, entry: Records, sign: int) -> None:
    if entry.created // GENERATION_SECONDS == state.totals[at.BURST_GENERATION]:
        size_class = entry.forecast >> f.COHORT_SHIFT + f.BURST_BITS & (1 << f.CLASS_BITS) - 1
        burst = state.bursts[_burst_of(state.bursts, state.cohorts[entry.tenant] + size_class)]
        state.totals[at.BURSTS] += burst[0] == 0
        burst[0], burst[1] = state.cohorts[entry.tenant] + size_class, burst[1] + sign
        if state.totals[at.BURSTS] > len(state.bursts) // 2:
            state.totals[at.BURST_GENERATION] = at.NEVER  # to be counted again, in a larger map


@formula
def count_lifetime(state: State, entry: Records, sign: int) -> None:
    """A VM has come or gone, and its machine's number of VMs already shows it."""
    facts, slot = state.facts, entry.slot
    facts[col.CHANCES, slot] += sign * (entry.forecast >> f.CHANCE_SHIFT)
    facts[col.GENERATIONS, slot] += sign * np.int64(entry.created // GENERATION_SECONDS)
    facts[col.AMONG_BRIEF, slot] += sign if entry.forecast & f.AMONG_BRIEF else 0
    census = state.totals[at.CENSUS_GENERATION]
    facts[col.SETTLED, slot] = settled_level(facts, slot, state.ageing, census)
    _count_burst(state, entry, sign)
    if entry.lifetime != NO_HINT:
        facts[col.HINTED, slot] += sign
        end = np.int64(entry.created + entry.lifetime)
        if sign > 0 and (facts[col.HINTED, slot] == 1 or end > facts[col.LAST_END, slot]):
            facts[col.LAST_END, slot] = end
        elif sign < 0 and end == facts[col.LAST_END, slot]:
            facts[col.LAST_END, slot] = _last_end(state, slot) if facts[col.HINTED, slot] else 0


@formula
def _last_end(state: State, slot: int) -> int:
    last, row = at.NEVER, state.facts[col.FIRST_ROW, slot]
    while row != NO_ROW:
        entry = state.rows[row]
        if entry.effects & RESIDENT and entry.lifetime != NO_HINT:
            last = max(last, int(entry.created + entry.lifetime))
        row = entry.after
    return last


@kernel
def count_bursts(state: State, generation: int) -> None:
    """Into an empty map. If that is too small, BURST_GENERATION ends as NEVER."""
    state.totals[at.BURST_GENERATION], state.totals[at.BURSTS] = generation, 0
    for row in range(len(state.rows)):
        if state.rows[row].effects & RESIDENT:
            _count_burst(state, state.rows[row], 1)


@kernel
def forecast(
    state: State, forecasts: Forecasts, tenant: int, size_class: int, lifetime: float, ahead: int
) -> int:
    """Asked once for each new VM. `ahead` VMs of the same request come before this one."""
    own = state.cohorts[tenant] + size_class
    started, burst = 1 + ahead + state.bursts[_burst_of(state.bursts, own), 1], 0
    while burst < f.LARGEST_BURST and started >> burst + 1:
        burst += 1
    cohort = size_class << f.BURST_BITS | burst
    if lifetime != NO_HINT:
        chance = min(lifetime / (HORIZON * GENERATION_SECONDS), 1.0)
        return int(chance * f.CERTAIN) << f.CHANCE_SHIFT | cohort << f.COHORT_SHIFT
    place, step = 0, len(forecasts.by_tenant_and_burst) // 2
    while step:
        place += step * (forecasts.tenant_cohorts[place + step] <= own)
        step //= 2
    if forecasts.tenant_cohorts[place] == own:
        return int(forecasts.by_tenant_and_burst[place, burst])
    return int(forecasts.by_cohort[cohort])


@formula
def on_arrival(facts: Ints, slot: int, forecast: int) -> int:
    """Notes in the forecast of a VM that is about to come whether a brief VM opened its machine."""
    among_brief = facts[col.AMONG_BRIEF, slot] if facts[col.VM_COUNT, slot] else forecast & f.BRIEF
    return forecast | f.AMONG_BRIEF if among_brief else forecast & ~f.AMONG_BRIEF
