"""Says in their statuses which machines are empty, so that they can be powered down."""

import numpy as np

from allocator.model.columns import FIRST_ROW, PRESENT, Ints
from allocator.recorder import Recorder
from allocator.table.layout import NO_ROW

_MOST_AT_A_TIME = 2000


class EmptyMachines:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._zone = recorder, recorder.zone
        self._slots, self._described = np.zeros(0, np.int64), -1

    def publish(self) -> None:
        fleet = self._zone.fleet
        is_new = (fleet.machines.facts[PRESENT] > 0) & (fleet.machines.facts[FIRST_ROW] == NO_ROW)
        is_new[self._published()] = False
        found = np.flatnonzero(is_new)[:_MOST_AT_A_TIME]
        self._report(found.tolist(), True)
        self._slots = np.append(self._slots, found)

    def withdraw(self) -> None:
        """Call it at the end of each batch, so that none ends with a VM on an empty machine."""
        zone = self._zone
        if zone.statuses.empty:
            slots = self._published()
            is_used = zone.fleet.machines.facts[FIRST_ROW, slots] != NO_ROW
            is_used |= not zone.settings.consolidate_moves_per_hour
            self._report(np.sort(slots[is_used]).tolist(), False)
            self._slots = slots[~is_used]

    def _published(self) -> Ints:
        fleet = self._zone.fleet
        if self._described != fleet.described:
            slots = [fleet.slot_of[machine_id] for machine_id in self._zone.statuses.empty]
            self._slots, self._described = np.array(slots, np.int64), fleet.described
        return self._slots

    def _report(self, slots: list[int], is_empty: bool) -> None:
        for slot in slots:
            self._recorder.report(self._zone.fleet.records[slot].machine_id, empty=is_empty)
