"""The compiled search: the best machine by an evaluation, and by what differs with each request."""

from typing import Any, NamedTuple

import numpy as np

from allocator.engine.evaluation import (
    BUCKET_SHIFT,
    NO_KEY,
    SEEN,
    WINNING_KEY,
    WINNING_PAGE,
    Evaluation,
    bound_of,
    catch_up,
    key_of,
    score_page,
    seat_cost,
)
from allocator.engine.rulebook import INVALID
from allocator.hardware.parts import NO_SEAT, Hardware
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
from allocator.rules.dispatch import bucket_of, cluster_buckets
from allocator.rules.ends_together import ends_together
from schemas.compiled import formula, kernel, wide

# How to search. These are bits.
IN_THE_ZONE = 1  # else only among the listed machines
BY_CLUSTER = 2  # the cluster stage applies
LIMITED = 4  # some domains are banned
HINTED = 8

# The places in `Caches.options`.
CLUSTERS_KEPT, HINT_BUCKETS, HINT_STRIDE, WITHOUT_IMAGE, SORTED_AT, SEARCHES = range(6)
LAST_RESORT = 6
# What is known of each evaluation.
SCORE_ROW, MIN_GENERATION, BRIEF, NUMA_NODES, DEDICATED = range(5)
# The rows of `per_cluster`: two for the clusters in order. The others have for each, by its number,
# the last search in which it had a listed machine with room, had one that is no last resort,
# and was kept.
SORTED_CLUSTER, SORTED_KEY, LISTED_IN, COUNTED_IN, KEPT_IN = range(5)
_KEY, _OWNER = 0, 1


class Caches(NamedTuple):
    machines: Machines
    clusters: Clusters
    hardware: Hardware
    plan: Ints
    cluster_plan: Ints
    options: Ints
    parameters: Floats
    per_cluster: Ints
    banned: Mask  # by domain
    has_image: Mask
    shortlists: Ints
    # A row for each evaluation.
    asks: Ints
    demands: Ints
    pages: Ints
    winners: Ints
    scores: Any  # a row for each trait vector of the array rules


@formula
def _sort_clusters(caches: Caches) -> None:
    """An insertion sort, since the order hardly changes between two calls."""
    order, facts, sorted_at = caches.per_cluster, caches.clusters.facts, caches.options[SORTED_AT]
    for place in range(order.shape[1]):
        c, key = order[SORTED_CLUSTER, place], order[SORTED_KEY, place]
        if facts[col.REVISION, c] > sorted_at:
            caches.options[SORTED_AT] = max(caches.options[SORTED_AT], facts[col.REVISION, c])
            key = cluster_buckets(caches.cluster_plan, caches.clusters, c) << RANK_BITS
            key |= facts[col.RANK, c]
        while place and order[SORTED_KEY, place - 1] > key:
            order[SORTED_CLUSTER, place] = order[SORTED_CLUSTER, place - 1]
            order[SORTED_KEY, place] = order[SORTED_KEY, place - 1]
            place -= 1
        order[SORTED_CLUSTER, place], order[SORTED_KEY, place] = c, key


@formula
def _wide_ban(facts: Ints, column: int, banned: Mask) -> bool:
    return bool(
        banned[facts[col.IN_CLUSTER, column]]
        | banned[facts[col.IN_DATACENTER, column]]
        | banned[facts[col.IN_ZONE, column]]
    )


@formula
def _narrow_ban(facts: Ints, slot: int, banned: Mask) -> bool:
    return bool(banned[facts[col.IN_MACHINE, slot]] | banned[facts[col.IN_RACK, slot]])


@formula
def _offer(best: Ints, key: int, owner: int) -> None:
    """A shortlist has its keys in rising order, so that its last is always the one to beat."""
    place = best.shape[1] - 1
    if key < best[_KEY, place]:
        while place and best[_KEY, place - 1] > key:
            best[_KEY, place], best[_OWNER, place] = best[_KEY, place - 1], best[_OWNER, place - 1]
            place -= 1
        best[_KEY, place], best[_OWNER, place] = key, owner


@formula
def _is_all_banned(facts: Ints, first: int, banned: Mask) -> bool:
    """A large group rules out whole clusters, one machine at a time. Unsigned indexes are quick."""
    domains, count = facts[col.IN_MACHINE, first:], 0
    for place in range(PAGE if banned[domains[0]] else 0):
        count += banned[np.uint64(domains[place])]
    return count == PAGE


@formula
def _least_allowed(of: Evaluation, first: int, banned: Mask, bound: int) -> tuple[int, int]:
    """The least key of a page, if it is below the bound and no ban rules it out, and its slot."""
    key = NO_KEY if _is_all_banned(of.machines.facts, first, banned) else bound_of(of.pages, first)
    if key < bound and of.pages[first >> PAGE_BITS] < 0:
        key = score_page(of, wide(first))
    slot = first + key % PAGE
    if key < bound and _narrow_ban(of.machines.facts, slot, banned):
        key = NO_KEY
        for other in range(first, first + PAGE):
            if not _narrow_ban(of.machines.facts, other, banned):
                its_key = key_of(of, other, of.scores[other], key)
                if its_key < key:
                    key, slot = its_key, other
    return key, slot


@formula
def _keep_clusters(caches: Caches, of: Evaluation, how: int, search: int) -> tuple[int, int]:
    """Marks clusters with a valid machine, until enough of them have one that is no last resort.

    Returns the evaluation's best key and slot among them.
    """
    clusters, facts, per_cluster = caches.clusters, caches.machines.facts, caches.per_cluster
    most = caches.options[CLUSTERS_KEPT] if how & BY_CLUSTER else 0
    if 0 < most < per_cluster.shape[1]:
        _sort_clusters(caches)
    best_key, best_slot, kept = NO_KEY, NOWHERE, 0
    last_resort = caches.options[LAST_RESORT] << BUCKET_SHIFT
    for c in per_cluster[SORTED_CLUSTER]:
        if how & LIMITED and _wide_ban(clusters.facts, c, caches.banned):
            continue
        key, slot = NO_KEY, NOWHERE
        if how & IN_THE_ZONE:
            if clusters.facts[col.REVISION, c] > of.winners[c, SEEN]:
                if not (supports_type(clusters, c, of.ask) and has_room(clusters, c, of.ask)):
                    continue
                catch_up(of, clusters.facts, c)
            key = of.winners[c, WINNING_KEY]
            slot = of.winners[c, WINNING_PAGE] * PAGE + key % PAGE
        if how & LIMITED and key != NO_KEY and _narrow_ban(facts, slot, caches.banned):
            key, first = NO_KEY, clusters.facts[col.FIRST_PAGE, c]
            while first != NOWHERE:
                # Once the cluster is known to count, only a new best is of interest.
                bound = key if key >= last_resort else min(key, best_key)
                its_key, its_slot = _least_allowed(of, first, caches.banned, bound)
                if its_key < bound:
                    key, slot = its_key, its_slot
                first = facts[col.NEXT_PAGE, first]
        if key != NO_KEY or per_cluster[LISTED_IN, c] == search:
            if key < best_key:
                best_key, best_slot = key, slot
            per_cluster[KEPT_IN, c] = search
            kept += key < last_resort or per_cluster[COUNTED_IN, c] == search
            if kept == most > 0:
                break
    return best_key, best_slot


@formula
def _offer_others(
    caches: Caches, of: Evaluation, listed: Ints, imaged: Ints, penalty: int, best: Ints
) -> None:
    """Those whose keys the evaluation lacks: the listed machines, and those with the image."""
    facts, kept_in = caches.machines.facts, caches.per_cluster[KEPT_IN]
    for n in range(len(listed) + len(imaged)):
        slot = listed[n, 0] if n < len(listed) else imaged[n - len(listed)]
        if kept_in[facts[col.CLUSTER, slot]] != caches.options[SEARCHES]:
            continue
        if n < len(listed):
            score = listed[n, 1]
        elif bound_of(of.pages, slot) < best[_KEY, -1]:
            score = of.scores[slot]
        else:
            continue
        if score != INVALID and not _narrow_ban(facts, slot, caches.banned):
            score += penalty * (not caches.has_image[slot])
            _offer(best, key_of(of, slot, score, best[_KEY, -1]), slot)


@formula
def _offer_pages(caches: Caches, of: Evaluation, penalty: int) -> None:
    """Fills the second shortlist from the best pages, with the machines that lack the image."""
    facts, best_pages, best = caches.machines.facts, caches.shortlists[0], caches.shortlists[1]
    for c in range(caches.per_cluster.shape[1]):
        is_kept = caches.per_cluster[KEPT_IN, c] == caches.options[SEARCHES]
        if is_kept and of.winners[c, WINNING_KEY] < best_pages[_KEY, -1]:
            first = caches.clusters.facts[col.FIRST_PAGE, c]
            while first != NOWHERE:
                key, _ = _least_allowed(of, first, caches.banned, best_pages[_KEY, -1])
                _offer(best_pages, key, first)
                first = facts[col.NEXT_PAGE, first]
    for place in range(best_pages.shape[1]):
        if best_pages[_KEY, place] >= best[_KEY, -1]:
            break
        for slot in range(best_pages[_OWNER, place], best_pages[_OWNER, place] + PAGE):
            is_out = caches.has_image[slot] or _narrow_ban(facts, slot, caches.banned)
            if not is_out and of.scores[slot] != INVALID:
                _offer(best, key_of(of, slot, of.scores[slot] + penalty, best[_KEY, -1]), slot)


@formula
def _by_hint(caches: Caches, winner: int, now: int, end: int) -> int:
    best, best_key = caches.shortlists[1], NO_KEY
    buckets, stride = caches.options[HINT_BUCKETS], caches.options[HINT_STRIDE]
    for place in range(best.shape[1]):
        slot = best[_OWNER, place]
        if slot != NOWHERE:
            bucket = bucket_of(ends_together(caches.machines.facts, slot, now, end), buckets)
            key = best[_KEY, place] + (bucket * stride << BUCKET_SHIFT)
            if key < best_key:
                best_key, winner = key, slot
    return winner


@formula
def _ask_of(caches: Caches, number: int) -> Ask:
    asks = caches.asks[number]
    of_parts = asks[NUMA_NODES], asks[DEDICATED] > 0
    return Ask(
        caches.demands[number], asks[MIN_GENERATION], asks[BRIEF] > 0, caches.parameters, *of_parts
    )


@kernel
def best_machine(
    caches: Caches, number: int, how: int, listed: Ints, imaged: Ints, now: int, end: int
) -> int:
    """By the evaluation with that number.

    `listed` has a slot and a score for further machines, which the evaluation takes for invalid.
    `imaged` are those with the VM's image. A VM with a lifetime hint ends at `end`.
    """
    ask, facts, options = _ask_of(caches, number), caches.machines.facts, caches.options
    kept = (
        caches.scores[caches.asks[number, SCORE_ROW]],
        caches.pages[number],
        caches.winners[number],
    )
    of = Evaluation(caches.machines, ask, caches.plan, *kept, caches.hardware)
    search = options[SEARCHES] = options[SEARCHES] + 1
    for n in range(len(listed)):
        slot = listed[n, 0]
        if (
            not _narrow_ban(facts, slot, caches.banned)
            and key_of(of, slot, listed[n, 1], wide(NO_KEY)) != NO_KEY
        ):
            caches.per_cluster[LISTED_IN, facts[col.CLUSTER, slot]] = search
            if listed[n, 1] < options[LAST_RESORT]:
                caches.per_cluster[COUNTED_IN, facts[col.CLUSTER, slot]] = search
    key, winner = _keep_clusters(caches, of, how, search)
    if not (len(listed) or len(imaged) or how & HINTED):
        return winner
    for slot in imaged:
        caches.has_image[slot] = True
    penalty, best = options[WITHOUT_IMAGE] * (len(imaged) > 0), caches.shortlists[1, :, :1]
    best[_KEY, 0], best[_OWNER, 0] = key + (penalty << BUCKET_SHIFT) * (key != NO_KEY), winner
    for is_second_look in range(2 if how & HINTED else 1):
        _offer_others(
            caches, of, listed, imaged if how & IN_THE_ZONE else imaged[:0], penalty, best
        )
        if is_second_look:
            if how & IN_THE_ZONE:
                _offer_pages(caches, of, penalty)
            winner = _by_hint(caches, winner, now, end)
        else:
            winner = best[_OWNER, 0]
            if winner == NOWHERE or not how & HINTED:
                break
            # A machine that loses to the winner on an earlier preference cannot overtake it.
            unit = options[HINT_STRIDE] * options[HINT_BUCKETS] << BUCKET_SHIFT
            bound, best = (best[_KEY, 0] // unit + 1) * unit, caches.shortlists[1, :, :]
            for each in caches.shortlists:
                for place in range(each.shape[1]):
                    each[_KEY, place], each[_OWNER, place] = bound, NOWHERE
    for slot in imaged:
        caches.has_image[slot] = False
    return winner


@formula
def admits(caches: Caches, number: int, slot: int) -> bool:
    """If so, and it needs a seat there, that is left in `seats`."""
    if caches.scores[caches.asks[number, SCORE_ROW], slot] == INVALID:
        return False
    return seat_cost(caches.hardware, caches.machines, slot, _ask_of(caches, number)) != NO_SEAT
