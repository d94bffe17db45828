"""The arrays on which failures are played out. Spot VMs and holds do not exist in them."""

from typing import NamedTuple

import numpy as np

from allocator.hardware.parts import SEAT_WORDS
from allocator.model.columns import Floats, Ints, Mask
from allocator.table.layout import Records

# What becomes of a VM whose machine fails.
STAYS, IS_LOST, RESTARTS = range(3)
APART, DOMAINS, TOGETHER, SPREAD = range(4)
RULES = ("apart", "domains", "together", "spread")
NO_CLASS = -1

KIND = np.dtype(
    [
        ("fate", "i8"),
        ("suits", "i8"),  # its row of `View.suitable`
        ("fit_class", "i8"),  # kinds of one class fit the same machines, but for their groups
        ("order", "i8"),  # breaks ties alike in every process
        ("first_rule", "i8"),
        ("end_rule", "i8"),
        ("is_exposed", "i8"),  # such VMs lack headroom already
    ],
    align=True,
)
"""VMs that need the same of a machine, and meet the same fate."""

RULE = np.dtype(
    [("rule", "i8"), ("scope", "i8"), ("skew", "i8"), ("group", "i8"), ("fault_domain", "i8")],
    align=True,
)
"""A hard group. The last two number its tallies."""

# A step of the undo log.
LEFT, PLACED, PHANTOM = range(3)
STEP = np.dtype(
    [
        ("what", "i8"),
        ("row", "i8"),
        ("kind", "i8"),
        ("slot", "i8"),
        ("home", "i8"),
        ("bulk", "f8"),
        ("seat", "i8", SEAT_WORDS),
    ],
    align=True,
)

# The places in `View.terms`.
EVICTABLE_BELOW, GPU, STEPS, ITEMS, UNKNOWN_ROW, STUCK_ROW, SPARES_EXPOSED = range(7)
TERMS = 7

# The tasks of the kernel in `proving.py`.
REFRESH, TAKE_IN, CATCH_UP, PROVE, FIND_WORST_DOMAIN = range(5)
FIND_SEQUENCE, FIND_WORST_SEQUENCE, PLAY = range(5, 8)
# A kernel's result, unless it is a count of stranded VMs.
NEEDS_KIND, NEEDS_SPACE = -1, -2


class View(NamedTuple):
    terms: Ints
    seen: Ints  # for each machine, the revision of which `room` is
    room: Ints
    part_room: Ints
    free: Ints  # what the steps leave of `room`
    parts: Ints
    scale: Floats  # for each resource, the inverse of the largest capacity
    takes_vms: Mask
    failed: Ints  # 0, or the place of its failure in a sequence
    by_domain: Ints  # the slots, so ordered that each domain is a run
    runs: Ints  # for each domain, its first place in that order and its end
    tenant_matters: Mask
    kind_numbers: Ints  # a hash map from a shape and a tenant
    kinds: Records
    rules: Records
    suitable: Records  # a bit for each machine
    tallies: Ints  # a hash map from a group and a domain
    steps: Records
    takes: Ints  # for each step, as `Hardware.shares` has them
    items: Records  # the VMs of the latest failure, as steps


# The places in `Lanes.terms`.
SCOPE, CHECKED, CURSOR, MOST_STRANDED, WORST_DOMAIN = range(5)


class Lanes(NamedTuple):
    """The machines in disjoint sets, each of which has room for the VMs of any one that fails."""

    terms: Ints
    slots: Ints  # lane by lane, the roomiest first
    bounds: Ints
    lane_of: Ints
    first_fit: Ints  # by class and lane: no machine before this place has room
    needed: Ints  # the most that any failure's VMs take of each machine
    needed_parts: Ints
    is_receiver: Mask
    proved: Ints  # for each machine, the revision at which its own VMs were planned


class Guard(NamedTuple):
    """What the kernel for plain creates needs. Lanes without bounds stand for no headroom."""

    firm: View
    of_machines: Lanes
    of_racks: Lanes
    is_barred: Mask


NONE, NO_TABLE = np.zeros(0, np.int64), np.zeros((0, 0), np.int64)
NO_LANES = Lanes(NONE, NONE, NONE, NONE, NO_TABLE, NO_TABLE, NONE, np.zeros(0, bool), NONE)
