"""What evicting some VMs costs, and which sets of them make up for a shortfall."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from allocator.model.columns import Ints
from allocator.table.layout import GANGED, ROOM
from allocator.table.table import Table

# The most partial sets that one search for covers looks at. A large whole set counts as several.
_MOST_STEPS, _VICTIMS_IN_A_STEP = 400, 4
_MOST_PRIORITIES = 6


class Victim(NamedTuple):
    """In order of who goes first."""

    priority: int
    ganged: bool
    age: float
    """The negative of when it was created."""
    generation: int
    row: int
    slot: int
    tenant: int
    shape: int


class Cost(NamedTuple):
    """Less is better: the highest priority, then members of gangs, the number, and their age."""

    highest: int = -(1 << 40)
    ganged: int = 0
    victims: int = 0
    age: float = 0.0

    def plus(self, other: "Cost") -> "Cost":
        sums = self.ganged + other.ganged, self.victims + other.victims, self.age + other.age
        return Cost(max(self.highest, other.highest), *sums)


def cost_of(victims: Sequence[Victim]) -> Cost:
    if not victims:
        return Cost()
    priorities, ganged, ages, *_ = zip(*victims, strict=True)
    return Cost(max(priorities), sum(ganged), len(victims), sum(ages))


def victims_among(table: Table, rows: Ints, below: int) -> list[Victim]:
    """Those that are evictable, and not yet evicted on trial, in order."""
    state = table.state()
    found = state.rows[rows]
    priorities = state.shapes["priority"][found["shape"]]
    columns = [priorities, found["flags"] & GANGED > 0, -found["created"], found["generation"]]
    columns += [rows, found["slot"], found["tenant"], found["shape"]]
    counts = (priorities < below) & (found["effects"] & ROOM > 0)
    return sorted(map(Victim, *(column[counts].tolist() for column in columns)))


def covers(
    victims: Sequence[Victim], amounts: dict[int, list[int]], shortfall: list[int]
) -> Iterator[list[Victim]]:
    """Sets that make up the shortfall with no victim for nothing, about the cheapest first.

    `amounts` has for each shape what it frees of the things that are short.
    """
    seen: set[frozenset[Victim]] = set()

    def is_enough(pool: list[Victim]) -> bool:
        freed = zip(shortfall, *(amounts[victim.shape] for victim in pool), strict=True)
        return all(sum(each) >= lacking for lacking, *each in freed)

    for pool in pools([victim for victim in victims if any(amounts[victim.shape])], is_enough):
        for cover in sorted(_minimal_covers(pool, amounts, shortfall), key=cost_of):
            if frozenset(cover) not in seen:
                seen.add(frozenset(cover))
                yield cover


def pools(
    victims: Sequence[Victim], is_enough: Callable[[list[Victim]], bool]
) -> Iterator[list[Victim]]:
    """Up to each of the lowest priorities that are enough: the lone VMs, and then all."""

    def up_to(highest: int) -> list[Victim]:
        return [victim for victim in victims if victim.priority <= highest]

    priorities = sorted({victim.priority for victim in victims})
    first = bisect_left(priorities, True, key=lambda highest: is_enough(up_to(highest)))
    for allowed in map(up_to, priorities[first : first + _MOST_PRIORITIES]):
        lone = [victim for victim in allowed if not victim.ganged]
        if len(lone) < len(allowed) and is_enough(lone):
            yield lone
        yield allowed


def _minimal_covers(
    pool: list[Victim], amounts: dict[int, list[int]], shortfall: list[int]
) -> Iterator[list[Victim]]:
    """Of VMs that differ only in age, it takes the youngest. The largest are tried first."""

    def share_of(victim: Victim) -> float:
        return sum(min(a / s, 1) for a, s in zip(amounts[victim.shape], shortfall, strict=True))

    def left_after(short: list[int], chosen: Sequence[Victim], sign: int = 1) -> list[int]:
        freed = zip(short, *(amounts[victim.shape] for victim in chosen), strict=True)
        return [lacking - sign * sum(each) for lacking, *each in freed]

    # The numbers of tenants and shapes differ between processes, so they must decide no order.
    by_kind: dict[tuple[bool, int, int], list[Victim]] = {}
    for victim in pool:
        by_kind.setdefault((victim.ganged, victim.tenant, victim.shape), []).append(victim)
    kinds = sorted(by_kind.values(), key=lambda alike: (-share_of(alike[0]), alike[0].ganged))
    # The least that all kinds from each on could leave short, for a shortfall of nothing.
    rest = [[0] * len(shortfall)]
    for alike in reversed(kinds):
        rest.append(left_after(rest[-1], alike))
    rest.reverse()
    stack: list[tuple[int, list[Victim], list[int]]] = [(0, [], shortfall)]
    steps = _MOST_STEPS + len(kinds)
    while stack and steps > 0:
        (index, chosen, short), steps = stack.pop(), steps - 1
        if max(short) <= 0:
            steps -= len(chosen) // _VICTIMS_IN_A_STEP
            for victim in chosen:
                if max(without := left_after(short, [victim], -1)) <= 0:
                    chosen, short = [other for other in chosen if other is not victim], without
            yield chosen
        elif all(lacking + more <= 0 for lacking, more in zip(short, rest[index], strict=True)):
            stack.append((index + 1, chosen, short))
            for victim in kinds[index]:
                if not any(a > 0 < s for a, s in zip(amounts[victim.shape], short, strict=True)):
                    break
                chosen, short = [*chosen, victim], left_after(short, [victim])
                stack.append((index + 1, chosen, short))
