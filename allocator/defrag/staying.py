"""Which VMs a plan leaves where they are, for all rows of the table at once."""

import numpy as np

from allocator.model.columns import Mask
from allocator.model.zone import Zone
from allocator.table.layout import CAUSE_NUMBERS, MOVING, NO_HINT, RUNNING

JUST_MOVED_SECONDS, SOON_SECONDS = 1800, 3600
_AFTER_A_MOVE = [CAUSE_NUMBERS[cause] for cause in ("moved", "returned", "restarted", "corrected")]


def cannot_move(zone: Zone) -> Mask:
    """It may not, or is pinned, or is on its way already."""
    table, state = zone.table, zone.table.state()
    is_bound = np.zeros(len(state.shapes), bool)
    for shape in np.flatnonzero(state.shapes["residents"]).tolist():
        vm = table.shapes[shape].vm
        is_bound[shape] = not vm.may_move or bool(vm.needs and vm.needs.machine_id)
    rows = state.rows
    stays: Mask = (rows["kind"] == RUNNING) & (is_bound[rows["shape"]] | (rows["cause"] == MOVING))
    return stays


def not_worth_moving(zone: Zone) -> Mask:
    """It has just moved, or is expected to end soon."""
    rows = zone.table.state().rows
    has_just_moved = np.isin(rows["cause"], _AFTER_A_MOVE)
    has_just_moved &= rows["generation"] > zone.last_hour.sequence_at(zone.now - JUST_MOVED_SECONDS)
    age = zone.now - rows["created"]
    left = rows["lifetime"] - age
    # A VM that has outlived its hint is like one with none.
    is_hinted = (rows["lifetime"] != NO_HINT) & (left > 0)
    ends_soon = np.where(
        is_hinted, left < SOON_SECONDS, zone.packing.likely_to_end(rows["forecast"], age)
    )
    stays: Mask = (rows["kind"] == RUNNING) & (has_just_moved | ends_soon)
    return stays
