"""Carries out a failover that was planned as a whole. Spot VMs and holds make way for it."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from allocator.headroom.rescue import Restarts
from allocator.model.zone import Zone
from allocator.placing.plan import Plan
from allocator.recorder import changed
from allocator.refusal import Refusal
from allocator.requests.creating import Creating, evictions
from allocator.reserving.lending import make_way
from allocator.table.layout import HELD, RESERVED
from allocator.table.trial import Trial
from schemas.keys import key_of
from schemas.ledger import VmChange


class PlannedRestarts:
    def __init__(self, zone: Zone, creating: Creating) -> None:
        self._zone, self._creating, self._limiter = zone, creating, creating.placer.limiter
        self.places = Restarts()
        self._late: dict[int, VmChange] = {}
        """Those whose room other VMs have yet to leave."""
        self._own_holds: set[int] = set()

    def in_turn(self, vms: Sequence[VmChange]) -> Iterator[VmChange]:
        """Those that can start at once, the late ones, and then those that the plan leaves out."""
        by_generation = {vm.generation: vm for vm in vms}
        for vm in (by_generation[each] for each in self.places if each in by_generation):
            victims, waits = self._way_for(vm)
            # A `spread` group may be even in the plan only with a member that is late.
            waits |= not self._limiter.admits(vm, self.places[vm.generation][0])
            if waits or (victims and self._zone.settings.confirm_release):
                self._late[vm.generation] = vm
            else:
                yield vm
        yield from list(self._late.values())
        yield from (vm for vm in vms if vm.generation not in self.places)

    def restart(self, vm: VmChange) -> list[VmChange]:
        """Any evictions, and then the restart. A late one takes free room if it can, or raises."""
        restart, victims = self._as_planned(vm), list[VmChange]()
        if vm.generation not in self._late:
            victims, _ = self._way_for(vm)
        elif (slots := self._in_free_room(restart, vm)) and self._limiter.admits(vm, slots[0]):
            restart.machine_id = self._zone.fleet.records[slots[0]].machine_id
            del self._late[vm.generation]
        else:
            raise Refusal("preempting", "it waits for hosts to stop other VMs")
        return [*evictions(victims), restart]

    def evict_for_the_rest(self) -> None:
        """Call it once the late ones wait as stranded VMs. That ends the plan."""
        for vm in self._late.values():
            if waiter := self._zone.waitlist.by_vm.get(key_of(vm.tenant, vm.vm.vm_id)):
                plan = Plan([self.places[vm.generation][0]], self._way_for(vm)[0], waits=True)
                self._creating.carry_out(waiter.request, [self._as_planned(vm)], plan)
                self._own_holds.update(waiter.hold_rows)
        self.places, self._late, self._own_holds = Restarts(), {}, set()

    def _as_planned(self, vm: VmChange) -> VmChange:
        slot, seat = self.places[vm.generation]
        machine_id = self._zone.fleet.records[slot].machine_id
        return replace(changed(vm, "restarted", machine_id), seat=seat)

    def _way_for(self, vm: VmChange) -> tuple[list[VmChange], bool]:
        slot, _ = self.places[vm.generation]
        holds = set(self._zone.table.rows_on(slot, HELD).tolist()) - self._own_holds
        earmarks = self._zone.table.rows_on(slot, RESERVED).tolist()
        return make_way(self._zone, self._as_planned(vm), slot, list(holds), earmarks)

    def _in_free_room(self, restart: VmChange, vm: VmChange) -> list[int] | None:
        with Trial(self._zone.table) as trial:
            for other in (other for other in self._late.values() if other is not vm):
                trial.add_seated(self._as_planned(other), self.places[other.generation][0])
            slots = self._creating.placer.place([restart])
            return slots and self._creating.settled([restart], slots).slots
