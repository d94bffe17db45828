"""Chooses which machines to empty: always the one that costs the fewest moves for its worth."""

import heapq
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from allocator.defrag.clearing import MAX_DEPTH, Clearing
from allocator.defrag.sketch import Sketch
from allocator.defrag.whole_groups import move_whole, together_groups
from allocator.model.columns import CPU, LISTED_VMS, SERIAL, VM_COUNT
from schemas.ledger import VmChange
from schemas.model import Resources

# How many machines in a row may fail to be emptied: in all, and into one spare machine.
_PATIENCE, _PATIENCE_WITH_A_SPARE = 256, 16
# How many spare machines in a row may fail to pay for themselves.
_SPARES_IN_VAIN = 32
# The last holes are the dearest to fill, so the searches for chains are bounded by what they gain.
_FREE_SEARCHES, _SEARCHES_FOR_A_MOVE = 4096, 2


class _Candidate(NamedTuple):
    cost: float
    """Its number of VMs at first, and its true moves once it has been tried, for its worth."""
    was_tried: bool
    age: int
    slot: int


class Emptying:
    def __init__(self, sketch: Sketch, budget: int, counts_cores: bool) -> None:
        """`budget` is for all of the sketch's moves. With `counts_cores`, large machines are worth
        more moves."""
        self._sketch, self._zone, self._clearing = sketch, sketch.zone, Clearing(sketch)
        self._budget, self._counts_cores = budget, counts_cores
        self._facts = sketch.fleet.machines.facts
        self.machines_saved = self.cpu_saved = 0
        self.is_done: Callable[[], bool] = lambda: False
        self._may_search: Callable[[], bool] = lambda: (
            self._clearing.searches < _FREE_SEARCHES + _SEARCHES_FOR_A_MOVE * len(sketch.moves)
        )
        self._queue: list[_Candidate] = []
        sketch.may_open = False

    def run(self) -> None:
        sketch, fleet = self._sketch, self._sketch.fleet
        spares = [slot for slot in fleet.records if not self._facts.item(VM_COUNT, slot)]
        spares = [slot for slot in spares if slot not in self._zone.residents]
        self._queue = self._candidates((), len(fleet.records))
        for failed in self._empty_cheapest(_PATIENCE)[1]:
            heapq.heappush(self._queue, failed)
        for slot in spares:
            sketch.close(slot)
        sketch.may_open = True
        enabled = [slot for slot in spares if fleet.states[slot] == "enabled"]
        self._use_spares(sorted(enabled, key=self._largest_first))

    def run_briefly(self, but: Collection[int], machines: int, searches: int) -> list[int]:
        """Looks at so many machines, and gives those that are not worth another look soon.

        A chain of moves is dear, so it searches for one only if no machine is emptied without.
        """
        self._queue, self._may_search = self._candidates(but, machines), lambda: False
        emptied, failed = self._empty_cheapest(machines)
        if emptied:
            return [] if self._queue or self.is_done() else [each.slot for each in failed]
        self._queue, failed = sorted(failed), []
        self._may_search = lambda: self._clearing.searches < searches
        while self._queue and self._may_search() and not self.is_done():
            failed += self._empty_cheapest(patience=1)[1]
        return [candidate.slot for candidate in failed]

    def _candidates(self, but: Collection[int], most: int) -> list[_Candidate]:
        """The cheapest of those on which no VM must stay."""
        staying, counts = self._sketch.staying(), self._facts[LISTED_VMS]
        is_open = counts > 0
        is_open[self._zone.table.state().rows["slot"][: len(staying)][staying]] = False
        is_open[[*but, *self._zone.waitlist.holders]] = False
        slots = np.flatnonzero(is_open)
        cpu = self._zone.fleet.machines.capacity[CPU, slots]
        costs = counts[slots] / (np.maximum(cpu, 1) if self._counts_cores else 1)
        ages = -self._facts[SERIAL, slots]
        best = np.lexsort((ages, costs))[:most]
        columns = (column[best].tolist() for column in (costs, ages, slots))
        return [_Candidate(cost, False, *rest) for cost, *rest in zip(*columns, strict=True)]

    def _use_spares(self, spares: list[int]) -> None:
        """An empty machine is put to use if that empties others which together are worth more."""
        in_vain: list[Resources] = []
        for slot in spares:
            if len(in_vain) == _SPARES_IN_VAIN or not self._queue or self.is_done():
                return
            shape = self._sketch.fleet.records[slot].capacity
            if in_vain.count(shape) < 4:
                in_vain = [] if self._pays_to_use(slot) else [*in_vain, shape]

    def _pays_to_use(self, spare: int) -> bool:
        sketch, mark = self._sketch, self._sketch.mark()
        machines, cpu = self.machines_saved, self.cpu_saved
        sketch.reopen(spare)
        self.machines_saved -= 1
        self.cpu_saved -= self._cpu(spare)
        emptied, _ = self._empty_cheapest(_PATIENCE_WITH_A_SPARE)
        pays = self.cpu_saved > cpu if self._counts_cores else self.machines_saved > machines
        if pays and self.machines_saved >= machines and self._facts[VM_COUNT, spare]:
            return True
        sketch.roll_back(mark)
        self.machines_saved, self.cpu_saved = machines, cpu
        for candidate in emptied:
            heapq.heappush(self._queue, candidate)
        return False

    def _empty_cheapest(self, patience: int) -> tuple[list[_Candidate], list[_Candidate]]:
        """Gives those that were emptied, and those that could not be."""
        sketch, queue = self._sketch, self._queue
        emptied, failed, failures = [], [], 0
        while queue and failures < patience and not self.is_done():
            candidate = heapq.heappop(queue)
            slot, mark, before = candidate.slot, sketch.mark(), len(sketch.moves)
            if not (vms := self._to_move(slot)):
                continue
            if not self._empty(slot, vms):
                sketch.roll_back(mark)
                failed.append(candidate)
                failures += 1
                continue
            worth = max(self._cpu(slot), 1) if self._counts_cores else 1
            cost = (len(sketch.moves) - before) / worth
            if not candidate.was_tried and queue and cost > queue[0].cost:
                sketch.roll_back(mark)
                heapq.heappush(queue, candidate._replace(cost=cost, was_tried=True))
                continue
            self.machines_saved += 1
            self.cpu_saved += self._cpu(slot)
            emptied.append(candidate)
            failures = 0
        return emptied, failed

    def _to_move(self, slot: int) -> list[VmChange]:
        """The machine's VMs, largest first. None if one must stay, or has only just come."""
        count = self._facts.item(VM_COUNT, slot)
        if len(self._sketch.moves) + count > self._budget:
            return []
        vms = self._sketch.movable_on(slot)
        return sorted(vms, key=self._clearing.bulk, reverse=True) if len(vms) == count else []

    def _empty(self, slot: int, vms: list[VmChange]) -> bool:
        self._sketch.serving = slot
        self._sketch.close(slot)
        depth = MAX_DEPTH if self._may_search() else 0
        return all(self._move(vm, depth) and len(self._sketch.moves) <= self._budget for vm in vms)

    def _move(self, vm: VmChange, depth: int) -> bool:
        sketch = self._sketch
        if sketch.has_moved(vm) or self._clearing.relocate(vm, depth):
            return True
        groups = together_groups(vm) if depth else []
        self._clearing.searches += len(groups)
        return any(move_whole(sketch, key, self._budget - len(sketch.moves)) for key in groups)

    def _cpu(self, slot: int) -> int:
        return self._zone.fleet.machines.capacity.item(CPU, slot)

    def _largest_first(self, slot: int) -> tuple[float, int]:
        capacity = self._zone.fleet.machines.capacity[:, slot]
        return -self._clearing.bulk_of(capacity), self._facts.item(SERIAL, slot)
