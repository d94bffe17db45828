"""Where the like VMs of a `together` gang go: in the fewest domains, and the fullest that fit."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from allocator.model.columns import SCOPE_ROWS, SERIAL, Ints, Mask
from allocator.model.fleet import Fleet

_LEVELS = ("zone", "datacenter", "cluster", "rack", "machine")


class Room(NamedTuple):
    """Machines, the oldest first, and how many of the VMs each could take."""

    slots: Ints
    copies: Ints

    def within(self, kept: Ints | Mask) -> "Room":
        return Room(self.slots[kept], self.copies[kept])


def room_on(fleet: Fleet, slots: Ints, copies: Ints) -> Room:
    room = Room(slots, copies).within(copies > 0)
    return room.within(np.argsort(fleet.machines.facts[SERIAL, room.slots], kind="stable"))


def closest(
    fleet: Fleet, room: Room, count: int, scope: str, lowest: str, homes: Collection[int]
) -> list[int]:
    """A domain of the `lowest` scope for each of `count` VMs, or for as many as there is room.

    The group's `homes`, which are domains of its own scope, cost nothing and so come first.
    """
    facts, level = fleet.machines.facts, _LEVELS.index(scope)
    is_home = np.isin(facts[SCOPE_ROWS[scope], room.slots], list(homes))
    at_home = _packed(fleet, room.within(is_home), count, level, lowest)
    room, count = room.within(~is_home), count - len(at_home)
    if count and len(room.slots):
        neighbours = [next(iter(fleet.topology.slots_in(home))) for home in homes]
        for above in reversed(_LEVELS[1:level]):
            own, parent = facts[SCOPE_ROWS[scope]], facts[SCOPE_ROWS[above]]
            if confined := _in_one(room, own, parent, count, neighbours):
                room = confined
                break
    return at_home + _packed(fleet, room, count, level, lowest)


def _packed(fleet: Fleet, room: Room, count: int, level: int, lowest: str) -> list[int]:
    """The roomiest domains are filled, until one holds the rest. That is the fullest which does."""
    domain_of, chosen = fleet.machines.facts[SCOPE_ROWS[_LEVELS[level]], room.slots], list[int]()
    domains, sums = _sums(domain_of, room.copies)
    while (left := count - len(chosen)) and sums.any():
        index = (
            np.where(sums >= left, sums, np.inf).argmin() if sums.max() >= left else sums.argmax()
        )
        taken, domain, sums[index] = min(int(sums[index]), left), domains.item(index), 0
        if _LEVELS[level] == lowest:
            chosen += [domain] * taken
        else:
            chosen += _packed(fleet, room.within(domain_of == domain), taken, level + 1, lowest)
    return chosen


def _in_one(room: Room, own: Ints, parent: Ints, count: int, neighbours: list[int]) -> Room | None:
    """The room of one larger domain, if the gang needs no more of its own there than anywhere."""
    own_of, parent_of = own[room.slots], parent[room.slots]
    fewest = _fewest(_sums(own_of, room.copies)[1], count)
    parents, sums = _sums(parent_of, room.copies)
    order = np.lexsort((sums, ~np.isin(parents, parent[neighbours])))
    for index in order[sums[order] >= count].tolist():
        inside = parent_of == parents[index]
        if _fewest(_sums(own_of[inside], room.copies[inside])[1], count) == fewest:
            return room.within(inside)
    return None


def _fewest(sums: Ints, count: int) -> int:
    return int(np.searchsorted(np.cumsum(np.sort(sums)[::-1]), count)) + 1


def _sums(domain_of: Ints, copies: Ints) -> tuple[Ints, Ints]:
    """In order of their oldest machines, since domains' numbers differ between processes."""
    domains, firsts = np.unique(domain_of, return_index=True)
    domains = domains[np.argsort(firsts)]
    return domains, np.bincount(domain_of, copies)[domains].astype(np.int64)
