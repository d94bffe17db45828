"""Plans the moves that mend a flaw, or make it smaller. None makes another one worse."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from allocator.defrag.clearing import Clearing
from allocator.defrag.sketch import Sketch
from allocator.defrag.whole_groups import move_whole, together_groups
from allocator.flaws.groups import crowded_among, strays_of
from allocator.flaws.misfits import misfits_on, slots_with_misfits, unmet_need, unmet_preference
from allocator.flaws.overfull import lift_rows_on, shortfall_on
from allocator.flaws.tracker import Flaws
from allocator.model.columns import NOWHERE, PRESENT, SCOPE_ROWS
from allocator.model.groups import GroupKey
from allocator.model.members import rows_in_groups
from allocator.placing.limits import Limit, Limits
from allocator.table.layout import HELD, LEAVING, RESERVED
from allocator.table.trial import Trial
from schemas.ledger import VmChange

# A group is given up for now once so many of its members have found no better place.
_PATIENCE = 16


class Repairing:
    def __init__(self, sketch: Sketch, budget: int) -> None:
        """`budget` is for all of the sketch's moves."""
        self._sketch, self._zone, self._budget = sketch, sketch.zone, budget
        self._clearing = Clearing(sketch)

    def tasks(self, flaws: Flaws) -> Iterator[tuple[Hashable, Callable[[], None]]]:
        """Each with a name for its flaw, the gravest first. `flaws` has had its look."""
        zone = self._zone
        yield from ((("overfull", slot), partial(self.relieve, slot)) for slot in flaws.overfull)
        for slot in sorted(flaws.with_misfits):
            yield ("unsuitable", slot), partial(self._rehouse_misfits, slot)
        for keys in flaws.groups.values():
            yield from ((key, partial(self._mend_group, key)) for key in sorted(keys))
        present = zone.fleet.machines.facts[PRESENT] > 0
        for slot in sorted(slots_with_misfits(zone, present, unmet_preference)):
            yield ("preferred", slot), partial(self._grant_preferences, slot)

    def relieve(self, slot: int) -> None:
        """Moves few VMs off an overfull machine: of those that help most, the smallest."""
        sketch, hopeless = self._sketch, set[int]()
        sketch.is_urgent, sketch.serving = True, slot
        while helpful := [vm for vm in self._most_helpful(slot) if vm.generation not in hopeless]:
            if not self._relocate(helpful[0]):
                hopeless.add(helpful[0].generation)
        sketch.is_urgent = False

    def _most_helpful(self, slot: int) -> list[VmChange]:
        zone, ranked = self._zone, []
        with Trial(zone.table) as trial:
            for kind in (HELD, LEAVING, RESERVED):  # none is there for long
                lift_rows_on(zone, trial, [slot], kind)
            lacking, mark = shortfall_on(zone.fleet, slot), trial.mark()
            for vm in self._sketch.movable_on(slot) if lacking.any() else ():
                trial.take_out(vm)
                gain = ((lacking - shortfall_on(zone.fleet, slot)) / np.maximum(lacking, 1)).sum()
                trial.roll_back(mark)
                ranked += [(-gain, self._clearing.bulk(vm), vm.generation, vm)] * bool(gain > 0)
        return [vm for *_, vm in sorted(ranked)]

    def _rehouse_misfits(self, slot: int) -> None:
        sketch = self._sketch
        sketch.is_urgent, sketch.serving = True, slot
        for vm, _ in list(misfits_on(self._zone, slot, unmet_need)):
            if self._is_movable(vm):
                self._relocate(vm)
        sketch.is_urgent = False

    def _grant_preferences(self, slot: int) -> None:
        sketch = self._sketch
        sketch.serving = slot
        for vm, _ in list(misfits_on(self._zone, slot, unmet_preference)):
            if self._is_movable(vm) and (needs := vm.vm.needs) and self._has_budget():
                wanting = replace(
                    vm.vm, needs=replace(needs, requires=needs.requires + needs.prefers)
                )
                if (to := sketch.destination(replace(vm, vm=wanting))) != NOWHERE:
                    sketch.move(vm, to)

    def _mend_group(self, key: GroupKey) -> None:
        sketch, members = self._sketch, self._zone.groups.members[key]
        if self._zone.remnants.moves_of[key]:
            return  # it counts at both ends, so its state is not yet known
        sketch.is_urgent, failures = members.group.hard, 0
        domains = sorted(members.by_domain, key=lambda domain: (-members.by_domain[domain], domain))
        is_together = members.group.rule == "together"
        home = [Limit("together", key[1], members.group.scope, {domains[0]}, inside=True)]
        mark = sketch.mark()
        for vm in self._strays(key, domains[1:] if is_together else domains):
            failures += not self._move_if_better(vm, key, home if is_together else [])
            if failures == _PATIENCE or not strays_of(sketch.placer.limiter, key):
                break
        if is_together and failures:
            sketch.roll_back(mark)
            move_whole(sketch, key, self._budget - len(sketch.moves))
        sketch.is_urgent = False

    def _strays(self, key: GroupKey, domains: list[int]) -> Iterator[VmChange]:
        """The members in domains that are too crowded as it gets to them, the smallest first."""
        zone, limiter = self._zone, self._sketch.placer.limiter
        rows, scope = rows_in_groups(zone, key[0], [key[1]]), zone.groups.members[key].group.scope
        homes = zone.fleet.machines.facts[SCOPE_ROWS[scope], zone.table.state().rows["slot"][rows]]
        for domain in crowded_among(limiter, key, domains):
            here = map(zone.table.vm, rows[homes == domain].tolist())
            for vm in sorted(here, key=lambda vm: (self._clearing.bulk(vm), vm.generation)):
                if crowded_among(limiter, key, [domain]):
                    yield vm

    def _move_if_better(self, vm: VmChange, key: GroupKey, also: Limits) -> bool:
        sketch, limiter = self._sketch, self._sketch.placer.limiter
        if not (self._is_movable(vm) and self._has_budget()):
            return False
        before, mark = strays_of(limiter, key), sketch.mark()
        sketch.serving = source = self._zone.fleet.slot_of[vm.machine_id]
        sketch.close(source)
        slot = sketch.destination(vm, also)
        sketch.roll_back(mark)
        if slot != NOWHERE:
            sketch.move(vm, slot)
            if strays_of(limiter, key) < before:
                return True
            sketch.roll_back(mark)
        return False

    def _relocate(self, vm: VmChange) -> bool:
        sketch, source = self._sketch, self._zone.fleet.slot_of[vm.machine_id]
        mark, left = sketch.mark(), self._budget - len(sketch.moves)
        sketch.close(source)
        has_moved = self._clearing.relocate(vm, depth=1) or any(
            move_whole(sketch, key, left) for key in together_groups(vm)
        )
        if has_moved and len(sketch.moves) <= self._budget:
            sketch.reopen(source)
            return True
        sketch.roll_back(mark)
        return False

    def _is_movable(self, vm: VmChange) -> bool:
        movable = self._sketch.movable_on(self._zone.fleet.slot_of[vm.machine_id])
        return any(other.generation == vm.generation for other in movable)

    def _has_budget(self) -> bool:
        return len(self._sketch.moves) < self._budget
