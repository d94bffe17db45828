"""An evaluation: for one trait vector, the least key of each page of machines and of each cluster.

A machine's key is its buckets, then its rank, then its place in its page. The least key wins.
When a machine changes, one key is computed again. A page whose winner got worse is stale: it holds
the complement of its old key, and is scored again only once that could win.
"""

from typing import NamedTuple

from allocator.engine.rulebook import INVALID, Scores
from allocator.hardware.parts import NO_SEAT, Hardware
from allocator.hardware.seating import best_seat, needs_a_seat
from allocator.model import columns as col
from allocator.model.columns import NOWHERE, PAGE, PAGE_BITS, Ask, Ints, Machines
from allocator.model.fleet import RANK_BITS
from allocator.rules.dispatch import buckets_up_to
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
def _buckets(
    most: int, plan: Ints, hardware: Hardware, machines: Machines, slot: int, ask: Ask
) -> int:
    """Past `most` if it has no seat. Not inlined, since all the rules are compiled into it."""
    cost = seat_cost(hardware, machines, slot, ask)
    return most + 1 if cost == NO_SEAT else buckets_up_to(most, plan, machines, slot, ask, cost)


@formula
def key_of(of: Evaluation, slot: int, score: int, bound: int) -> int:
    """NO_KEY if it is invalid, or if its buckets are worse than those of the key `bound`."""
    if score == INVALID or not enough_resources(of.machines.free, slot, of.ask.demand):
        return NO_KEY
    most = (bound >> BUCKET_SHIFT) - score
    buckets = _buckets(most, of.plan, of.hardware, of.machines, wide(slot), of.ask)
    return NO_KEY if buckets > most else _ranked(score + buckets, of.machines.facts, slot)


@formula
def _key_after(of: Evaluation, slot: int, last: int, last_key: int, bound: int) -> int:
    """Empty machines stand in long runs of one kind, of which a page scores only the first."""
    facts, scores = of.machines.facts, of.scores
    is_alike = last >> PAGE_BITS == slot >> PAGE_BITS
    is_alike = is_alike and facts[col.DIGEST, slot] == facts[col.DIGEST, last]
    if not is_alike or scores[slot] != scores[last]:
        return key_of(of, slot, scores[slot], bound)
    return NO_KEY if last_key == NO_KEY else _ranked(last_key >> BUCKET_SHIFT, facts, slot)


@kernel
def score_page(of: Evaluation, first: int) -> int:
    least, last, key = NO_KEY, NOWHERE, NO_KEY
    for slot in range(first, first + PAGE):
        key = _key_after(of, slot, last, key, least)
        last, least = slot, min(least, key)
    of.pages[first >> PAGE_BITS] = least
    return least


@kernel
def _score_cluster(of: Evaluation, first: int) -> None:
    """A page whose machines are all like the last one scored needs only its least rank."""
    facts, model, key = of.machines.facts, NOWHERE, NO_KEY
    while first != NOWHERE:
        digests, ranks = facts[col.DIGEST, first:], facts[col.RANK, first:]
        scores, digest, score = of.scores[first:], facts[col.DIGEST, model], of.scores[model]
        differences, least = int(model == NOWHERE), NO_KEY
        for place in range(PAGE):
            differences |= digests[place] ^ digest | scores[place] ^ score
            least = min(least, ranks[place] << PAGE_BITS | place)
        if differences:
            score_page(of, first)
            model = first + PAGE - 1
            key = key_of(of, model, of.scores[model], wide(NO_KEY))
        else:
            buckets = key >> BUCKET_SHIFT << BUCKET_SHIFT
            of.pages[first >> PAGE_BITS] = NO_KEY if key == NO_KEY else buckets | least
        first = facts[col.NEXT_PAGE, first]


@formula
def bound_of(pages: Ints, slot: int) -> int:
    """No key of that machine's page is less. It is the least, unless the page is stale."""
    held = pages[slot >> PAGE_BITS]
    return int(~held if held < 0 else held)


@formula
def catch_up(of: Evaluation, cluster_facts: Ints, c: int) -> None:
    facts, pages, winner = of.machines.facts, of.pages, of.winners[c]
    winner_got_worse = winner[SEEN] == 0
    if winner_got_worse:
        _score_cluster(of, cluster_facts[col.FIRST_PAGE, c])
    slot, last, key = NOWHERE if winner_got_worse else cluster_facts[col.NEWEST, c], NOWHERE, NO_KEY
    while slot != NOWHERE and facts[col.REVISION, slot] > winner[SEEN]:
        page, before = slot >> PAGE_BITS, bound_of(pages, slot)
        key, last = _key_after(of, slot, last, key, before), slot
        if key < before:
            pages[page] = key
            if key < winner[WINNING_KEY]:
                winner[WINNING_KEY], winner[WINNING_PAGE] = key, page
        elif key > before and before % PAGE == slot % PAGE:
            pages[page] = ~before
            winner_got_worse |= page == winner[WINNING_PAGE]
        slot = facts[col.OLDER, slot]
    winner[SEEN] = cluster_facts[col.REVISION, c]
    while winner_got_worse:
        winner[WINNING_KEY], first = NO_KEY, cluster_facts[col.FIRST_PAGE, c]
        while first != NOWHERE:
            if bound_of(pages, first) < winner[WINNING_KEY]:
                winner[WINNING_KEY] = bound_of(pages, first)
                winner[WINNING_PAGE] = first >> PAGE_BITS
            first = facts[col.NEXT_PAGE, first]
        winner_got_worse = winner[WINNING_KEY] != NO_KEY and pages[winner[WINNING_PAGE]] < 0
        if winner_got_worse:
            score_page(of, winner[WINNING_PAGE] * PAGE)
