"""Where the members of each group are."""

from collections import deque
from collections.abc import Hashable
from typing import TypeVar
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from allocator.model import columns as col
from allocator.model.fleet import Fleet
from allocator.table.interning import Shape
from allocator.table.layout import KEEPS_APART, KEEPS_EVEN
from schemas.model import Group, Needs, Resources

K = TypeVar("K", bound=Hashable)
GroupKey = tuple[str, str]
"""The tenant and the name."""
_DENSE_TALLIES = 32


def add_count(counts: dict[K, int], key: K, amount: int) -> None:
    """Keeps no zeros."""
    if total := counts.get(key, 0) + amount:
        counts[key] = total
    else:
        counts.pop(key, None)


def terms_of(group: Group) -> tuple[object, ...]:
    """What all members of a group must agree on."""
    return group.rule, group.scope, group.hard, group.max_skew


class Tally(dict[int, int]):
    """A count for each domain that has any. A large one is kept as an array too, while in use."""

    __slots__ = ("dense",)

    def __init__(self) -> None:
        self.dense: NDArray[np.int32] | None = None

    def add(self, domain: int, sign: int) -> None:
        add_count(self, domain, sign)
        if self.dense is not None and domain < len(self.dense):
            self.dense[domain] += sign


class Members:
    __slots__ = ("by_domain", "by_fault_domain", "by_kind", "by_priority", "group")

    def __init__(self, group: Group) -> None:
        self.group, self.by_domain = group, Tally()
        self.by_fault_domain: dict[str, Tally] = {}
        self.by_priority: dict[int, int] = {}
        self.by_kind: dict[tuple[Resources | None, Needs | None], int] = {}
        """Only with the rule `spread`, whose domains depend on them."""


class Watcher:
    def on_regrouped(self, key: GroupKey, group: Group, slot: int, sign: int) -> None:
        """A member has come or gone, even if only on trial."""


class Groups:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.members: dict[GroupKey, Members] = {}
        """A group exists while it has members."""
        self.changed: dict[GroupKey, None] = {}
        """Those that have yet to be examined for flaws since, the earliest first."""
        self.watchers: WeakSet[Watcher] = WeakSet()
        self._anchors = np.zeros(0, np.int64)
        self._dense: deque[Tally] = deque()

    @property
    def anchors(self) -> col.Ints:
        """How many `together` groups live in each domain."""
        if (domains := self._fleet.topology.domain_count) > len(self._anchors):
            self._anchors = np.pad(self._anchors, (0, domains * 5 // 4 - len(self._anchors)))
        return self._anchors

    def regroup(self, shape: Shape, slot: int, effects: int, sign: int) -> None:
        """The table calls it for each row with groups that comes or goes."""
        for group in self.counted_in(shape, effects):
            self._count(shape, group, slot, sign)
            for watcher in self.watchers or ():
                watcher.on_regrouped((shape.tenant, group.name), group, slot, sign)

    @staticmethod
    def counted_in(shape: Shape, effects: int) -> list[Group]:
        return [
            group
            for group in shape.vm.groups
            if effects & (KEEPS_APART if group.rule in ("apart", "domains") else KEEPS_EVEN)
        ]

    def counts(self, tally: Tally) -> NDArray[np.int32]:
        """By domain, for all that the zone has."""
        if tally.dense is None:
            self._dense.append(tally)
            if len(self._dense) > _DENSE_TALLIES:
                self._dense.popleft().dense = None
        if tally.dense is None or len(tally.dense) != self._fleet.topology.domain_count:
            tally.dense = np.zeros(self._fleet.topology.domain_count, np.int32)
            tally.dense[list(tally)] = list(tally.values())
        return tally.dense

    def _count(self, shape: Shape, group: Group, slot: int, sign: int) -> None:
        members = self.members.get(key := (shape.tenant, group.name))
        if members is None:
            members = self.members[key] = Members(group)
        self.changed[key] = None
        domain = self._fleet.machines.facts.item(col.SCOPE_ROWS[group.scope], slot)
        was_there = domain in members.by_domain
        members.by_domain.add(domain, sign)
        add_count(members.by_priority, shape.priority, sign)
        if group.rule == "spread":
            add_count(members.by_kind, (shape.vm.size, shape.vm.needs), sign)
        elif group.rule == "domains":
            members.by_fault_domain.setdefault(group.fault_domain, Tally()).add(domain, sign)
            if not members.by_fault_domain[group.fault_domain]:
                del members.by_fault_domain[group.fault_domain]
        if members.group.rule == "together" and was_there != (domain in members.by_domain):
            self.anchors[domain] += -1 if was_there else 1
            if group.scope in ("machine", "rack"):
                for neighbour in self._fleet.topology.slots_in(domain):
                    self.mark_anchors(neighbour)
        if not members.by_domain and not members.by_fault_domain:
            del self.members[key], self.changed[key]

    def mark_anchors(self, slot: int) -> None:
        facts, anchors = self._fleet.machines.facts, self.anchors
        machine, rack = facts.item(col.IN_MACHINE, slot), facts.item(col.IN_RACK, slot)
        anchored = anchors.item(machine) + anchors.item(rack) > 0
        if anchored != facts.item(col.ANCHORS, slot):
            facts[col.ANCHORS, slot] = anchored
            self._fleet.touch(slot)
