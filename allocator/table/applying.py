"""The kernel that applies rows. Nothing else writes free room, usage or what packing counts."""

from allocator.hardware.charging import charge_seat, cores_of
from allocator.hardware.parts import SEAT_WORDS
from allocator.model import columns as col
from allocator.model import journal
from allocator.model.columns import Ints, summand
from allocator.packing.counting import count_lifetime
from allocator.table import layout as at
from allocator.table.index import find, link, unlink
from allocator.table.layout import LISTED, NO_ROW, PLACED, PROPOSED, RUNNING, Records, State
from schemas.compiled import formula, kernel, wide


@kernel
def _count(state: State, row: int, effects: int, sign: int) -> None:
    entry, facts, totals = state.rows[row], state.facts, state.totals
    slot, demand = entry.slot, state.demands[entry.shape]
    if effects & at.ROOM:
        cluster = facts[col.CLUSTER, slot]
        cores = cores_of(facts, slot, demand, state.shapes[entry.shape].dedicated)
        for resource in range(len(demand)):
            before, amount = state.free[resource, slot], demand[resource] if resource else cores
            after = state.free[resource, slot] = before - sign * amount
            state.cluster_free[resource, cluster] += summand(after) - summand(before)
        if entry.flags & at.SEATED:
            charge_seat(state.hardware, facts, slot, state.seats[row], demand, cores, sign)
    if effects & at.RESIDENT:
        facts[col.VM_COUNT, slot] += sign
        state.shapes[entry.shape].residents += sign
        count_lifetime(state, entry, sign)
    if effects & at.QUOTA:
        for resource in range(len(demand)):
            state.usage[entry.tenant, resource] += sign * demand[resource]
        state.usage[entry.tenant, len(demand)] += sign
    if effects & at.GROUPS and state.shapes[entry.shape].grouped:
        note = state.regroupings[totals[at.REGROUPINGS]]
        note[0], note[1], note[2], note[3] = entry.shape, slot, effects, sign
        totals[at.REGROUPINGS] += 1
    if effects & LISTED:
        facts[col.LISTED_VMS, slot] += sign
        totals[at.VMS] += sign
        totals[at.CPU_ALLOCATED] += sign * demand[col.CPU]
        if facts[col.LISTED_VMS, slot] == (sign > 0):
            totals[at.MACHINES_IN_USE] += sign
            totals[at.CPU_IN_USE] += sign * state.capacity[col.CPU, slot]


@formula
def _switch(state: State, row: int, effects: int) -> bool:
    """Returns whether rules could see the difference."""
    before = wide(state.rows[row].effects)
    state.rows[row].effects = effects
    for sign in range(-1, 2, 2):
        changed = effects & ~before if sign > 0 else before & ~effects
        if changed:
            _count(state, wide(row), changed, sign)
    return bool((before ^ effects) & (at.ROOM | at.RESIDENT))


@formula
def _touch(state: State, slot: int) -> None:
    machines, parts = (state.free, state.capacity, state.facts), state.hardware.parts
    journal.touch(*machines, parts, state.cluster_facts, state.revision, slot)


@formula
def _fill(state: State, row: int, given: Records, seats: Records, index: int, kind: int) -> None:
    state.rows[row] = given[index]
    state.rows[row].kind, state.rows[row].effects, state.rows[row].ticket = kind, 0, 0
    for word in range(SEAT_WORDS if given[index].flags & at.SEATED else 0):
        state.seats[row, word] = seats[index, word]
    link(state, row)


@kernel
def set_effects(state: State, row: int, effects: int) -> None:
    if _switch(state, row, effects):
        _touch(state, wide(state.rows[row].slot))


@kernel
def add(state: State, given: Records, seats: Records, index: int, kind: int, effects: int) -> int:
    row = state.totals[at.FREE_ROW]
    # Rows that were never used follow one another.
    state.totals[at.FREE_ROW] = state.rows[row].chained or row + 1
    state.totals[at.ROWS] += 1
    _fill(state, row, given, seats, index, kind)
    set_effects(state, row, effects)
    return int(row)


@kernel
def drop(state: State, row: int) -> None:
    set_effects(state, row, wide(0))
    unlink(state, row)
    entry = state.rows[row]
    entry.kind, entry.ticket, entry.chained = 0, 0, state.totals[at.FREE_ROW]
    state.totals[at.FREE_ROW] = row
    state.totals[at.ROWS] -= 1


@formula
def _confirm(state: State, row: int, given: Records, seats: Records, index: int) -> None:
    """A proposal has committed. If it did so as proposed, the caches need not hear of it."""
    entry = state.rows[row]
    slot, ticket, effects = wide(entry.slot), entry.ticket, wide(entry.effects)
    _switch(state, row, wide(0))
    unlink(state, row)
    _fill(state, row, given, seats, index, wide(RUNNING))
    entry.ticket = ticket
    _switch(state, row, effects | LISTED)
    for each in (slot, wide(entry.slot)):
        scored = journal.digest(state.free, state.capacity, state.facts, state.hardware.parts, each)
        if scored != state.facts[col.DIGEST, each]:
            _touch(state, each)


@kernel
def follow(state: State, changes: Records, seats: Records, results: Ints) -> None:
    """Applies changes of VMs. A result is the VM's row, and its slot and generation before."""
    for index in range(len(changes)):
        change = changes[index]
        row = find(state, change, RUNNING)
        results[index, 1], results[index, 2] = state.rows[row].slot, state.rows[row].generation
        if row != NO_ROW:
            drop(state, row)
        if change.cause < at.FIRST_GONE:
            row = find(state, change, PROPOSED)
            if row == NO_ROW:
                row = add(state, changes, seats, index, wide(RUNNING), wide(PLACED | LISTED))
            else:
                _confirm(state, row, changes, seats, index)
        results[index, 0] = row


@kernel
def withdraw(state: State, assumed: Ints) -> None:
    """Undoes an agent's assumptions, each a row and a ticket, that the ledger has not confirmed."""
    for index in range(len(assumed)):
        row, ticket = assumed[index, 0], assumed[index, 1]
        entry = state.rows[row]
        if entry.kind == PROPOSED and entry.generation == ticket:
            drop(state, row)
        elif entry.ticket == ticket:
            entry.ticket = 0
            set_effects(state, row, entry.effects | PLACED)
