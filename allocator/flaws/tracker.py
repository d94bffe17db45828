"""Keeps up with a zone's flaws, at a cost that follows what has changed."""

import sys
from collections.abc import Iterator
from itertools import islice
from typing import Self

import numpy as np

from allocator.engine.cached import CachedEngine
from allocator.flaws import groups
from allocator.flaws.misfits import misfits_on, slots_with_misfits, unmet_need
from allocator.flaws.overfull import excess_text, lift_rows_on, overfull_slots
from allocator.model.columns import DESCRIBED, REVISION
from allocator.model.groups import GroupKey
from allocator.model.zone import Zone
from allocator.placing.limiter import Limiter
from allocator.table.layout import HELD, RESERVED
from allocator.table.trial import Trial
from schemas.keys import key_of
from schemas.outputs import Flaw

GROUP_KINDS = ("broken_group", "skewed_group", "soft_group")
# One look takes in so many groups. Reading so many machines costs as much as one group.
_GROUPS_AT_A_TIME, _MACHINES_FOR_A_GROUP = 5000, 100


class Flaws:
    """A zone has one at a time, since it uses up `Groups.changed`."""

    def __init__(self, limiter: Limiter) -> None:
        self._limiter, self._zone = limiter, limiter.zone
        self._zone.groups.changed.update(dict.fromkeys(self._zone.groups.members))
        self.overfull: list[int] = []
        self.with_misfits: set[int] = set()
        self.groups: dict[str, dict[GroupKey, None]] = {kind: {} for kind in GROUP_KINDS}
        self.is_behind = False
        """Whether the last look left groups for the next."""
        self._crowded: dict[GroupKey, None] = {}
        """The `spread` groups that a change of machines alone could skew."""
        self._described = self._revision = -1

    def __len__(self) -> int:
        return len(self.overfull) + len(self.with_misfits) + sum(map(len, self.groups.values()))

    def look(self, effort: int = _GROUPS_AT_A_TIME) -> None:
        zone, fleet = self._zone, self._zone.fleet
        if self._described != fleet.described:
            zone.groups.changed.update(self._crowded)
        self._look_for_misfits()
        with Trial(zone.table) as trial:
            self.overfull = overfull_slots(zone, trial).tolist()
            trial.lift(zone.remnants.rows_of_sources())  # a VM in flight is not its own rival
            self._look_at_groups(effort)
        self._described, self._revision = fleet.described, fleet.revision

    def look_at_all(self) -> Self:
        self.look(sys.maxsize)
        return self

    def listed(self) -> Iterator[Flaw]:
        """As of the last look, and before anything changes. The gravest come first."""
        zone, fleet = self._zone, self._zone.fleet
        for slot in self.overfull:
            with Trial(zone.table) as trial:
                for kind in (HELD, RESERVED):
                    lift_rows_on(zone, trial, [slot], kind)
                detail = excess_text(fleet, slot)
            yield Flaw("overfull", fleet.records[slot].machine_id, detail)
        for slot in sorted(self.with_misfits):
            (vm, why), *others = misfits_on(zone, slot, unmet_need)
            detail = f"{key_of(vm.tenant, vm.vm.vm_id)} {why}"
            detail += f"; {len(others)} more do not suit it" if others else ""
            yield Flaw("unsuitable", fleet.records[slot].machine_id, detail)
        for name, keys in self.groups.items():
            for key in keys:
                yield Flaw(name, key_of(*key), groups.breach_text(zone.groups.members[key]))

    def _look_for_misfits(self) -> None:
        facts, known = self._zone.fleet.machines.facts, list(self.with_misfits)
        doubtful = facts[DESCRIBED] > self._described
        doubtful[known] |= facts[REVISION, known] > self._revision
        if doubtful.any():
            self.with_misfits.difference_update(np.flatnonzero(doubtful).tolist())
            self.with_misfits |= slots_with_misfits(self._zone, doubtful, unmet_need)

    def _look_at_groups(self, effort: int) -> None:
        members, changed = self._zone.groups.members, self._zone.groups.changed
        for known in (*self.groups.values(), self._crowded):
            for key in known.keys() - members.keys():
                del known[key]
        scan, scans = len(self._zone.fleet.records) / _MACHINES_FOR_A_GROUP, self._limiter.scans
        for count, key in enumerate(list(islice(changed, effort))):
            if count + (self._limiter.scans - scans) * scan > effort:
                break
            del changed[key]
            if key in members:
                self._judge(key)
        self.is_behind = bool(changed)

    def _judge(self, key: GroupKey) -> None:
        members = self._zone.groups.members[key]
        for known in (*self.groups.values(), self._crowded):
            known.pop(key, None)
        if groups.strays_of(self._limiter, key):
            self.groups[groups.kind_of(members)][key] = None
        if groups.could_be_skewed(members):
            self._crowded[key] = None


def flaws_of(zone: Zone) -> list[Flaw]:
    """For a copy of a zone, in one go."""
    return list(Flaws(Limiter(CachedEngine(zone))).look_at_all().listed())
