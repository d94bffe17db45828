"""How machines and clusters are laid out in NumPy tables: a row for each fact, a column for each.

A machine's column number is its slot. Slots come in pages, and a page belongs to one cluster.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from schemas.compiled import formula

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
# One value in a kernel, an array in NumPy.
Each = Any

PAGE_BITS = 4
PAGE = 1 << PAGE_BITS
NOWHERE = -1
# In place of some slots: all of them.
EVERY = slice(None)

# The first two rows of every table of amounts. Other resources follow in order of name.
CPU, MEMORY = 0, 1

# Rows of the facts of machines and of clusters.
REVISION = 0  # the fleet's revision at the last change of any kind
RANK = 1  # breaks ties; never depends on slots, which differ after a restart
GENERATION = 2  # of the hardware; for a cluster, its newest
IN_CLUSTER, IN_DATACENTER, IN_ZONE = 3, 4, 5  # ids of the domains around it

# Further rows for machines.
IN_MACHINE, IN_RACK = 6, 7
VM_COUNT = 8
OLDER, NEWER = 9, 10  # its neighbours in its cluster's journal
CLUSTER = 11  # its cluster's column
NEXT_PAGE = 12  # on a page's first slot: the first slot of the cluster's next page
SERIAL = 13  # its place in the order of arrival
PRESENT, ENABLED = 14, 15
DESCRIBED = 16  # the revision at the last change to anything but its usage
ANCHORS = 17  # whether a `together` group lives on it or in its rack
AMONG_BRIEF = 18  # above 0 if a VM that was forecast to be brief opened it
SETTLED = 19  # a level that rises with the number of its VMs that are expected to last
CHANCES, GENERATIONS = 20, 21  # the sums over its VMs from which that level comes
HINTED, LAST_END = 22, 23  # how many of its VMs have a lifetime hint, and their latest end
FIRST_ROW = 24  # of its rows in the allocation table
LISTED_VMS = 25  # unlike VM_COUNT, it leaves out trials and proposals
DIGEST = 26  # of its amounts and its SCORED_FACTS
FIRST_PART, NODES, DEVICES = 27, 28, 29  # its run among the parts of machines
CPU_PERCENT = 30  # its overcommit of cores, and at least 100
MACHINE_FACTS = 31
# All that cached preferences read.
SCORED_FACTS = (VM_COUNT, ANCHORS, AMONG_BRIEF, SETTLED, NODES, CPU_PERCENT)

# Further rows for clusters.
NEWEST = 6  # the head of its journal
FIRST_PAGE = 7
CLUSTER_FACTS = 8

# Rows of the zone's parameters, which have a column for each resource and one more.
SCARCITY = 0  # from 0 to 1, for the resource that will run out first
URGENCY = 1  # what it costs to waste it; falls much faster than scarcity
MIX = 2  # the proportions in which the running VMs use the resources
FIRST_GUARDED = 3  # each further row is a size that is short of room, and then its weight

SCOPE_ROWS = {
    "machine": IN_MACHINE,
    "rack": IN_RACK,
    "cluster": IN_CLUSTER,
    "datacenter": IN_DATACENTER,
    "zone": IN_ZONE,
}


class Machines(NamedTuple):
    free: Ints  # below zero where more is held for a waiting request than is free
    capacity: Ints
    facts: Ints


class Clusters(NamedTuple):
    free: Ints  # sums of `summand` over its machines
    capacity: Ints
    largest: Ints  # the greatest capacity of any of its machines
    facts: Ints


class Ask(NamedTuple):
    """All that a compiled rule knows of a VM and of the zone."""

    demand: Ints
    min_generation: int
    brief: bool  # by the forecast
    parameters: Floats
    numa_nodes: int
    dedicated: bool


@formula
def summand(amount: Each) -> Each:
    """A machine's part in a cluster's sum, bounded so that the sum cannot overflow."""
    return np.minimum(np.maximum(amount, 0), 1 << 44)
