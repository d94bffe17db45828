"""Asks the kernels whether a zone survives so many failures, and where VMs would restart."""

from collections.abc import Callable, Collection, Sequence
from math import perm

import numpy as np

from allocator.headroom import layout as h
from allocator.headroom import proving
from allocator.headroom.firm_view import FirmView
from allocator.headroom.kinds import MOST_CLASSES
from allocator.headroom.layout import NO_LANES, Lanes
from allocator.model import columns as col
from allocator.model.columns import NOWHERE, Ints
from allocator.table.layout import ANY_KIND
from schemas.compiled import direct

_deal = direct(proving.deal)

# Every sequence is played out while their number, times the machines to choose from, is below this.
_MOST_EFFORT = 1_000_000
# The machines that a plan for a real failure may look at, over all its VMs and rounds.
_MOST_LOOKS, _MOST_ROUNDS = 100_000_000, 200


def lanes_for(failures: int) -> int:
    return failures * (failures + 1) // 2


def dealt_lanes(firm: FirmView, scope: int, failures: int) -> Lanes:
    """Of machines alike in room the last come first, as a policy that packs takes those last."""
    view, facts, count = firm.current(), firm.fleet.machines.facts, lanes_for(failures)
    firm.run(h.REFRESH)
    slots = view.by_domain[view.takes_vms[view.by_domain]][::-1]
    rooms = np.min([view.room[r, slots] * view.scale[r] for r in (col.CPU, col.MEMORY)], axis=0)
    order = np.argsort(-rooms, kind="stable")
    slots, units, lane_of = slots[order], facts[scope, slots[order]], np.full(len(view.seen), -1)
    lane_of_unit, dealt = np.full(len(view.runs), -1), np.zeros((firm.makes.max() + 2, count))
    _deal(slots, np.maximum(rooms[order], 1e-9), firm.makes, units, lane_of_unit, dealt)
    lane_of[slots] = lane_of_unit[units]
    slots = slots[np.argsort(lane_of[slots].astype(np.int8), kind="stable")]
    return Lanes(
        terms=np.array([scope, firm.fleet.revision, 0, 0, NOWHERE]),
        slots=slots,
        bounds=np.searchsorted(lane_of[slots], np.arange(count + 1)),
        lane_of=lane_of,
        first_fit=np.zeros((MOST_CLASSES, count), np.int64),
        needed=np.zeros_like(view.room),
        needed_parts=np.zeros_like(view.part_room),
        is_receiver=np.zeros(len(view.seen), bool),
        proved=np.full(len(view.seen), -1),
    )


def is_small(firm: FirmView, scope: int, failures: int) -> bool:
    machines = len(firm.fleet.records)
    units = (
        machines if scope == col.IN_MACHINE else len(firm.fleet.topology.domains.get("rack", ()))
    )
    return perm(units, min(failures, units)) * machines**2 <= _MOST_EFFORT * units


def worst_sequence(firm: FirmView, scope: int, failures: int, finds_worst: bool) -> list[int]:
    """The domains of one that strands a VM, if there is any."""
    paths = np.zeros((3, failures), np.int64)
    task = h.FIND_WORST_SEQUENCE if finds_worst else h.FIND_SEQUENCE
    is_found = firm.run(task, given=firm.domains(scope), out=paths)
    return [domain for domain in paths[0].tolist() if is_found and domain != NOWHERE]


def homes_after(
    firm: FirmView, failures: Sequence[Sequence[int]], as_if_whole: bool = False
) -> dict[int, int] | None:
    """For each row on these machines, which fail in turn, its machine in the end or NOWHERE.

    They are in the order of placing. With `as_if_whole`, each machine takes VMs until its turn,
    whatever its state. None if the search would take too long.
    """
    slots = np.array([slot for together in failures for slot in together], np.int64)
    view, table = firm.current(), firm.zone.table
    rows = sum(len(table.rows_on(slot, ANY_KIND)) for slot in slots.tolist())
    affordable = _MOST_LOOKS // max(rows * len(view.by_domain), 1)
    if not affordable:
        return None
    runs = np.array([slot for together in failures for slot in (*together, NOWHERE)], np.int64)
    found = np.zeros((rows * len(failures), 2), np.int64)
    rounds, before = min(_MOST_ROUNDS, affordable), view.takes_vms[slots]
    view.takes_vms[slots] |= as_if_whole
    try:
        count = firm.run(h.PLAY, NO_LANES, rounds, runs, found)
    finally:
        view.takes_vms[slots] = before
    return _last_of_each(found[:count])


def _last_of_each(found: Ints) -> dict[int, int]:
    homes: dict[int, int] = {}
    for row, slot in found.tolist():
        homes.pop(row, None)
        homes[row] = slot
    return homes


class Proof:
    """That the zone survives so many failures of one scope. It keeps the last lanes that held."""

    def __init__(self, firm: FirmView, scope: int, failures: int) -> None:
        self._firm, self.scope, self.failures = firm, scope, failures
        self.lanes, self._epoch, self._described = NO_LANES, -1, -1
        self.is_by_lanes = False
        """Whether the last `holds` was true by the lanes."""
        self._doubtful: set[int] = set()
        self._racks = h.NONE
        """Each machine's, when the lanes were dealt."""

    def doubt(self, slots: Collection[int]) -> None:
        """The groups of these machines' VMs have changed."""
        if self.lanes is not NO_LANES:
            self._doubtful.update(slots)

    def forget(self) -> None:
        self.lanes, self._doubtful = NO_LANES, set()

    def may_use(self, slot: int) -> bool:
        return slot >= len(self.lanes.is_receiver) or bool(self.lanes.is_receiver[slot])

    def holds(self, excuse: Callable[[int], bool] = lambda _: False) -> bool:
        """`excuse` is given a row that cannot restart. It may leave that out, and say to go on."""
        firm, terms = self._firm, (self._firm, self.scope, self.failures)
        if self.holds_by_lanes():
            return True
        while not self._holds_anew(None if is_small(*terms) else excuse):
            if not is_small(*terms):
                return False
            if not worst_sequence(*terms, finds_worst=False):
                return True
            if not excuse(firm.view.terms.item(h.STUCK_ROW)):
                return False
        return True

    def holds_by_lanes(self) -> bool:
        """By those that it has."""
        firm, self.is_by_lanes = self._firm, False
        firm.current()
        if self._epoch != firm.epoch or self._is_outdated():
            self.forget()
        self._epoch, self._described = firm.epoch, firm.fleet.described
        if self.lanes is not NO_LANES:
            doubtful = np.fromiter(self._doubtful, np.int64) if self._doubtful else h.NONE
            self.lanes.proved[doubtful] = -1
            if not firm.run(h.CATCH_UP, self.lanes, given=doubtful):
                self.is_by_lanes = True
                self._doubtful.clear()
        return self.is_by_lanes

    def _is_outdated(self) -> bool:
        """A receiver that is described anew may suit other VMs. No rack may span two lanes."""
        fleet = self._firm.fleet
        if self._described == fleet.described or self.lanes is NO_LANES:
            return False
        facts, lanes = fleet.machines.facts, self.lanes
        slots = np.flatnonzero(facts[col.DESCRIBED] > self._described)
        dealt = slots[lanes.lane_of[slots] >= 0]
        has_moved = self.scope == col.IN_RACK and facts[col.IN_RACK, dealt] != self._racks[dealt]
        return bool(lanes.is_receiver[slots].any() or np.any(has_moved))

    def _holds_anew(self, excuse: Callable[[int], bool] | None) -> bool:
        firm, lanes = self._firm, dealt_lanes(self._firm, self.scope, self.failures)
        while firm.run(h.PROVE, lanes, len(lanes.lane_of)):
            if not (excuse and excuse(firm.view.terms.item(h.STUCK_ROW))):
                return False
        self.lanes, self.is_by_lanes, self._doubtful = lanes, True, set()
        self._racks = firm.fleet.machines.facts[col.IN_RACK].copy()
        return True
