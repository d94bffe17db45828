"""Changes to a machine's usage, and the journal that tells caches about them.

A cluster's journal is a list of its machines, the most recently changed first. A cache catches up
by walking it until it meets a revision that it has seen. So a machine that changed many times
costs one step, and the journal never overflows.
"""

from allocator.model.columns import (
    CLUSTER,
    NEWER,
    NEWEST,
    NOWHERE,
    OLDER,
    REVISION,
    VM_COUNT,
    Ints,
    summand,
)
from schemas.compiled import kernel


@kernel
def touch(facts: Ints, cluster_facts: Ints, slot: int, revision: int) -> None:
    cluster = facts[CLUSTER, slot]
    facts[REVISION, slot] = cluster_facts[REVISION, cluster] = revision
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


@kernel
def charge(
    free: Ints,
    facts: Ints,
    cluster_free: Ints,
    cluster_facts: Ints,
    slot: int,
    demand: Ints,
    copies: int,
    vms: int,
    revision: int,
) -> None:
    cluster = facts[CLUSTER, slot]
    for resource in range(len(demand)):
        before = free[resource, slot]
        free[resource, slot] = before - copies * demand[resource]
        cluster_free[resource, cluster] += summand(free[resource, slot]) - summand(before)
    facts[VM_COUNT, slot] += vms
    touch(facts, cluster_facts, slot, revision)
