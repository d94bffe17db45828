"""Where a task's inputs lie, and how long they take to read from a given server."""

from typing import NamedTuple

from allocator.jobs.arrays import Floats, Indexes
from schemas.compiled import kernel


class Data(NamedTuple):
    """A job's inputs (see `graph.Inputs`), with `location` giving the server of each place.

    Each task of stage s also reads `shuffle_bytes[s, i]` from `shuffle_server[s, i]`. A server
    of -1 is outside the cluster, or unknown.
    """

    first: Indexes
    size: Floats
    places: Indexes
    location: Indexes
    stage: Indexes
    shuffle_server: Indexes
    shuffle_bytes: Floats


class Tally(NamedTuple):
    """One task's input bytes on each server and in each rack, and the servers that hold any."""

    on_server: Floats
    in_rack: Floats
    holders: Indexes


class Rates(NamedTuple):
    local: float
    rack: float
    remote: float


@kernel
def tally_inputs(data: Data, task: int, rack: Indexes, tally: Tally) -> tuple[float, int]:
    """Fill a clear tally. Return the bytes in all, and the number of holders."""
    total, holders = 0.0, 0
    for row in range(data.first[task], data.first[task + 1]):
        total += data.size[row]
        for replica in range(data.places.shape[1]):
            server = _holder(data, row, replica)
            if server < 0:
                continue
            new_server = new_rack = True
            for earlier in range(replica):
                other = _holder(data, row, earlier)
                new_server &= other != server
                new_rack &= other < 0 or rack[other] != rack[server]
            if new_server:
                holders = _count(tally, holders, server, data.size[row])
            if new_rack:
                tally.in_rack[rack[server]] += data.size[row]
    stage = data.stage[task]
    for part in range(data.shuffle_bytes.shape[1]):
        server, size = data.shuffle_server[stage, part], data.shuffle_bytes[stage, part]
        if size == 0:
            break
        total += size
        if server >= 0:
            holders = _count(tally, holders, server, size)
            tally.in_rack[rack[server]] += size
    return total, holders


@kernel
def clear_tally(tally: Tally, holders: int, rack: Indexes) -> None:
    for server in tally.holders[:holders]:
        tally.on_server[server] = tally.in_rack[rack[server]] = 0.0


@kernel
def read_seconds(rates: Rates, total: float, in_rack: float, on_server: float) -> float:
    return (
        on_server / rates.local
        + (in_rack - on_server) / rates.rack
        + (total - in_rack) / rates.remote
    )


@kernel
def read_seconds_on(
    data: Data, task: int, server: int, rack: Indexes, tally: Tally, rates: Rates
) -> float:
    total, holders = tally_inputs(data, task, rack, tally)
    seconds = read_seconds(rates, total, tally.in_rack[rack[server]], tally.on_server[server])
    clear_tally(tally, holders, rack)
    return seconds


@kernel
def _holder(data: Data, row: int, replica: int) -> int:
    place = data.places[row, replica]
    return -1 if place < 0 or data.size[row] == 0 else int(data.location[place])


@kernel
def _count(tally: Tally, holders: int, server: int, size: float) -> int:
    if tally.on_server[server] == 0:
        tally.holders[holders] = server
        holders += 1
    tally.on_server[server] += size
    return holders
