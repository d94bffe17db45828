"""Makes room for one VM on some machine, by moving as few of that machine's VMs as will do.

A well-packed zone has many small holes and no large one. So a large VM takes the place of smaller
ones, which in turn may take the place of still smaller ones, until each has a hole.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from allocator.defrag.sketch import Sketch
from allocator.engine.lru import Lru
from allocator.hardware.fitting import could_hold, has_seat, parts_matter
from allocator.model.columns import EVERY, NOWHERE, VM_COUNT, Floats, Ints
from allocator.model.zone import size_of
from allocator.placing.limits import Limits
from allocator.table.layout import RUNNING
from allocator.table.trial import Trial
from schemas.ledger import VmChange

# How long a chain of VMs that take each other's places may be.
MAX_DEPTH = 3
# Of the hosts in a pool, a search looks into so many, and then tries the best few of those.
_POOL, _LOOKED_INTO, _TRIED = 2048, 8, 3
_SEARCHES_OF_A_POOL = 256
# The moves that are expected for a VM which itself needs room made.
_CHAIN_COST = 2.5


@dataclass
class _Pool:
    """The most promising hosts for one kind of VM, so that no search reads the whole zone."""

    slots: Ints
    moves: Floats
    """What each would cost: a guess at first, and then what the last look found."""
    searches: int = 0


class Clearing:
    def __init__(self, sketch: Sketch) -> None:
        self._sketch, self._fleet = sketch, sketch.fleet
        self.searches = 0
        self._pools: Lru[_Pool] = Lru(1024)
        capacity = self._fleet.machines.capacity
        self._worth = 1 / np.maximum(capacity.sum(axis=1, dtype=float), 1)
        self._bulks: dict[object, float] = {}

    @cached_property
    def _largest(self) -> Ints:
        """For each machine, the most that one of its movable VMs has of each resource."""
        state, staying = self._sketch.zone.table.state(), self._sketch.staying()
        rows = state.rows[: len(staying)]
        is_movable = (rows["kind"] == RUNNING) & ~staying
        slots, shapes = rows["slot"][is_movable], rows["shape"][is_movable]
        largest = np.zeros_like(state.capacity)
        for resource, amounts in enumerate(state.demands.T):
            np.maximum.at(largest[resource], slots, amounts[shapes])
        return largest

    def bulk_of(self, amounts: Ints) -> float:
        """A size as one number: the sum of its shares of the zone's resources."""
        return float(amounts @ self._worth)

    def bulk(self, vm: VmChange) -> float:
        if (bulk := self._bulks.get(vm.vm.size)) is None:
            bulk = self._bulks[vm.vm.size] = self.bulk_of(self._fleet.demand(size_of(vm)))
        return bulk

    def relocate(self, vm: VmChange, depth: int) -> bool:
        """Moves the VM off its machine, which must be closed. If it cannot, nothing changes."""
        slot = self._sketch.destination(vm)
        if slot == NOWHERE and depth:
            slot = self.clear_for(vm, depth)
        if slot != NOWHERE:
            self._sketch.move(vm, slot)
        return slot != NOWHERE

    def clear_for(self, vm: VmChange, depth: int = MAX_DEPTH) -> int:
        """A machine that now admits the VM. If it gives NOWHERE, nothing has changed."""
        sketch = self._sketch
        self.searches += 1
        for slot, leavers in self._options(vm, depth):
            mark = sketch.mark()
            sketch.close(slot)
            if all(self.relocate(leaver, depth - 1) for leaver in leavers):
                sketch.reopen(slot)
                if sketch.admits(vm, slot):
                    return slot
            sketch.roll_back(mark)
        return NOWHERE

    def _options(self, vm: VmChange, depth: int) -> list[tuple[int, list[VmChange]]]:
        """Hosts, each with the VMs that must leave it. Fewest moves first, then largest hole."""
        limits, demand = self._sketch.limits(vm), self._fleet.demand(size_of(vm))
        pool = self._pool(vm, limits, depth)
        shortfall = self._shortfall(demand, pool.slots)
        usable = np.isfinite(pool.moves) & np.isfinite(shortfall)
        if not self._sketch.may_open:
            usable &= self._fleet.machines.facts[VM_COUNT, pool.slots] > 0
        for limit in limits:
            usable &= limit.mask(self._fleet, pool.slots)
        indexes = np.flatnonzero(usable)
        order = indexes[np.lexsort((shortfall[indexes], pool.moves[indexes]))]
        fits_now: dict[Hashable, bool] = {}
        found: list[tuple[float, float, int, list[VmChange]]] = []
        for looked, index in enumerate(order.tolist()):
            if found and (looked >= _LOOKED_INTO or min(found)[0] <= pool.moves[index]):
                break
            if looked >= 4 * _LOOKED_INTO:
                break
            slot = pool.slots.item(index)
            if not self._sketch.is_no_worse(vm, slot):
                pool.moves[index] = math.inf
                continue
            moves, leavers = self._leavers(vm, slot, depth, fits_now)
            pool.moves[index] = moves
            if moves < math.inf:
                found.append((moves, shortfall[index], slot, leavers))
        return [(slot, leavers) for _, _, slot, leavers in sorted(found)[:_TRIED]]

    def _pool(self, vm: VmChange, limits: Limits, depth: int) -> _Pool:
        engine, confines = self._sketch.engine, [limit for limit in limits if limit.inside]
        key = (vm.vm.size, vm.vm.needs, engine.traits_of(vm), depth > 1, self._sketch.may_open)
        pool = None if confines else self._pools.get(key)
        if pool is None or pool.searches >= _SEARCHES_OF_A_POOL:
            demand, machines = self._fleet.demand(size_of(vm)), self._fleet.machines
            able = could_hold(self._fleet, engine.suitable(vm), size_of(vm), vm.vm.needs)
            if not self._sketch.may_open:
                able &= machines.facts[VM_COUNT] > 0
            for limit in confines:
                able &= limit.mask(self._fleet, EVERY)
            slots = np.flatnonzero(able)
            lacking = np.maximum(demand[:, None] - machines.free[:, slots], 0)
            moves = np.ceil(lacking / np.maximum(self._largest[:, slots], 1e-9)).max(axis=0)
            shortfall = self._shortfall(demand, slots)
            moves[np.isinf(shortfall)] = math.inf
            best = np.lexsort((shortfall, moves))[:_POOL]
            pool = _Pool(slots[best], moves[best])
            if not confines:
                self._pools.put(key, pool)
        pool.searches += 1
        return pool

    def _shortfall(self, demand: Ints, slots: Ints) -> Floats:
        """The share of the VM that does not fit. Infinite on a closed or overfull machine."""
        free = self._fleet.machines.free.take(slots, axis=1)
        shares = np.maximum(demand[:, None] - free, 0) / np.maximum(demand, 1)[:, None]
        return np.where((free < 0).any(axis=0), math.inf, shares.sum(axis=0))

    def _leavers(
        self, newcomer: VmChange, slot: int, depth: int, fits_now: dict[Hashable, bool]
    ) -> tuple[float, list[VmChange]]:
        """The expected moves, and VMs whose leaving makes room for the newcomer."""
        sketch, fleet = self._sketch, self._fleet
        choices: list[tuple[float, float, list[int], VmChange]] = []
        for vm in sketch.movable_on(slot):
            if (fits := fits_now.get(key := (vm.vm.size, vm.vm.needs))) is None:
                fits = fits_now[key] = self._has_a_hole(vm)
            if fits and vm.vm.groups and sketch.destination(vm) in (NOWHERE, slot):
                continue
            if fits or (depth > 1 and self.bulk(vm) < self.bulk(newcomer)):
                amounts = fleet.demand(size_of(vm)).tolist()
                choices.append((1 if fits else _CHAIN_COST, self.bulk(vm), amounts, vm))
        choices.sort(key=lambda choice: choice[:2])
        wanted = fleet.demand(size_of(newcomer)).tolist()
        free = fleet.machines.free[:, slot].tolist()
        lacking = {r: wanted[r] - free[r] for r in range(len(free)) if wanted[r] > free[r]}
        total, leavers = 0.0, []
        while lacking:
            # The most of what is lacking for each move, and among equals the smallest VM.
            gains = [
                sum(min(amounts[r] / n, 1) for r, n in lacking.items()) / cost
                for cost, _, amounts, _ in choices
            ]
            if not any(gains):
                return math.inf, []
            cost, _, amounts, vm = choices.pop(gains.index(max(gains)))
            lacking = {r: n - amounts[r] for r, n in lacking.items() if n > amounts[r]}
            total += cost
            leavers.append(vm)
        if parts_matter(fleet, newcomer.vm.needs):
            costs = {vm.generation: cost for cost, _, _, vm in choices}
            more = self._for_a_seat(newcomer, slot, leavers, [vm for *_, vm in choices])
            if more is None:
                return math.inf, []
            total, leavers = total + sum(costs[vm.generation] for vm in more), leavers + more
        return total, sorted(leavers, key=self.bulk, reverse=True)

    def _has_a_hole(self, vm: VmChange) -> bool:
        slot = self._sketch.engine.best(vm)
        return slot != NOWHERE and self._sketch.is_no_worse(vm, slot)

    def _for_a_seat(
        self, newcomer: VmChange, slot: int, leavers: list[VmChange], others: list[VmChange]
    ) -> list[VmChange] | None:
        """Those of the others that must leave too. The earlier are the cheaper to move."""
        fits, needed = (
            partial(has_seat, self._fleet, slot, size_of(newcomer), newcomer.vm.needs),
            [],
        )
        with Trial(self._sketch.zone.table) as trial:
            rows = [trial.take_out(vm) for vm in (*leavers, *others)]
            if not fits():
                return None
            for vm, row in zip(others[::-1], rows[::-1], strict=False):
                trial.put_back(row)
                if not fits():
                    trial.lift([row])
                    needed.append(vm)
        return needed
