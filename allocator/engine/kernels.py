"""The compiled inner loop.

A machine's key is its buckets, then its rank, then its place in its page. The least key wins.
An evaluation remembers, for one trait vector, the least key of each page and of each cluster.
When a machine changes, one key is computed again, or one page if its winner got worse.
"""

from typing import NamedTuple

from allocator.engine.rulebook import INVALID, Scores
from allocator.model import columns as col
from allocator.model.columns import (
    NOWHERE,
    PAGE,
    PAGE_BITS,
    Ask,
    Clusters,
    Floats,
    Ints,
    Machines,
    Mask,
)
from allocator.model.fleet import RANK_BITS
from allocator.rules.cluster_has_room import has_room
from allocator.rules.cluster_supports_type import supports_type
from allocator.rules.dispatch import cluster_buckets, machine_buckets
from allocator.rules.enough_resources import enough_resources
from schemas.compiled import formula, kernel

NO_KEY = (1 << 63) - 1
# What an evaluation holds for each cluster.
SEEN, WINNING_KEY, WINNING_PAGE = 0, 1, 2
# The rows of the clusters' order. The last lists those that a search kept, up to a NOWHERE.
SORTED_CLUSTER, SORTED_KEY, KEPT = 0, 1, 2


class Scoring(NamedTuple):
    machines: Machines
    ask: Ask
    plan: Ints
    scores: Scores


@formula
def key_of(scoring: Scoring, slot: int) -> int:
    machines, ask, plan, scores = scoring
    if not enough_resources(machines.free, slot, ask.demand) or scores[slot] == INVALID:
        return NO_KEY
    return _ranked(scores[slot] + machine_buckets(plan, machines, slot, ask), machines.facts, slot)


@formula
def _ranked(buckets: int, facts: Ints, slot: int) -> int:
    return int((buckets << RANK_BITS | facts[col.RANK, slot]) << PAGE_BITS | slot % PAGE)


@formula
def _are_alike(scoring: Scoring, slot: int, other: int) -> bool:
    free, capacity, facts = scoring.machines
    alike = scoring.scores[slot] == scoring.scores[other]
    for row in range(len(free)):
        alike = alike and free[row, slot] == free[row, other]
    if alike:
        for row in range(len(free)):
            alike &= capacity[row, slot] == capacity[row, other]
        for row in col.SCORED_FACTS:
            alike &= facts[row, slot] == facts[row, other]
    return bool(alike)


@formula
def _key_after(scoring: Scoring, slot: int, last: int, last_key: int) -> int:
    """Empty machines stand in long runs of one kind, of which only the first needs scoring."""
    if last_key != NO_KEY and _are_alike(scoring, slot, last):
        return _ranked(last_key >> RANK_BITS + PAGE_BITS, scoring.machines.facts, slot)
    return key_of(scoring, slot)


@formula
def _least_key(scoring: Scoring, page: int) -> int:
    least = key = NO_KEY
    for slot in range(page * PAGE, (page + 1) * PAGE):
        key = _key_after(scoring, slot, slot - 1, key)
        least = min(least, key)
    return least


@formula
def _catch_up(scoring: Scoring, clusters: Clusters, c: int, pages: Ints, winners: Ints) -> None:
    facts = scoring.machines.facts
    winner_got_worse = False
    slot, last, last_key = clusters.facts[col.NEWEST, c], NOWHERE, NO_KEY
    while slot != NOWHERE and facts[col.REVISION, slot] > winners[c, SEEN]:
        page, key = slot >> PAGE_BITS, _key_after(scoring, slot, last, last_key)
        before, last, last_key = pages[page], slot, key
        if key < before:
            pages[page] = key
        elif key > before and before % PAGE == slot % PAGE:
            key = pages[page] = _least_key(scoring, page)
            winner_got_worse |= page == winners[c, WINNING_PAGE]
        if key < winners[c, WINNING_KEY]:
            winners[c, WINNING_KEY], winners[c, WINNING_PAGE] = key, page
        slot = facts[col.OLDER, slot]
    winners[c, SEEN] = clusters.facts[col.REVISION, c]
    if winner_got_worse:
        winners[c, WINNING_KEY] = NO_KEY
        first = clusters.facts[col.FIRST_PAGE, c]
        while first != NOWHERE:
            page = first >> PAGE_BITS
            if pages[page] < winners[c, WINNING_KEY]:
                winners[c, WINNING_KEY], winners[c, WINNING_PAGE] = pages[page], page
            first = facts[col.NEXT_PAGE, first]


@formula
def _sort_clusters(plan: Ints, clusters: Clusters, order: Ints) -> None:
    """An insertion sort, since the order hardly changes between two calls."""
    for place in range(order.shape[1]):
        c = order[SORTED_CLUSTER, place]
        key = cluster_buckets(plan, clusters, c) << RANK_BITS | clusters.facts[col.RANK, c]
        while place and order[SORTED_KEY, place - 1] > key:
            order[SORTED_CLUSTER, place] = order[SORTED_CLUSTER, place - 1]
            order[SORTED_KEY, place] = order[SORTED_KEY, place - 1]
            place -= 1
        order[SORTED_CLUSTER, place], order[SORTED_KEY, place] = c, key


@formula
def wide_ban(facts: Ints, column: int, banned: Mask) -> bool:
    return bool(
        banned[facts[col.IN_CLUSTER, column]]
        | banned[facts[col.IN_DATACENTER, column]]
        | banned[facts[col.IN_ZONE, column]]
    )


@formula
def narrow_ban(facts: Ints, slot: int, banned: Mask) -> bool:
    return bool(banned[facts[col.IN_MACHINE, slot]] | banned[facts[col.IN_RACK, slot]])


@formula
def _best_not_banned(scoring: Scoring, first: int, pages: Ints, banned: Mask) -> tuple[int, int]:
    facts = scoring.machines.facts
    best_key, best_slot = NO_KEY, NOWHERE
    while first != NOWHERE:
        if pages[first >> PAGE_BITS] < best_key:
            for slot in range(first, first + PAGE):
                if not narrow_ban(facts, slot, banned):
                    key = key_of(scoring, slot)
                    if key < best_key:
                        best_key, best_slot = key, slot
        first = facts[col.NEXT_PAGE, first]
    return best_key, best_slot


# Kernels take bare arrays: Numba needs microseconds to recognise a named tuple.
@kernel
def best_in_zone(
    free: Ints,
    capacity: Ints,
    facts: Ints,
    cluster_free: Ints,
    cluster_capacity: Ints,
    cluster_largest: Ints,
    cluster_facts: Ints,
    plan: Ints,
    cluster_plan: Ints,
    clusters_kept: int,
    order: Ints,
    banned: Mask,
    parameters: Floats,
    demand: Ints,
    min_generation: int,
    brief: bool,
    pages: Ints,
    winners: Ints,
    scores: Scores,
    limited: bool,
) -> int:
    ask = Ask(demand, min_generation, brief, parameters)
    scoring = Scoring(Machines(free, capacity, facts), ask, plan, scores)
    clusters = Clusters(cluster_free, cluster_capacity, cluster_largest, cluster_facts)
    if 0 < clusters_kept < order.shape[1]:
        _sort_clusters(cluster_plan, clusters, order)
    best_key, best_slot, kept = NO_KEY, NOWHERE, 0
    for place in range(order.shape[1]):
        c = order[SORTED_CLUSTER, place]
        if limited and wide_ban(cluster_facts, c, banned):
            continue
        if cluster_facts[col.REVISION, c] > winners[c, SEEN]:
            if not (supports_type(clusters, c, ask) and has_room(clusters, c, ask)):
                continue
            _catch_up(scoring, clusters, c, pages, winners)
        key = winners[c, WINNING_KEY]
        slot = winners[c, WINNING_PAGE] * PAGE + key % PAGE
        if limited and key != NO_KEY and narrow_ban(facts, slot, banned):
            key, slot = _best_not_banned(scoring, cluster_facts[col.FIRST_PAGE, c], pages, banned)
        if key != NO_KEY:
            if key < best_key:
                best_key, best_slot = key, slot
            order[KEPT, kept] = c
            kept += 1
            if kept == clusters_kept:
                break
    if kept < order.shape[1]:
        order[KEPT, kept] = NOWHERE
    return best_slot


@kernel
def best_among(
    free: Ints,
    capacity: Ints,
    facts: Ints,
    plan: Ints,
    banned: Mask,
    parameters: Floats,
    demand: Ints,
    brief: bool,
    scores: Scores,
    slots: Ints,
) -> int:
    scoring = Scoring(
        Machines(free, capacity, facts), Ask(demand, 0, brief, parameters), plan, scores
    )
    best_key, best_slot = NO_KEY, NOWHERE
    for slot in slots:
        if not (narrow_ban(facts, slot, banned) or wide_ban(facts, slot, banned)):
            key = key_of(scoring, slot)
            if key < best_key:
                best_key, best_slot = key, slot
    return best_slot


@kernel
def is_valid(free: Ints, demand: Ints, scores: Scores, slot: int) -> bool:
    return bool(scores[slot] != INVALID and enough_resources(free, slot, demand))
