"""The second look that a VM with a lifetime hint gets: the best few by cached key, ranked again.

A list has a row of keys in rising order, and a row of what they belong to. It starts full of a
bound, so that its last key is always the one to beat.
"""

from allocator.engine.kernels import (
    KEPT,
    NO_KEY,
    WINNING_KEY,
    Scoring,
    key_of,
    narrow_ban,
    wide_ban,
)
from allocator.engine.rulebook import Scores
from allocator.model import columns as col
from allocator.model.columns import NOWHERE, PAGE, PAGE_BITS, Ask, Floats, Ints, Machines, Mask
from allocator.model.fleet import RANK_BITS
from allocator.rules.dispatch import bucket_of
from allocator.rules.ends_together import ends_together
from schemas.compiled import formula, kernel

_KEY, _OWNER = 0, 1


@formula
def _start(best: Ints, bound: int) -> None:
    for place in range(best.shape[1]):
        best[_KEY, place], best[_OWNER, place] = bound, NOWHERE


@formula
def _offer(best: Ints, key: int, owner: int) -> None:
    place = best.shape[1] - 1
    if key < best[_KEY, place]:
        while place and best[_KEY, place - 1] > key:
            best[_KEY, place], best[_OWNER, place] = best[_KEY, place - 1], best[_OWNER, place - 1]
            place -= 1
        best[_KEY, place], best[_OWNER, place] = key, owner


@formula
def _offer_pages(
    scoring: Scoring, first: int, pages: Ints, banned: Mask, limited: bool, best: Ints
) -> None:
    facts = scoring.machines.facts
    while first != NOWHERE:
        key = pages[first >> PAGE_BITS]
        if key < best[_KEY, -1]:
            if limited and narrow_ban(facts, first + key % PAGE, banned):
                key = NO_KEY
                for slot in range(first, first + PAGE):
                    if not narrow_ban(facts, slot, banned):
                        key = min(key, key_of(scoring, slot))
            _offer(best, key, first)
        first = facts[col.NEXT_PAGE, first]


@kernel
def rank_again(
    free: Ints,
    capacity: Ints,
    facts: Ints,
    cluster_facts: Ints,
    plan: Ints,
    order: Ints,
    banned: Mask,
    parameters: Floats,
    lists: Ints,
    buckets: int,
    stride: int,
    demand: Ints,
    pages: Ints,
    winners: Ints,
    scores: Scores,
    limited: bool,
    among: Ints,
    winner: int,
    now: int,
    end: int,
) -> int:
    """Follows a search that found the winner: `among` some machines, or else in the zone."""
    scoring = Scoring(
        Machines(free, capacity, facts), Ask(demand, 0, False, parameters), plan, scores
    )
    unit = stride << RANK_BITS + PAGE_BITS
    # A machine that loses to the winner on an earlier preference cannot overtake it.
    bound = (key_of(scoring, winner) // (unit * buckets) + 1) * unit * buckets
    best_pages, shortlist = lists[0], lists[1]
    _start(best_pages, bound)
    _start(shortlist, bound)
    for slot in among:
        if not (narrow_ban(facts, slot, banned) or wide_ban(facts, slot, banned)):
            _offer(shortlist, key_of(scoring, slot), slot)
    for c in order[KEPT]:
        if c == NOWHERE or len(among):
            break
        if winners[c, WINNING_KEY] < best_pages[_KEY, -1]:
            first = cluster_facts[col.FIRST_PAGE, c]
            _offer_pages(scoring, first, pages, banned, limited, best_pages)
    for place in range(best_pages.shape[1]):
        if best_pages[_KEY, place] >= shortlist[_KEY, -1]:
            break
        first = best_pages[_OWNER, place]
        for slot in range(first, first + PAGE):
            if not (limited and narrow_ban(facts, slot, banned)):
                _offer(shortlist, key_of(scoring, slot), slot)
    best_key = NO_KEY
    for place in range(shortlist.shape[1]):
        slot = shortlist[_OWNER, place]
        if slot != NOWHERE:
            score = ends_together(facts, slot, now, end)
            key = shortlist[_KEY, place] + bucket_of(score, buckets) * unit
            if key < best_key:
                best_key, winner = key, slot
    return winner
