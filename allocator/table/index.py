"""Finding rows: by a VM's name, and by machine. Row 0 is no row, so zeros are empty lists."""

from allocator.model.columns import FIRST_ROW, NOWHERE
from allocator.table.layout import LEAVING, NO_ROW, Records, State
from schemas.compiled import formula, kernel, wide


@formula
def _bucket(state: State, named: Records) -> int:
    return int(named.name + named.tenant & len(state.buckets) - 1)


@formula
def find(state: State, named: Records, kind: int) -> int:
    """A row with the same tenant and name: of that kind, or with kind 0 of any."""
    row = wide(state.buckets[_bucket(state, named)])
    while row != NO_ROW:
        other = state.rows[row]
        is_same = other.name == named.name and other.name_check == named.name_check
        if is_same and other.tenant == named.tenant and (other.kind == kind or not kind):
            break
        row = wide(other.chained)
    return int(row)


@formula
def _enter(state: State, row: int) -> None:
    entry = state.rows[row]
    if entry.kind and entry.kind <= LEAVING:
        bucket = _bucket(state, entry)
        entry.chained, state.buckets[bucket] = state.buckets[bucket], row


@formula
def link(state: State, row: int) -> None:
    entry = state.rows[row]
    _enter(state, row)
    if entry.slot != NOWHERE:
        entry.before, entry.after = NO_ROW, state.facts[FIRST_ROW, entry.slot]
        state.rows[entry.after].before = state.facts[FIRST_ROW, entry.slot] = row


@formula
def unlink(state: State, row: int) -> None:
    rows, entry = state.rows, state.rows[row]
    if entry.kind <= LEAVING:
        bucket = _bucket(state, entry)
        earlier = state.buckets[bucket]
        if earlier == row:
            state.buckets[bucket] = entry.chained
        else:
            while rows[earlier].chained != row:
                earlier = rows[earlier].chained
            rows[earlier].chained = entry.chained
    if entry.slot != NOWHERE:
        rows[entry.after].before = entry.before
        if entry.before == NO_ROW:
            state.facts[FIRST_ROW, entry.slot] = entry.after
        else:
            rows[entry.before].after = entry.after


@kernel
def find_named(state: State, named: Records, kind: int) -> int:
    return find(state, named[0], kind)


@kernel
def rows_on(state: State, slot: int, kind: int, found: Records) -> int:
    """Counts the machine's rows of that kind, and lists as many as there is room for."""
    count, row = 0, state.facts[FIRST_ROW, slot]
    while row != NO_ROW:
        if state.rows[row].kind == kind or not kind:
            if count < len(found):
                found[count] = row
            count += 1
        row = state.rows[row].after
    return count


@kernel
def index_again(state: State, end: int) -> None:
    for row in range(1, end):
        _enter(state, row)
