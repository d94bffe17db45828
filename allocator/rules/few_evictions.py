"""Which VMs give way on one machine: the lowest priorities, then the fewest, none for nothing."""

import math
from collections.abc import Sequence
from itertools import combinations
from operator import ge
from typing import NamedTuple

_MAX_COMBINATIONS = 4000


class Candidate(NamedTuple):
    """In order of who goes first."""

    priority: int
    amounts: list[int]
    """Of the resources that are short."""
    age_order: float
    key: str


def _covers(victims: Sequence[Candidate], shortfall: Sequence[int]) -> bool:
    totals = map(sum, zip(*[victim.amounts for victim in victims], strict=True))
    return bool(victims) and all(map(ge, totals, shortfall))


def fewest_evictions(candidates: list[Candidate], shortfall: Sequence[int]) -> list[Candidate]:
    """Empty if all of them together would not be enough."""
    for priority in sorted({candidate.priority for candidate in candidates}):
        allowed = sorted([c for c in candidates if c.priority <= priority])
        if _covers(allowed, shortfall):
            return _fewest(allowed, shortfall)
    return []


def _fewest(allowed: list[Candidate], shortfall: Sequence[int]) -> list[Candidate]:
    """Greedy, then exact where the combinations are few enough to try."""
    victims: list[Candidate] = []
    rest, short = list(allowed), list(shortfall)
    while any(short):
        shares = [
            sum(min(amount, s) / s for amount, s in zip(c.amounts, short, strict=True) if s)
            for c in rest
        ]
        victims.append(rest.pop(shares.index(max(shares))))
        short = [max(s - amount, 0) for amount, s in zip(victims[-1].amounts, short, strict=True)]
    for victim in sorted(victims, reverse=True):
        if _covers(others := [v for v in victims if v is not victim], shortfall):
            victims = others
    for count in range(2, len(victims)):
        if math.comb(len(allowed), count) > _MAX_COMBINATIONS:
            break
        for fewer in combinations(allowed, count):
            if _covers(fewer, shortfall):
                return list(fewer)
    return victims
