"""The compiled heart: give each task of a batch the server with the least E = I + W + R.

A small cluster is searched whole. In a large one the candidates are the servers that hold the
task's inputs, their racks, and a random few others, half of them from the lightly loaded. All
other servers share the same I/O cost, so a few of them stand for the rest; and since each
scheduler draws its own few, they do not all rush to the one that a stale view shows best.
"""

from typing import NamedTuple

import numpy as np

from allocator.jobs.arrays import Amounts, Flags, Floats, Indexes
from allocator.jobs.bookings import OPPORTUNISTIC, book, fill, lay_over, take_off
from allocator.jobs.locality import Data, Rates, Tally, clear_tally, read_seconds, tally_inputs
from allocator.jobs.view import CPU, MEMORY, Loads, Racks
from schemas.compiled import kernel

SMALL_CLUSTER = 96
RANDOM_CANDIDATES = 24
# A rack is searched, up to this many servers of it, if it holds this part of the inputs.
RACK_CANDIDATES = 64
RACK_PART = 0.1
# Tasks are matched together while their critical paths are within this part of the longest.
WINDOW_TASKS = 64
WINDOW_PART = 0.9
# Between equal estimates, the idler server wins: fewer conflicts, and less work displaced.
TIE_SECONDS = 0.001
AVOIDED_SECONDS = 1e12

# A task's result is its best `KEPT` candidates, each a row with these columns.
KEPT = 3
SERVER, INITIALIZATION, WAIT, RUN, COST, SCORE = range(6)


class Batch(NamedTuple):
    """Tasks in order of urgency. `seconds` leaves out reading; `avoid` rows are padded with -1."""

    task: Indexes
    cpu: Amounts
    memory: Amounts
    seconds: Floats
    path: Floats
    avoid: Indexes


class Terms(NamedTuple):
    now: float
    startup_seconds: float
    failure_cost: float
    use_locality: bool
    rates: Rates


class Search(NamedTuple):
    """All that is fixed during a batch. `warm` servers have the job's program already."""

    loads: Loads
    racks: Racks
    light: Indexes
    warm: Flags
    data: Data
    tally: Tally
    terms: Terms
    random_state: Amounts


@kernel(allocates=True)
def match(search: Search, batch: Batch, booked: Floats) -> tuple[Floats, Floats]:
    """Return each task's best candidates and its booking. Server -1 means that none fits.

    Within a window, every task proposes to its best server, and those that would lose most by
    their second choice go first. A task whose server was taken meanwhile looks again.
    """
    loads, size = search.loads, len(batch.task)
    best, bookings = np.empty((size, KEPT, 6)), np.empty((size, 6))
    order, regret = np.empty(size, np.int64), np.empty(size)
    idle_seen = np.empty(size, np.int64)
    undo = lay_over(loads, booked, size)
    start = 0
    while start < size:
        end = start
        while end < min(size, start + WINDOW_TASKS):
            if batch.path[end] < WINDOW_PART * batch.path[start]:
                break
            _rank_servers(search, batch, end, best[end])
            found = best[end, 0, SERVER] >= 0
            regret[end] = best[end, 1, COST] - best[end, 0, COST] if found else 0.0
            idle_seen[end] = loads.idle[int(best[end, 0, SERVER]), CPU]
            position = end
            while position > start and regret[order[position - 1]] < regret[end]:
                order[position] = order[position - 1]
                position -= 1
            order[position] = end
            end += 1
        for item in order[start:end]:
            chosen = best[item, 0]
            if loads.idle[int(chosen[SERVER]), CPU] != idle_seen[item]:
                _rank_servers(search, batch, item, best[item])
            server, seconds = int(chosen[SERVER]), chosen[INITIALIZATION] + chosen[RUN]
            row = bookings[item]
            fill(row, server, batch.cpu[item], batch.memory[item], seconds, search.terms.now)
            if server >= 0:
                book(loads, undo, row)
        start = end
    take_off(loads, undo)
    return best, bookings


@kernel(allocates=True)
def scatter(search: Search, batch: Batch, booked: Floats) -> tuple[Floats, Floats]:
    """Like `match`, for opportunistic tasks: a random server with idle room or a short queue."""
    loads, size = search.loads, len(batch.task)
    best, bookings = np.empty((size, KEPT, 6)), np.empty((size, 6))
    undo = lay_over(loads, booked, size)
    for item in range(size):
        _clear(best[item])
        total, holders = tally_inputs(search.data, batch.task[item], loads.rack, search.tally)
        server = _random_idle_server(search, batch, item, holders * search.terms.use_locality)
        row = bookings[item]
        fill(row, server, batch.cpu[item], batch.memory[item], OPPORTUNISTIC, search.terms.now)
        if server >= 0:
            _consider(search, batch, item, total, server, best[item])
            book(loads, undo, row)
        clear_tally(search.tally, holders, loads.rack)
    take_off(loads, undo)
    return best, bookings


@kernel
def _rank_servers(search: Search, batch: Batch, item: int, best: Floats) -> None:
    loads, tally, servers = search.loads, search.tally, len(search.loads.rack)
    _clear(best)
    total, holders = tally_inputs(search.data, batch.task[item], loads.rack, tally)
    if not search.terms.use_locality:
        clear_tally(tally, holders, loads.rack)
        holders = 0
    if servers > SMALL_CLUSTER:
        for server in tally.holders[:holders]:
            _consider(search, batch, item, total, int(server), best)
        for index in range(holders):
            _consider_rack(search, batch, item, total, index, best)
        floor = batch.seconds[item] + total / search.terms.rates.remote
        for draw in range(RANDOM_CANDIDATES):
            if best[KEPT - 1, COST] <= floor and draw >= RANDOM_CANDIDATES // 4:
                break
            server = _random(search.random_state, servers)
            if draw % 2:
                server = int(search.light[server % len(search.light)])
            _consider(search, batch, item, total, server, best)
    if best[0, SCORE] >= AVOIDED_SECONDS:
        offset = _random(search.random_state, servers)
        for step in range(servers):
            _consider(search, batch, item, total, (offset + step) % servers, best)
    clear_tally(tally, holders, loads.rack)


@kernel
def _consider_rack(
    search: Search, batch: Batch, item: int, total: float, holder: int, best: Floats
) -> None:
    racks, tally = search.racks, search.tally
    rack = search.loads.rack[tally.holders[holder]]
    if tally.in_rack[rack] < RACK_PART * total:
        return
    for earlier in tally.holders[:holder]:
        if search.loads.rack[earlier] == rack:
            return
    floor = batch.seconds[item] + read_seconds(search.terms.rates, total, tally.in_rack[rack], 0.0)
    first, size = racks.first[rack], racks.first[rack + 1] - racks.first[rack]
    offset = _random(search.random_state, size)
    for step in range(min(size, RACK_CANDIDATES)):
        if best[KEPT - 1, COST] <= floor:
            return
        server = int(racks.members[first + (offset + step) % size])
        _consider(search, batch, item, total, server, best)


@kernel
def _consider(
    search: Search, batch: Batch, item: int, total: float, server: int, best: Floats
) -> None:
    """Estimate one server, and keep it if it is among the best."""
    loads, terms, tally = search.loads, search.terms, search.tally
    room, cpu, memory = loads.step_room[server], batch.cpu[item], batch.memory[item]
    step = 0
    while room[step, CPU] < cpu or room[step, MEMORY] < memory:
        step += 1
        if step == len(room):
            return
    wait = max(loads.step_time[server, step] - terms.now, 0.0)
    warm = server < len(search.warm) and search.warm[server]
    initialization = 0.0 if warm else terms.startup_seconds
    in_rack = tally.in_rack[loads.rack[server]]
    run = batch.seconds[item] + read_seconds(terms.rates, total, in_rack, tally.on_server[server])
    risk = 1 + (terms.failure_cost - 1) * loads.failure_rate[server]
    cost = (initialization + wait + run) * risk
    if cost >= best[KEPT - 1, SCORE]:
        return
    score = cost + TIE_SECONDS * (1 - loads.idle[server, CPU] / room[len(room) - 1, CPU])
    if _avoids(batch, item, server):
        score += AVOIDED_SECONDS
    for place in range(KEPT):
        if best[place, SERVER] == server:
            return
    place = KEPT
    while place > 0 and score < best[place - 1, SCORE]:
        place -= 1
        if place + 1 < KEPT:
            for column in range(best.shape[1]):
                best[place + 1, column] = best[place, column]
    if place < KEPT:
        row = best[place]
        row[SERVER], row[INITIALIZATION], row[WAIT] = server, initialization, wait
        row[RUN], row[COST], row[SCORE] = run, cost, score


@kernel
def _random_idle_server(search: Search, batch: Batch, item: int, holders: int) -> int:
    """Draw among the inputs' holders, then in one holder's rack, then anywhere."""
    loads, racks, cpu, memory = search.loads, search.racks, batch.cpu[item], batch.memory[item]
    near = search.tally.holders[:holders]
    rack = racks.members[:0]
    if holders:
        number = loads.rack[near[_random(search.random_state, holders)]]
        rack = racks.members[racks.first[number] : racks.first[number + 1]]
    fallback = -1
    for pool in (near, rack, racks.members[:]):
        offset = _random(search.random_state, max(len(pool), 1))
        for draw in range(min(len(pool), SMALL_CLUSTER)):
            if len(pool) > SMALL_CLUSTER:
                offset = _random(search.random_state, len(pool))
            server = int(pool[(offset + draw) % len(pool)])
            capacity = loads.step_room[server, -1]
            if capacity[CPU] < cpu or capacity[MEMORY] < memory or _avoids(batch, item, server):
                continue
            if loads.idle[server, CPU] >= cpu and loads.idle[server, MEMORY] >= memory:
                return server
            # A task that queues here takes up freed room sooner than a report could ask for one.
            if fallback < 0 and loads.idle[server, CPU] >= 0:
                fallback = server
    return fallback


@kernel
def _avoids(batch: Batch, item: int, server: int) -> bool:
    found = False
    for avoided in batch.avoid[item]:
        found |= avoided == server
    return found


@kernel
def _clear(best: Floats) -> None:
    for place in range(KEPT):
        best[place, SERVER], best[place, COST], best[place, SCORE] = -1, np.inf, np.inf


@kernel
def _random(state: Amounts, below: int) -> int:
    """Knuth's 64-bit linear congruential generator, of which only the high bits are good."""
    state[0] = state[0] * 6364136223846793005 + 1442695040888963407
    return int((state[0] >> 33 & 0x7FFFFFFF) % below)
