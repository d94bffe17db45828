"""An evaluation: for one trait vector, the least key of each page of machines and of each cluster.

A machine's key is its buckets, then its rank, then its place in its page. The least key wins.
When a machine changes, one key is computed again, or one page if its winner got worse.
"""

from typing import NamedTuple

from allocator.engine.rulebook import INVALID, Scores
from allocator.hardware.parts import NO_SEAT, Hardware
from allocator.hardware.seating import best_seat, needs_a_seat
from allocator.model import columns as col
from allocator.model.columns import NOWHERE, PAGE, PAGE_BITS, Ask, Ints, Machines
from allocator.model.fleet import RANK_BITS
from allocator.rules.dispatch import machine_buckets
from allocator.rules.enough_resources import enough_resources
from schemas.compiled import formula, kernel, wide

NO_KEY = (1 << 63) - 1
BUCKET_SHIFT = RANK_BITS + PAGE_BITS
# What an evaluation holds for each cluster.
SEEN, WINNING_KEY, WINNING_PAGE = 0, 1, 2


class Evaluation(NamedTuple):
    machines: Machines
    ask: Ask
    plan: Ints
    scores: Scores
    pages: Ints
    winners: Ints
    hardware: Hardware


@formula
def seat_cost(hardware: Hardware, machines: Machines, slot: int, ask: Ask) -> float:
    """NO_SEAT if the VM does not fit the machine."""
    free, _, facts = machines
    if not enough_resources(free, slot, ask.demand):
        return NO_SEAT
    if not needs_a_seat(facts, slot, ask.numa_nodes, ask.dedicated):
        return 0.0
    return best_seat(
        hardware, free, facts, wide(slot), ask.demand, ask.numa_nodes, ask.dedicated, wide(0)
    )


@formula
def _ranked(buckets: int, facts: Ints, slot: int) -> int:
    return int((buckets << RANK_BITS | facts[col.RANK, slot]) << PAGE_BITS | slot % PAGE)


@kernel
def _buckets(plan: Ints, hardware: Hardware, machines: Machines, slot: int, ask: Ask) -> int:
    """INVALID if it has no seat. Not inlined, since all the rules are compiled into it."""
    cost = seat_cost(hardware, machines, slot, ask)
    if cost == NO_SEAT:
        return INVALID
    return int(machine_buckets(plan, machines, slot, ask, cost))


@formula
def key_of(of: Evaluation, slot: int, score: int) -> int:
    if score == INVALID or not enough_resources(of.machines.free, slot, of.ask.demand):
        return NO_KEY
    buckets = _buckets(of.plan, of.hardware, of.machines, wide(slot), of.ask)
    return NO_KEY if buckets == INVALID else _ranked(score + buckets, of.machines.facts, slot)


@formula
def _key_after(of: Evaluation, slot: int, last: int, last_key: int) -> int:
    """Empty machines stand in long runs of one kind, of which only the first needs scoring."""
    facts, scores = of.machines.facts, of.scores
    is_alike = last != NOWHERE and facts[col.DIGEST, slot] == facts[col.DIGEST, last]
    if not is_alike or scores[slot] != scores[last]:
        return key_of(of, slot, scores[slot])
    return NO_KEY if last_key == NO_KEY else _ranked(last_key >> BUCKET_SHIFT, facts, slot)


@formula
def _score_pages(of: Evaluation, first: int, is_only: bool) -> None:
    """That page, or else it and the rest of its cluster's."""
    last, key = NOWHERE, NO_KEY
    while first != NOWHERE:
        least = NO_KEY
        for slot in range(first, first + PAGE):
            key = _key_after(of, slot, last, key)
            last, least = slot, min(least, key)
        of.pages[first >> PAGE_BITS] = least
        first = NOWHERE if is_only else of.machines.facts[col.NEXT_PAGE, first]


@formula
def catch_up(of: Evaluation, cluster_facts: Ints, c: int) -> None:
    facts, pages, winner = of.machines.facts, of.pages, of.winners[c]
    winner_got_worse = winner[SEEN] == 0
    slot, last, last_key = cluster_facts[col.NEWEST, c], NOWHERE, NO_KEY
    if not winner[SEEN]:
        _score_pages(of, cluster_facts[col.FIRST_PAGE, c], False)
        slot = NOWHERE
    while slot != NOWHERE and facts[col.REVISION, slot] > winner[SEEN]:
        page, key = slot >> PAGE_BITS, _key_after(of, slot, last, last_key)
        before, last, last_key = pages[page], slot, key
        if key < before:
            pages[page] = key
        elif key > before and before % PAGE == slot % PAGE:
            _score_pages(of, page * PAGE, True)
            winner_got_worse |= page == winner[WINNING_PAGE]
        if pages[page] < winner[WINNING_KEY]:
            winner[WINNING_KEY], winner[WINNING_PAGE] = pages[page], page
        slot = facts[col.OLDER, slot]
    winner[SEEN] = cluster_facts[col.REVISION, c]
    if winner_got_worse:
        winner[WINNING_KEY] = NO_KEY
        first = cluster_facts[col.FIRST_PAGE, c]
        while first != NOWHERE:
            if pages[first >> PAGE_BITS] < winner[WINNING_KEY]:
                winner[WINNING_KEY], winner[WINNING_PAGE] = (
                    pages[first >> PAGE_BITS],
                    first >> PAGE_BITS,
                )
            first = facts[col.NEXT_PAGE, first]
