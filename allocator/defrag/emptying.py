"""Chooses which machines to empty: always the one that costs the fewest moves for its worth."""

import heapq
from typing import NamedTuple

from allocator.defrag.clearing import MAX_DEPTH, Clearing
from allocator.defrag.sketch import Sketch
from allocator.model.columns import CPU, SERIAL, VM_COUNT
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
    def __init__(
        self, sketch: Sketch, budget: int, machines: int | None, density: float | None
    ) -> None:
        self._sketch, self._zone, self._clearing = sketch, sketch.zone, Clearing(sketch)
        self._budget, self._machines, self._density = budget, machines, density
        self._facts = sketch.fleet.machines.facts
        self._machines_saved = self._cpu_saved = 0
        self._queue = sorted(
            _Candidate(
                self._zone.residents.count(slot) / self._worth(slot),
                False,
                -self._facts.item(SERIAL, slot),
                slot,
            )
            for slot in self._zone.residents
            if slot not in self._zone.waitlist.holders
        )
        self.served: list[int] = []
        """For each move, the machine that it helps to empty."""

    def is_done(self) -> bool:
        if self._machines is not None:
            return self._machines_saved >= self._machines
        cpu_in_use = self._zone.cpu_of_machines_in_use - self._cpu_saved
        return self._density is not None and self._zone.cpu_allocated >= self._density * cpu_in_use

    def run(self) -> None:
        sketch, fleet = self._sketch, self._sketch.fleet
        spares = fleet.records.keys() - self._zone.residents.keys()
        sketch.close_troubled()
        for slot in spares:
            sketch.close(slot)
        for failed in self._empty_cheapest(_PATIENCE)[1]:
            heapq.heappush(self._queue, failed)
        enabled = [slot for slot in spares if fleet.states[slot] == "enabled"]
        self._use_spares(sorted(enabled, key=self._largest_first))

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
        machines, cpu = self._machines_saved, self._cpu_saved
        sketch.reopen(spare)
        self._machines_saved -= 1
        self._cpu_saved -= self._cpu(spare)
        emptied, _ = self._empty_cheapest(_PATIENCE_WITH_A_SPARE)
        pays = self._machines_saved > machines if self._density is None else self._cpu_saved > cpu
        if pays and self._machines_saved >= machines and self._facts[VM_COUNT, spare]:
            return True
        sketch.roll_back(mark)
        del self.served[len(sketch.moves) :]
        self._machines_saved, self._cpu_saved = machines, cpu
        for candidate in emptied:
            heapq.heappush(self._queue, candidate)
        return False

    def _empty_cheapest(self, patience: int) -> tuple[list[_Candidate], list[_Candidate]]:
        """Gives those that were emptied, and those that could not be."""
        sketch, queue = self._sketch, self._queue
        emptied, failed, failures = [], [], 0
        while queue and failures < patience and not self.is_done():
            candidate = heapq.heappop(queue)
            slot, mark = candidate.slot, sketch.mark()
            if not (vms := self._to_move(slot)):
                continue
            if not self._empty(slot, vms):
                sketch.roll_back(mark)
                failed.append(candidate)
                failures += 1
                continue
            moves = len(sketch.moves) - len(self.served)
            cost = moves / self._worth(slot)
            if not candidate.was_tried and queue and cost > queue[0].cost:
                sketch.roll_back(mark)
                heapq.heappush(queue, candidate._replace(cost=cost, was_tried=True))
                continue
            self.served += [slot] * moves
            self._machines_saved += 1
            self._cpu_saved += self._cpu(slot)
            emptied.append(candidate)
            failures = 0
        return emptied, failed

    def _to_move(self, slot: int) -> list[VmChange]:
        """The machine's VMs, largest first. None if one must stay, or has only just come."""
        count = self._facts.item(VM_COUNT, slot)
        if len(self.served) + count > self._budget:
            return []
        vms = self._sketch.movable_on(slot)
        return sorted(vms, key=self._clearing.bulk, reverse=True) if len(vms) == count else []

    def _empty(self, slot: int, vms: list[VmChange]) -> bool:
        self._sketch.close(slot)
        allowed = _FREE_SEARCHES + _SEARCHES_FOR_A_MOVE * len(self.served)
        depth = MAX_DEPTH if self._clearing.searches < allowed else 0
        return all(
            self._clearing.relocate(vm, depth) and len(self._sketch.moves) <= self._budget
            for vm in vms
        )

    def _worth(self, slot: int) -> int:
        """Density counts cores, so then a large machine is worth more moves."""
        return 1 if self._density is None else max(self._cpu(slot), 1)

    def _cpu(self, slot: int) -> int:
        return self._zone.fleet.machines.capacity.item(CPU, slot)

    def _largest_first(self, slot: int) -> tuple[float, int]:
        capacity = self._zone.fleet.machines.capacity[:, slot]
        return -self._clearing.bulk_of(capacity), self._facts.item(SERIAL, slot)
