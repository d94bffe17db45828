"""What a row is, and the arrays that the table's kernels work on."""

import struct
from typing import Any, NamedTuple, get_args

import numpy as np

from allocator.hardware.parts import Hardware
from allocator.model.columns import Floats, Ints
from schemas.ledger import Cause

# An array of ROW or of SHAPE. Kernels read the fields of one element as attributes.
Records = Any

NO_ROW = 0

# What a row stands for. Those up to LEAVING bear a VM's name, and can be found by it.
ANY_KIND = 0
RUNNING = 1
PROPOSED = 2  # an agent's choice that the ledger has yet to deal with
WAITING = 3  # a VM of a request that waits; it has no machine
LEAVING = 4  # a copy left behind
HELD = (
    5  # for a waiter, whose sequence is its `generation`; VMs that end before `created` may use it
)
RESERVED = 6  # an earmark; with no machine, a VM that a reservation has yet to give
ON_TRIAL = 7

# A row's effects: the things in which it counts now.
ROOM = 1
RESIDENT = 2  # what rules see of a machine's VMs, and what packing learns
QUOTA = 4
KEEPS_APART = 8  # its `apart` and `domains` groups
KEEPS_EVEN = 16  # its `together` and `spread` groups
LISTED = 32  # the zone's own figures, which no trial or proposal changes
GROUPS = KEEPS_APART | KEEPS_EVEN
PLACED = ROOM | RESIDENT | QUOTA | GROUPS
EARMARKED = ROOM | GROUPS

# A row's flags.
UNSTARTED, HAS_MOVED, GANGED, CONFIRMED = 1, 2, 4, 8
SEATED = 128

CAUSES: tuple[Cause, ...] = get_args(Cause)
CAUSE_NUMBERS = {cause: number for number, cause in enumerate(CAUSES)}
CREATE, MOVING, DELETE = map(CAUSES.index, ("placed", "moving", "released"))
FIRST_GONE = DELETE
SHORT_HASH = (1 << 31) - 1
NO_HINT = -1.0
NEVER = -(1 << 63)

# Python fills the fields up to `flags`. The others are the table's own.
_GIVEN = [
    ("name", "q"),  # with `name_check`, a keyed 128-bit hash of the VM's id
    ("name_check", "q"),
    ("generation", "q"),
    ("created", "d"),
    ("lifetime", "d"),
    ("tenant", "i"),
    ("shape", "i"),
    ("slot", "i"),
    ("forecast", "i"),
    ("request", "i"),  # a short hash of the id of its create, to look for it by
    ("cause", "B"),
    ("flags", "B"),
]
_OWN = [
    ("kind", "B"),
    ("effects", "B"),
    ("before", "i"),  # its neighbours among its machine's rows
    ("after", "i"),
    ("chained", "i"),  # the next row in its bucket of the index, or the next free row
    ("ticket", "i"),  # of the delete that an agent expects to end it
]
ROW = np.dtype(_GIVEN + _OWN, align=True)
_FORMAT = "=" + "".join(code for _, code in _GIVEN)
PACKED = struct.Struct(f"{_FORMAT}{ROW.itemsize - struct.calcsize(_FORMAT)}x")
NAME = struct.Struct("=qq24xi")  # only what `find` reads

SHAPE = np.dtype(
    [
        ("priority", "i"),
        ("size_class", "i"),
        ("residents", "i"),
        ("numa_nodes", "i"),
        ("grouped", "?"),
        ("dedicated", "?"),
        ("reserved", "?"),  # its priority is then the highest, so that nothing evicts it
    ],
    align=True,
)

# The places in `State.totals`.
FREE_ROW, ROWS, VMS, MACHINES_IN_USE, CPU_ALLOCATED, CPU_IN_USE = range(6)
REGROUPINGS = 6  # how many rows of `regroupings` are filled
CENSUS_GENERATION, BURST_GENERATION, BURSTS = 7, 8, 9
TOTALS = 10


class State(NamedTuple):
    free: Ints
    capacity: Ints
    facts: Ints
    cluster_free: Ints
    cluster_facts: Ints
    revision: Ints
    hardware: Hardware
    rows: Records
    seats: Records  # for each row, in words
    buckets: Records  # the index: the first row for each hash of a name
    shapes: Records
    demands: Ints  # for each shape, by resource
    cohorts: Ints  # for each tenant, its first cohort of lifetimes
    usage: Ints  # for each tenant, by resource, and last its number of VMs
    totals: Ints
    regroupings: Ints  # shape, slot, effects and sign of each change to a member of a group
    ageing: Floats
    bursts: Ints  # a hash map from a tenant's cohort to its VMs of this generation
