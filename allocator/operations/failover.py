"""Places the VMs of fenced machines again, in steps, so that other requests are not kept waiting.

What is left to do follows from the zone alone, so a new leader carries on where the last stopped.
"""

from collections.abc import Hashable, Iterator, Sequence

from msgspec.structs import replace

from allocator.duties import FAILOVERS
from allocator.headroom.rehearsal import by_urgency
from allocator.headroom.rescue import Rescue
from allocator.operations import moves
from allocator.operations.group_closure import GroupClosure, by_priority
from allocator.operations.planned_restarts import PlannedRestarts
from allocator.placing.holds import FIRST, lift_holds
from allocator.placing.limits import is_free_to_roam
from allocator.placing.seating import give_seats
from allocator.recorder import Recorder, changed
from allocator.refusal import Refusal
from allocator.requests.creating import Creating, evictions
from allocator.table.layout import GROUPS, LISTED, PLACED
from allocator.table.trial import Trial
from allocator.waiting import stranding
from schemas.ledger import VmChange


class Failover:
    def __init__(self, recorder: Recorder, creating: Creating) -> None:
        self._recorder, self._zone, self._creating = recorder, recorder.zone, creating
        self.machines = {name for name, s in self._zone.statuses.items() if s.state == "fenced"}
        """Those whose VMs have yet to be queued."""
        self._queue: list[VmChange] = []
        """The most urgent last."""
        self._closure = GroupClosure((), bool)
        self.rescue = Rescue(creating.headroom, creating.placer, creating.preemption)
        self._planned = PlannedRestarts(recorder.zone, creating)

    @property
    def has_work(self) -> bool:
        return bool(self.machines or self._queue)

    def step(self, budget: float) -> int:
        """Deals with about that many VMs, and returns how many."""
        if self.machines:
            self._enqueue()
            self._plan()
        vms: list[VmChange] = []
        while self._queue and (len(vms) < budget or self._planned.places):
            if self._is_down(vm := self._queue.pop()):
                vms.append(vm)
        # A member that was left on its dead machine would keep its group tied to that place.
        vms = self._closure.around(vms, self._is_down)
        if vms:
            self._place(sorted(vms, key=by_urgency))
        if not self._queue:
            self._closure = GroupClosure((), bool)
        return len(vms)

    def _is_off(self, machine_id: str) -> bool:
        status = self._zone.statuses.of(machine_id)
        is_due = status.state == "fenced" and not status.failover_held
        return is_due and self._recorder.duties.allows((*FAILOVERS, machine_id))

    def _is_down(self, vm: VmChange) -> bool:
        return self._is_off(vm.machine_id) and self._zone.vms.is_current(vm)

    def _enqueue(self) -> None:
        zone = self._zone
        machines, self.machines = set(filter(self._is_off, self.machines)), set()
        if zone.remnants.sources:
            machines |= self._end_moves()
        queued = {vm.generation: vm for vm in self._queue}
        for machine_id in machines:
            residents = zone.residents_of(machine_id)
            queued.update({vm.generation: vm for vm in residents if vm.vm.failure_action != "stay"})
        self._queue = sorted(queued.values(), key=by_urgency, reverse=True)
        self._closure = GroupClosure(self._queue, bool)

    def _plan(self) -> None:
        try:
            self._planned.places = self.rescue.plan([*filter(self._is_down, self._queue)])
        except Exception as error:
            self._recorder.refusal_for(error)  # each VM is still tried by itself

    def _end_moves(self) -> set[str]:
        """A move that has lost one end is settled at the other. Returns sources that are off."""
        zone, changes = self._zone, []
        for vm in sorted((zone.vms[key] for key in zone.remnants.sources), key=by_priority):
            if self._is_off(vm.machine_id):
                changes.append(moves.returned(zone, vm))
            elif vm.vm.has_disk and vm.vm.failure_action == "stay":
                pass  # only the destination can say whether the disk has come whole
            elif self._is_off(vm.previous_machine_id) and not self._is_held(vm.machine_id):
                changes.append(replace(moves.arrived(vm), cause="restarted"))
        if changes:
            self._recorder.evacuate(changes)
        return {change.machine_id for change in changes if self._is_off(change.machine_id)}

    def _is_held(self, machine_id: str) -> bool:
        return machine_id in self._zone.statuses.held

    def _place(self, vms: list[VmChange]) -> None:
        homeless: list[VmChange] = []
        self._recorder.evacuate(self._fates(vms, homeless))
        for change in homeless:
            self._recorder.duties.current = (*FAILOVERS, change.previous_machine_id)
            stranding.wait(self._recorder, change)
        self._planned.evict_for_the_rest()

    def _fates(self, vms: list[VmChange], homeless: list[VmChange]) -> Iterator[VmChange]:
        """Each member of a group is out of the way of the others until its own turn has come."""
        refusals: dict[Hashable, Refusal] = {}
        table = self._zone.table
        for vm in vms:
            if vm.vm.groups:  # its change replaces its row
                table.set_effects(table.find(vm.tenant, vm.vm.vm_id), PLACED & ~GROUPS | LISTED)
        for vm in self._planned.in_turn(vms):
            self._recorder.duties.current = (*FAILOVERS, vm.machine_id)
            try:
                changes = self._restart(vm, refusals)
            except Exception as error:
                cause = self._recorder.refusal_for(error).reason
                changes = [stranding.homeless(vm, f"{vm.machine_id!r} was fenced; {cause}")]
            homeless += [change for change in changes if not change.machine_id]
            yield from changes

    def _restart(self, vm: VmChange, refusals: dict[Hashable, Refusal]) -> list[VmChange]:
        """Any evictions, and then the restart. `refusals` has what was refused in this step."""
        if vm.vm.on_failure == "lose":
            raise Refusal("lose", "its on_failure is `lose`")
        if vm.generation in self._planned.places:
            return self._planned.restart(vm)
        creating = self._creating
        kind = (vm.vm.size, vm.vm.needs, vm.priority, creating.placer.engine.traits_of(vm))
        if is_free_to_roam(vm) and kind in refusals:
            raise refusals[kind].with_traceback(None)
        if slots := creating.placer.place([vm]):
            return self._changes(vm, slots)
        if shifted := creating.shifting.plan([replace(vm)]):
            self._recorder.note(*shifted.earmarks)
            if slots := creating.placer.place([vm]):
                return self._changes(vm, slots)
        with Trial(self._zone.table) as trial:
            # It has been running, so it goes ahead of all that wait at its own priority.
            any_lifted = lift_holds(self._zone, trial, vm.priority, [vm], FIRST)
            if any_lifted and (slots := creating.placer.place([vm])):
                return self._changes(vm, slots)
            # Victims that get notice are evicted once it waits.
            if not self._zone.settings.confirm_release and (plan := creating.preemption.plan([vm])):
                refusals.clear()
                return self._changes(vm, *plan)
            refusal = creating.refusals.of([vm])
        if is_free_to_roam(vm):
            refusals[kind] = refusal
        raise refusal

    def _changes(
        self, vm: VmChange, slots: list[int], victims: Sequence[VmChange] = ()
    ) -> list[VmChange]:
        restart = changed(vm, "restarted", self._zone.fleet.records[slots[0]].machine_id)
        give_seats(self._zone, [restart], slots, victims)
        return [*evictions(victims), restart]
