"""Plays out one failure on the view: takes the VMs off some machines, and finds them others."""

from allocator.hardware import parts as p
from allocator.hardware.charging import charge_seat, cores_of
from allocator.hardware.parts import NO_SEAT, Hardware
from allocator.hardware.seating import best_seat, needs_a_seat
from allocator.headroom import layout as h
from allocator.headroom.counters import count_of
from allocator.headroom.group_rules import count_member, keeps_rules, prepare_rules, suits
from allocator.headroom.layout import Lanes, View
from allocator.model import columns as col
from allocator.model.columns import NOWHERE, Ints
from allocator.rules.enough_resources import enough_resources
from allocator.table import layout as at
from allocator.table.layout import NO_ROW, Records, State
from schemas.compiled import formula, routine, wide

# In place of a lane: any machine, the tightest first or the roomiest first.
TIGHTEST, ROOMIEST = -1, -2


@formula
def parts_of(facts: Ints, slot: int) -> tuple[int, int]:
    first = facts[col.FIRST_PART, slot]
    return first, first + p.PER_NODE * facts[col.NODES, slot] + facts[col.DEVICES, slot]


@formula
def is_firm(state: State, view: View, entry: Records) -> bool:
    return bool(
        entry.kind != at.HELD
        and state.shapes[entry.shape].priority >= view.terms[h.EVICTABLE_BELOW]
    )


@formula
def kind_key(shape: int, tenant: int, tenant_matters: bool) -> int:
    return (shape << 32) + (tenant + 2 if tenant_matters else 1)


@formula
def kind_of(view: View, entry: Records) -> int:
    """Below 0 if Python has yet to describe it."""
    key = kind_key(wide(entry.shape), wide(entry.tenant), view.tenant_matters[entry.tenant])
    return count_of(view.kind_numbers, key) - 1


@routine
def refresh(state: State, view: View, slot: int) -> None:
    """Call it before any step charges the machine, if its revision is not the one seen."""
    facts, (first, end) = state.facts, parts_of(state.facts, slot)
    for resource in range(len(view.free)):
        view.free[resource, slot] = state.free[resource, slot]
    for part in range(first, end):
        for column in range(view.parts.shape[1]):
            view.parts[part, column] = state.hardware.parts[part, column]
    row = facts[col.FIRST_ROW, slot]
    while row != NO_ROW:
        entry = state.rows[row]
        if entry.effects & at.ROOM and not is_firm(state, view, entry):
            demand = state.demands[entry.shape]
            cores = cores_of(facts, slot, demand, state.shapes[entry.shape].dedicated)
            for resource in range(len(demand)):
                view.free[resource, slot] += demand[resource] if resource else cores
            if entry.flags & at.SEATED:
                hardware = Hardware(view.parts, state.hardware.shares, state.hardware.bench)
                charge_seat(hardware, facts, slot, state.seats[row], demand, cores, -1)
        row = entry.after
    for resource in range(len(view.free)):
        view.room[resource, slot] = view.free[resource, slot]
    for part in range(first, end):
        view.part_room[part] = view.parts[part, p.FREE]
    view.seen[slot] = facts[col.REVISION, slot]


@routine
def _apply(state: State, view: View, step: Records, sign: int) -> None:
    kind, slot = view.kinds[step.kind], step.slot
    if kind.end_rule > kind.first_rule:
        count_member(state, view, step, -sign if step.what == h.LEFT else sign)
    if step.what == h.PLACED:
        shape = state.rows[step.row].shape
        demand = state.demands[shape]
        cores = cores_of(state.facts, slot, demand, state.shapes[shape].dedicated)
        for resource in range(len(demand)):
            view.free[resource, slot] -= sign * (demand[resource] if resource else cores)
        if state.facts[col.NODES, slot] or state.facts[col.DEVICES, slot]:
            hardware = Hardware(view.parts, view.takes, state.hardware.bench)
            charge_seat(hardware, state.facts, slot, step.seat, demand, cores, sign)


@routine
def take_step(state: State, view: View, item: Records, what: int, slot: int) -> None:
    """A VM that is placed takes the seat that was last found."""
    number = view.terms[h.STEPS]
    step, bench = view.steps[number], state.hardware.bench[0]
    step.what, step.row, step.kind, step.slot, step.home = (
        what,
        item.row,
        item.kind,
        slot,
        item.home,
    )
    if what == h.PLACED and (state.facts[col.NODES, slot] or state.facts[col.DEVICES, slot]):
        for word in range(p.SEAT_WORDS):
            step.seat[word] = bench.seats[p.BEST, word]
        if step.seat[p.SHARES] == p.UNEVEN:
            step.seat[p.SHARES] = number + 1
            for node in range(state.facts[col.NODES, slot]):
                for place in range(p.PER_NODE):
                    view.takes[number + 1, node, place] = bench.takes[p.BEST, node, place]
    view.terms[h.STEPS] += 1
    _apply(state, view, step, 1)


@routine
def undo(state: State, view: View, mark: int) -> None:
    while view.terms[h.STEPS] > mark:
        view.terms[h.STEPS] -= 1
        _apply(state, view, view.steps[view.terms[h.STEPS]], -1)


@formula
def _move_up(items: Records, index: int, place: int) -> None:
    """The last of `items` is work space."""
    items[-1] = items[index]
    for later in range(index, place, -1):
        items[later] = items[later - 1]
    items[place] = items[-1]


@routine
def _displace(state: State, view: View, row: int, number: int, slot: int) -> None:
    """It leaves its groups. One that is to restart joins the items, which are largest first."""
    entry, kind, items, count = state.rows[row], view.kinds[number], view.items, view.terms[h.ITEMS]
    is_needed = kind.fate == h.RESTARTS and is_firm(state, view, entry)
    is_needed = is_needed and not (kind.is_exposed and view.terms[h.SPARES_EXPOSED])
    item, demand = items[count], state.demands[entry.shape]
    item.row, item.kind, item.home, item.bulk = row, number, slot, 0.0
    if kind.end_rule > kind.first_rule and kind.fate != h.STAYS and entry.effects & at.GROUPS:
        take_step(state, view, item, wide(h.LEFT), slot)
    if is_needed:
        for resource in range(len(demand)):
            item.bulk += demand[resource] * view.scale[resource]
        place = count
        while place and (items[place - 1].bulk, view.kinds[items[place - 1].kind].order) < (
            item.bulk,
            kind.order,
        ):
            place -= 1
        if place < count:
            _move_up(items, count, place)
        view.terms[h.ITEMS] += 1


@routine
def fail(state: State, view: View, slots: Ints, place: int, copies: int) -> int:
    """Marks the machines, and lists their VMs. Returns 0, or what it needs from Python.

    It makes sure of space for so many steps for each VM.
    """
    earlier, view.terms[h.ITEMS], count = view.terms[h.STEPS], 0, 0
    for slot in slots:
        view.failed[slot], row = place, state.facts[col.FIRST_ROW, slot]
        while row != NO_ROW:
            entry = state.rows[row]
            if entry.effects & at.ROOM and entry.kind != at.HELD and entry.kind != at.LEAVING:
                count, number = count + 1, kind_of(view, entry)
                if earlier + (count + earlier) * copies + 2 > len(view.items):
                    return h.NEEDS_SPACE
                if number < 0:
                    view.terms[h.UNKNOWN_ROW] = row
                    return h.NEEDS_KIND
                _displace(state, view, wide(row), number, slot)
            row = entry.after
    if earlier + (count + earlier) * copies + 2 > len(view.items):
        return h.NEEDS_SPACE
    for step in view.steps[:earlier]:
        if step.what == h.PLACED and view.failed[step.slot] == place:
            _displace(state, view, step.row, step.kind, step.slot)
    return 0


@routine
def _has_seat(state: State, view: View, shape: int, slot: int) -> bool:
    nodes, dedicated = wide(state.shapes[shape].numa_nodes), state.shapes[shape].dedicated
    if not needs_a_seat(state.facts, slot, nodes, dedicated):
        return True
    hardware, demand = Hardware(view.parts, view.takes, state.hardware.bench), state.demands[shape]
    cost = best_seat(hardware, view.free, state.facts, slot, demand, nodes, dedicated, wide(0))
    return cost != NO_SEAT


@routine
def _machine_for(state: State, view: View, lanes: Lanes, item: Records, lane: int) -> int:
    """In a lane, the first that fits. The last seat that it finds is that machine's."""
    kind, shape = view.kinds[item.kind], wide(state.rows[item.row].shape)
    demand, has_rules = state.demands[shape], kind.end_rule > kind.first_rule
    within, starts = prepare_rules(state, view, item) if has_rules else (NOWHERE, False)
    slots, first, end = view.by_domain, 0, len(view.by_domain)
    skips = lane >= 0 and within == NOWHERE and kind.fit_class != h.NO_CLASS
    if within != NOWHERE:
        first, end = view.runs[within, 0], view.runs[within, 1]
    elif lane >= 0:
        slots, first, end = lanes.slots, lanes.bounds[lane], lanes.bounds[lane + 1]
        first = max(first, lanes.first_fit[kind.fit_class, lane]) if skips else first
    best, least, last_seated = NOWHERE, 0.0, NOWHERE
    sign = -1.0 if lane == ROOMIEST or starts or lane >= 0 else 1.0
    for place in range(first, end):
        slot = slots[place]
        if view.seen[slot] != state.facts[col.REVISION, slot]:
            refresh(state, view, slot)
        if not (enough_resources(view.room, slot, demand) and suits(view, kind, slot)):
            if skips:
                lanes.first_fit[kind.fit_class, lane] = place + 1
            continue
        skips = False
        if view.failed[slot] or not enough_resources(view.free, slot, demand):
            continue
        cost = state.facts[col.RANK, slot] * 1e-15
        for resource in range(len(demand)):
            cost += sign * view.free[resource, slot] * view.scale[resource]
        if (best != NOWHERE and cost >= least) or (lane >= 0 and lanes.lane_of[slot] != lane):
            continue
        if not has_rules or keeps_rules(state, view, item, slot):
            last_seated = slot
            if _has_seat(state, view, shape, slot):
                best, least = slot, cost
                if lane >= 0 and within == NOWHERE:
                    break
    return (
        best if best in (NOWHERE, last_seated) or _has_seat(state, view, shape, best) else NOWHERE
    )


@routine
def restart(state: State, view: View, lanes: Lanes, lane: int, rounds: int, counts: bool) -> int:
    """Places the items, and returns how many it could not. It stops at one unless it `counts`.

    After a round that fails, the VM that was stuck goes first. Without a lane, each order is tried
    with the tightest machines, and then with the roomiest. Each item is left with its slot.
    """
    mark, items, stranded = view.terms[h.STEPS], view.items, 0
    for turn in range(rounds):
        undo(state, view, mark)
        how, is_last = lane if lane >= 0 else TIGHTEST - turn % 2, turn == rounds - 1
        stranded = stuck = 0
        for index in range(view.terms[h.ITEMS]):
            item = items[index]
            item.slot = _machine_for(state, view, lanes, item, how)
            if item.slot != NOWHERE:
                take_step(state, view, item, wide(h.PLACED), item.slot)
            else:
                stranded, stuck, view.terms[h.STUCK_ROW] = stranded + 1, index, item.row
                if not (counts and is_last):
                    break
        if not stranded or not (stuck or counts):
            break
        if how != TIGHTEST and not is_last:
            _move_up(items, stuck, 0)
    return stranded
