"""Where the members of each group are."""

from collections.abc import Hashable
from typing import TypeVar

import numpy as np

from allocator.model import columns as col
from allocator.model.fleet import Fleet
from allocator.table.interning import Shape
from allocator.table.layout import KEEPS_APART, KEEPS_EVEN
from schemas.model import Group

K = TypeVar("K", bound=Hashable)


def add_count(counts: dict[K, int], key: K, amount: int) -> None:
    """Keeps no zeros."""
    if total := counts.get(key, 0) + amount:
        counts[key] = total
    else:
        counts.pop(key, None)


def terms_of(group: Group) -> tuple[object, ...]:
    """What all members of a group must agree on."""
    return group.rule, group.scope, group.hard, group.max_skew


class Members:
    __slots__ = ("by_domain", "by_fault_domain", "group")

    def __init__(self, group: Group) -> None:
        self.group = group
        self.by_domain: dict[int, int] = {}
        self.by_fault_domain: dict[tuple[int, str], int] = {}


class Groups:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.members: dict[tuple[str, str], Members] = {}
        """By tenant and name. A group exists while it has members."""
        self._anchors = np.zeros(0, np.int64)

    @property
    def anchors(self) -> col.Ints:
        """How many `together` groups live in each domain."""
        if (domains := self._fleet.topology.domain_count) > len(self._anchors):
            self._anchors = np.pad(self._anchors, (0, domains * 5 // 4 - len(self._anchors)))
        return self._anchors

    def regroup(self, shape: Shape, slot: int, effects: int, sign: int) -> None:
        """The table calls it for each row with groups that comes or goes."""
        for group in shape.vm.groups:
            if effects & (KEEPS_APART if group.rule in ("apart", "domains") else KEEPS_EVEN):
                self._count(shape.tenant, group, slot, sign)

    def _count(self, tenant: str, group: Group, slot: int, sign: int) -> None:
        members = self.members.get((tenant, group.name))
        if members is None:
            members = self.members[tenant, group.name] = Members(group)
        domain = int(self._fleet.machines.facts[col.SCOPE_ROWS[group.scope], slot])
        was_there = domain in members.by_domain
        add_count(members.by_domain, domain, sign)
        if group.rule == "domains":
            add_count(members.by_fault_domain, (domain, group.fault_domain), sign)
        if members.group.rule == "together" and was_there != (domain in members.by_domain):
            self.anchors[domain] += -1 if was_there else 1
            if group.scope in ("machine", "rack"):
                for neighbour in self._fleet.topology.slots_in(domain):
                    self.mark_anchors(neighbour)
        if not members.by_domain and not members.by_fault_domain:
            del self.members[tenant, group.name]

    def mark_anchors(self, slot: int) -> None:
        facts, anchors = self._fleet.machines.facts, self.anchors
        machine, rack = facts.item(col.IN_MACHINE, slot), facts.item(col.IN_RACK, slot)
        anchored = anchors.item(machine) + anchors.item(rack) > 0
        if anchored != facts.item(col.ANCHORS, slot):
            facts[col.ANCHORS, slot] = anchored
            self._fleet.touch(slot)
