"""The journal that tells caches which machines have changed.

A cluster's journal is a list of its machines, the most recently changed first. A cache catches up
by walking it until it meets a revision that it has seen. So a machine that changed many times
costs one step, and the journal never overflows.
"""

from allocator.hardware.parts import FAILED, FREE, NODE, PER_NODE, RESOURCE
from allocator.model import columns as col
from allocator.model.columns import CLUSTER, NEWER, NEWEST, NOWHERE, OLDER, REVISION, Ints
from schemas.compiled import formula, kernel

_ODD = 0x5851F42D4C957F2D


@formula
def _mixed(total: int, value: int) -> int:
    total = (total ^ value) * _ODD
    return total ^ (total >> 32 & 0xFFFFFFFF)


@formula
def digest(free: Ints, capacity: Ints, facts: Ints, parts: Ints, slot: int) -> int:
    """A 64-bit hash of all that cached preferences read. Machines that share it score alike."""
    total = 1
    for row in range(len(free)):
        total = _mixed(_mixed(total, free[row, slot]), capacity[row, slot])
    for row in col.SCORED_FACTS:
        total = _mixed(total, facts[row, slot])
    first = facts[col.FIRST_PART, slot]
    for row in range(first, first + PER_NODE * facts[col.NODES, slot] + facts[col.DEVICES, slot]):
        total = _mixed(total, parts[row, FREE])
        total = _mixed(
            total, parts[row, RESOURCE] << 8 ^ parts[row, NODE] << 16 ^ parts[row, FAILED]
        )
    return total


@kernel
def touch(
    free: Ints,
    capacity: Ints,
    facts: Ints,
    parts: Ints,
    cluster_facts: Ints,
    revision: Ints,
    slot: int,
) -> None:
    cluster = facts[CLUSTER, slot]
    revision[0] += 1
    facts[REVISION, slot] = cluster_facts[REVISION, cluster] = revision[0]
    facts[col.DIGEST, slot] = digest(free, capacity, facts, parts, slot)
    newest = cluster_facts[NEWEST, cluster]
    if newest == slot:
        return
    older, newer = facts[OLDER, slot], facts[NEWER, slot]
    if older != NOWHERE:
        facts[NEWER, older] = newer
    if newer != NOWHERE:
        facts[OLDER, newer] = older
    if newest != NOWHERE:
        facts[NEWER, newest] = slot
    facts[OLDER, slot], facts[NEWER, slot] = newest, NOWHERE
    cluster_facts[NEWEST, cluster] = slot
