"""A member of a hard group that comes or goes changes where the others may restart."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from allocator.headroom.proofs import Proof
from allocator.model.groups import GroupKey, Watcher, add_count
from allocator.model.zone import Zone
from allocator.table.layout import GROUPS
from schemas.model import Group


class MemberWatch(Watcher):
    """It watches for as long as something refers to it."""

    def __init__(self, zone: Zone) -> None:
        self._zone, self._described = zone, zone.fleet.described
        self._homes: defaultdict[GroupKey, dict[int, int]] = defaultdict(dict)
        self._changes: dict[tuple[GroupKey, Group, int], int] = {}
        state = zone.table.state()
        is_member = (state.rows["effects"] & GROUPS > 0) & state.shapes["grouped"][
            state.rows["shape"]
        ]
        rows = state.rows[["shape", "slot", "effects"]][np.flatnonzero(is_member)]
        for number, slot, effects in rows.tolist():
            shape = zone.table.shapes[number]
            for group in zone.groups.counted_in(shape, effects):
                self.on_regrouped((shape.tenant, group.name), group, slot, 1)
        self._changes.clear()
        zone.groups.watchers.add(self)

    def on_regrouped(self, key: GroupKey, group: Group, slot: int, sign: int) -> None:
        if group.hard:
            add_count(self._homes[key], slot, sign)
            if not self._homes[key]:
                del self._homes[key]
            add_count(self._changes, (key, group, slot), sign)

    def tell(self, proofs: Sequence[Proof]) -> None:
        """Which machines to plan again, after all that has changed since the last call."""
        for key, group, slot in self._changes:
            is_local = group.scope == "machine" and group.rule in ("apart", "domains")
            for proof in proofs:
                if not is_local or proof.may_use(slot):
                    proof.doubt(self._homes.get(key, ()))
        self._changes.clear()
        if self._described != self._zone.fleet.described:  # so may the domains that `spread` counts
            self._described, members = self._zone.fleet.described, self._zone.groups.members
            for key in (key for key in self._homes if members[key].group.rule == "spread"):
                for proof in proofs:
                    proof.doubt(self._homes[key])
