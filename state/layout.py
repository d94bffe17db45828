"""The keys and values of a zone's RocksDB and snapshots. It needs nothing of the allocator.

Keys sort so that each thing comes after what it refers to. Machines and VMs are divided by cluster.
"""

import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice

from schemas.codec import codec
from schemas.outputs import Decision
from schemas.snapshots import StateEntry, StateItem

CHECKPOINT = b"a"
ACCESS = b"g"  # tenant, token or dispatcher; a slash; its name
MACHINES = b"m"  # cluster, NUL, machine
BOOKINGS = b"n"  # tenant/reservation
EARMARKS = b"o"  # number, tenant/reservation
QUOTAS = b"q"
REMNANTS = b"r"  # generation, machine
STATUSES = b"s"
TYPES = b"t"
TUNING = b"u"
VMS = b"v"  # cluster, NUL, tenant/VM
WAITERS = b"w"
# From here on, what only a reconciler keeps.
ANSWERS = b"x"  # tenant/request; the value is a stamp and then the Decision
EXPIRIES = b"y"  # a stamp, a sequence and an index; the value lists keys answered then
ANSWERED_UP_TO = b"z"  # the ledger offset that the answers reach, while it is past the checkpoint

Entry = tuple[bytes, bytes]
# Big-endian, so that stamps of times since 1970 sort as bytes.
STAMP = struct.Struct(">d")
_ENTRIES_AT_A_TIME = 1024


class NewerFormat(Exception):
    """A later release wrote this state."""


@lru_cache(maxsize=4096)
def in_cluster(kind: bytes, cluster: str) -> bytes:
    """What the keys of a cluster's machines or VMs start with."""
    escaped = cluster.replace("\x01", "\x01\x02").replace("\0", "\x01\x01")
    return kind + f"{escaped}\0".encode()


def value_of(item: StateItem) -> bytes:
    return codec(StateEntry).encode(StateEntry(item))


def decision_in(value: bytes) -> Decision:
    return codec(Decision).decode(value[STAMP.size :])


def items_in(
    entries: Iterable[Entry], with_answers: bool = False
) -> Iterator[StateItem | Decision]:
    remaining = iter(entries)
    while run := list(islice(remaining, _ENTRIES_AT_A_TIME)):
        states = codec(StateEntry).decode_all([value for key, value in run if key < ANSWERS])
        yield from (state.item for state in states)
        if with_answers:
            answers = [value[STAMP.size :] for key, value in run if ANSWERS <= key < EXPIRIES]
            yield from codec(Decision).decode_all(answers)
