"""The compiled preferences, by number. One kernel serves every policy, so none waits to compile."""

import numpy as np

from allocator.model.columns import Ask, Clusters, Each, Ints, Machines
from allocator.rules import ends_together
from allocator.rules.best_fit import best_fit
from allocator.rules.brief_apart import brief_apart
from allocator.rules.cluster_emptier import emptier
from allocator.rules.cluster_fuller import fuller
from allocator.rules.hardware_shape import hardware_shape
from allocator.rules.keeps_balance import keeps_balance
from allocator.rules.least_stranded import least_stranded
from allocator.rules.least_waste import least_waste
from allocator.rules.most_free import most_free
from allocator.rules.non_empty import non_empty
from allocator.rules.room_for_groups import room_for_groups
from allocator.rules.room_for_large import room_for_large
from allocator.rules.settled import settled
from allocator.rules.shape import shape
from schemas.compiled import formula

# A rule's number is its place here, and in the branches below.
MACHINE_PREFERENCES = (
    "non_empty",
    "room_for_groups",
    "best_fit",
    "most_free",
    "least_stranded",
    "shape",
    "hardware_shape",
    "keeps_balance",
    "room_for_large",
    "brief_apart",
    "settled",
    "least_waste",
)
COMPILED_PREFERENCES = (*MACHINE_PREFERENCES, ends_together.NAME)
READERS_OF_BRIEF = ("brief_apart", "settled")
CLUSTER_PREFERENCES = ("emptier", "fuller")

# A plan has a row for each compiled preference of a policy.
NUMBER, BUCKETS, STRIDE = 0, 1, 2


@formula
def machine_score(number: int, machines: Machines, m: Each, ask: Ask, seat_cost: Each) -> Each:
    if number == 0:
        return non_empty(machines, m, ask)
    if number == 1:
        return room_for_groups(machines, m, ask)
    if number == 2:
        return best_fit(machines, m, ask)
    if number == 3:
        return most_free(machines, m, ask)
    if number == 4:
        return least_stranded(machines, m, ask)
    if number == 5:
        return shape(machines, m, ask)
    if number == 6:
        return hardware_shape(machines, m, ask)
    if number == 7:
        return keeps_balance(machines, m, ask)
    if number == 8:
        return room_for_large(machines, m, ask)
    if number == 9:
        return brief_apart(machines, m, ask)
    if number == 10:
        return settled(machines, m, ask)
    return least_waste(seat_cost)


@formula
def cluster_score(number: int, clusters: Clusters, c: Each) -> Each:
    return emptier(clusters, c) if number == 0 else fuller(clusters, c)


@formula
def bucket_of(score: Each, buckets: int) -> Each:
    """0 is the best bucket."""
    return np.maximum(np.minimum(np.int64((1.0 - score) * buckets), buckets - 1), 0)


@formula
def machine_buckets(plan: Ints, machines: Machines, m: Each, ask: Ask, seat_cost: Each) -> Each:
    """The buckets as the digits of one number, so that the least is the best in strict order."""
    total: Each = 0
    for step in range(len(plan)):
        score = machine_score(plan[step, NUMBER], machines, m, ask, seat_cost)
        total = total + bucket_of(score, plan[step, BUCKETS]) * plan[step, STRIDE]
    return total


@formula
def buckets_up_to(
    most: int, plan: Ints, machines: Machines, slot: int, ask: Ask, seat_cost: float
) -> int:
    """As `machine_buckets`, but it stops at the first rule that takes them past `most`."""
    total = 0
    for step in range(len(plan)):
        if total <= most:
            score = machine_score(plan[step, NUMBER], machines, slot, ask, seat_cost)
            total += bucket_of(score, plan[step, BUCKETS]) * plan[step, STRIDE]
    return total


@formula
def cluster_buckets(plan: Ints, clusters: Clusters, c: Each) -> Each:
    total: Each = 0
    for step in range(len(plan)):
        score = cluster_score(plan[step, NUMBER], clusters, c)
        total = total + bucket_of(score, plan[step, BUCKETS]) * plan[step, STRIDE]
    return total
