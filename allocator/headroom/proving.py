"""The two proofs that a zone survives so many failures, at once or in turn.

**Every sequence** is played out, which only a small zone can afford.

**Lanes** are disjoint sets of machines, each of which could take the VMs of any one machine. The
VMs of each failure go to a lane that is still whole. The n-th failure may also hit VMs of the n - 1
before it, and each of those lots needs a lane too. So n failures take n(n + 1) / 2 lanes at most.
This proof is kept up as the zone changes, at the cost of planning each changed machine again.
"""

from allocator.hardware.parts import FREE
from allocator.headroom import layout as h
from allocator.headroom import planning
from allocator.headroom.layout import Guard, Lanes, View
from allocator.headroom.planning import TIGHTEST, fail, parts_of, refresh, restart, take_step, undo
from allocator.model import columns as col
from allocator.model.columns import NOWHERE, Floats, Ints
from allocator.table.layout import State
from schemas.compiled import formula, kernel, routine, wide
from schemas.references import by_reference

_ROUNDS_IN_A_LANE = 3
SEQUENCE_ROUNDS = 6


@formula
def _run_of(view: View, domain: int) -> slice:
    return slice(view.runs[domain, 0], view.runs[domain, 1])


@formula
def _revive(state: State, view: View, slots: Ints, mark: int) -> None:
    undo(state, view, mark)
    for slot in slots:
        if slot != NOWHERE:
            view.failed[slot] = 0


@formula
def _note_needs(state: State, view: View, lanes: Lanes) -> None:
    for item in view.items[: view.terms[h.ITEMS]]:
        slot, (first, end) = item.slot, parts_of(state.facts, item.slot)
        lanes.is_receiver[slot] = True
        for resource in range(len(view.room)):
            taken = view.room[resource, slot] - view.free[resource, slot]
            lanes.needed[resource, slot] = max(lanes.needed[resource, slot], taken)
        for part in range(first, end):
            taken = view.part_room[part] - view.parts[part, FREE]
            lanes.needed_parts[part] = max(lanes.needed_parts[part], taken)


@routine
def _has_what_is_needed(state: State, view: View, lanes: Lanes, slot: int) -> bool:
    if not lanes.is_receiver[slot]:
        return True
    if view.seen[slot] != state.facts[col.REVISION, slot]:
        refresh(state, view, slot)
    has, (first, end) = True, parts_of(state.facts, slot)
    for resource in range(len(view.room)):
        has &= lanes.needed[resource, slot] <= max(view.room[resource, slot], 0)
    for part in range(first, end):
        has &= lanes.needed_parts[part] <= max(view.part_room[part], 0)
    return has


@routine
def _plan_in_each_lane(state: State, view: View, lanes: Lanes, slot: int, counts: bool) -> int:
    """For the failure of the machine, or of its rack.

    Where a member of a group goes in one lane, another failure may send another. So a phantom of it
    stays there for the next lanes.
    """
    slots, count = (
        view.by_domain[_run_of(view, state.facts[lanes.terms[h.SCOPE], slot])],
        len(lanes.bounds) - 1,
    )
    result = fail(state, view, slots, wide(1), count + 2)
    for lane in range(count if not result and view.terms[h.ITEMS] else 0):
        mark = view.terms[h.STEPS]
        result = restart(state, view, lanes, lane, wide(1 if counts else _ROUNDS_IN_A_LANE), counts)
        if result:
            break
        _note_needs(state, view, lanes)
        undo(state, view, mark)
        for item in view.items[: view.terms[h.ITEMS] if lane + 1 < count else 0]:
            if view.kinds[item.kind].end_rule > view.kinds[item.kind].first_rule:
                take_step(state, view, item, wide(h.PHANTOM), item.slot)
    _revive(state, view, slots, wide(0))
    for each in slots[: 0 if result else len(slots)]:
        lanes.proved[each] = state.facts[col.REVISION, each]
    return result


@formula
def _prove_lanes(state: State, view: View, lanes: Lanes, end: int, finds_worst: bool) -> int:
    """From the cursor to a place in `by_domain`. A failure stops it, unless it `finds_worst`."""
    terms = lanes.terms
    while terms[h.CURSOR] < min(end, len(view.by_domain)):
        slot = view.by_domain[terms[h.CURSOR]]
        domain = state.facts[terms[h.SCOPE], slot]
        result = _plan_in_each_lane(state, view, lanes, slot, False)
        if result > 0 and finds_worst:
            result = max(_plan_in_each_lane(state, view, lanes, slot, True), 1)
            if result > terms[h.MOST_STRANDED]:
                terms[h.MOST_STRANDED], terms[h.WORST_DOMAIN] = result, domain
        elif result:
            return result
        terms[h.CURSOR] = view.runs[domain, 1]
    return 0


@formula
def _prove_again(state: State, view: View, lanes: Lanes, slot: int) -> int:
    if lanes.proved[slot] == state.facts[col.REVISION, slot] or not state.facts[col.PRESENT, slot]:
        return 0
    return _plan_in_each_lane(state, view, lanes, slot, False)


@formula
def _catch_up(state: State, view: View, lanes: Lanes, doubtful: Ints) -> int:
    """With the machines that have changed, and those whose VMs' groups have."""
    checked, result = lanes.terms[h.CHECKED], 0
    for slot in doubtful:
        result = result or _prove_again(state, view, lanes, slot)
    for cluster in range(state.cluster_facts.shape[1]):
        is_changed = state.cluster_facts[col.REVISION, cluster] > checked
        slot = state.cluster_facts[col.NEWEST, cluster] if is_changed else NOWHERE
        while slot != NOWHERE and state.facts[col.REVISION, slot] > checked and not result:
            is_short = not _has_what_is_needed(state, view, lanes, slot)
            result = 1 if is_short else _prove_again(state, view, lanes, slot)
            slot = state.facts[col.OLDER, slot]
    if not result:
        lanes.terms[h.CHECKED] = state.revision[0]
    return result


@formula
def _take_in(state: State, view: View, lanes: Lanes, row: int) -> int:
    entry = state.rows[row]
    slot, kind = wide(entry.slot), planning.kind_of(view, entry)
    if kind < 0 or view.kinds[kind].is_exposed or not _has_what_is_needed(state, view, lanes, slot):
        return 1
    return _plan_in_each_lane(state, view, lanes, slot, False)


@formula
def _play_every_sequence(
    state: State,
    view: View,
    lanes: Lanes,
    domains: Ints,
    paths: Ints,
    finds_worst: bool,
) -> int:
    """The rows of `paths` are as long as a sequence: the worst one, and two for work space."""
    (worst, path, marks), depth, most = (paths[0], paths[1], paths[2]), 0, 0
    path[0] = -1
    while depth >= 0:
        if path[depth] >= 0:
            _revive(state, view, view.by_domain[_run_of(view, domains[path[depth]])], marks[depth])
        path[depth] += 1
        while (
            path[depth] < len(domains)
            and view.failed[view.by_domain[_run_of(view, domains[path[depth]])][0]]
        ):
            path[depth] += 1
        if path[depth] >= len(domains) or most < 0 or (most and not finds_worst):
            depth -= 1
            continue
        marks[depth], is_last = view.terms[h.STEPS], depth == len(path) - 1
        result = fail(
            state, view, view.by_domain[_run_of(view, domains[path[depth]])], depth + 1, wide(2)
        )
        rounds = wide(SEQUENCE_ROUNDS)
        result = result or restart(state, view, lanes, wide(TIGHTEST), rounds, finds_worst)
        if result < 0 or result > most:
            most = result
            for place in range(len(path)):
                worst[place] = domains[path[place]] if place <= depth else NOWHERE
        elif not (result or is_last):
            depth += 1
            path[depth] = -1
    return most


@formula
def _play(state: State, view: View, lanes: Lanes, slots: Ints, rounds: int, found: Ints) -> int:
    """Fails runs of machines in turn, each ended by NOWHERE. Returns the rows of `found` filled.

    Each is a VM's row and its machine, or NOWHERE. A VM may come twice, and then the last holds.
    """
    count = first = 0
    for end in range(len(slots)):
        if slots[end] != NOWHERE:
            continue
        result = fail(state, view, slots[first:end], end + 1, wide(2))
        if result or count + view.terms[h.ITEMS] > len(found):
            count = result or h.NEEDS_SPACE
            break
        restart(state, view, lanes, wide(TIGHTEST), rounds, True)
        for item in view.items[: view.terms[h.ITEMS]]:
            found[count, 0], found[count, 1] = item.row, item.slot
            count += 1
        first = end + 1
    _revive(state, view, slots, wide(0))
    return count


@formula
def _refresh_all(state: State, view: View) -> None:
    for slot in view.by_domain:
        if view.seen[slot] != state.facts[col.REVISION, slot]:
            refresh(state, view, slot)


@kernel
def perform(
    whole_state: State,
    whole_view: View,
    all_lanes: Lanes,
    task: int,
    number: int,
    given: Ints,
    out: Ints,
) -> int:
    """One kernel for every task, since each further one would compile the planner again.

    It returns 0 if all is well, and below 0 for something that it needs.
    """
    state, view, lanes = (
        by_reference(whole_state),
        by_reference(whole_view),
        by_reference(all_lanes),
    )
    if task == h.TAKE_IN:
        return _take_in(state, view, lanes, number)
    if task == h.CATCH_UP:
        return _catch_up(state, view, lanes, given)
    if task in (h.PROVE, h.FIND_WORST_DOMAIN):
        return _prove_lanes(state, view, lanes, number, task != h.PROVE)
    if task in (h.FIND_SEQUENCE, h.FIND_WORST_SEQUENCE):
        return _play_every_sequence(state, view, lanes, given, out, task != h.FIND_SEQUENCE)
    if task == h.PLAY:
        return _play(state, view, lanes, given, number, out)
    _refresh_all(state, view)
    return 0


@formula
def clears(state: State, guard: Guard, row: int) -> bool:
    """Whether lanes that held until this row came still hold. If not, Python looks harder."""
    if not planning.is_firm(state, guard.firm, state.rows[row]):
        return True
    holds, view = not guard.is_barred[state.rows[row].slot], guard.firm
    for lanes in (guard.of_machines, guard.of_racks):
        if holds and len(lanes.bounds):
            holds = not perform(state, view, lanes, wide(h.TAKE_IN), row, view.terms, view.runs)
    return holds


@kernel
def deal(
    slots: Ints, rooms: Floats, makes: Ints, units: Ints, lane_of_unit: Ints, dealt: Floats
) -> None:
    """Each machine or rack goes to the lane with the least room of its make, and then in all."""
    for index in range(len(slots)):
        make, lane = makes[slots[index]] + 1, lane_of_unit[units[index]]
        if lane < 0:
            lane = 0
            for other in range(dealt.shape[1]):
                if (dealt[make, other], dealt[0, other]) < (dealt[make, lane], dealt[0, lane]):
                    lane = other
            lane_of_unit[units[index]] = lane
        dealt[make, lane] += rooms[index]
        dealt[0, lane] += rooms[index]
