"""Places the VMs of fenced machines again, in steps, so that other requests are not kept waiting.

What is left to do follows from the zone alone, so a new leader carries on where the last stopped.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from allocator.guard import refusal_for
from allocator.operations import moves
from allocator.operations.group_closure import GroupClosure, by_priority
from allocator.recorder import Recorder, changed
from allocator.requests.creating import MAX_WAITING, Creating
from schemas.inputs import Request
from schemas.keys import key_of
from schemas.ledger import VmChange

_MAX_REPORTED = 20


class Failover:
    def __init__(self, recorder: Recorder, creating: Creating) -> None:
        self._recorder, self._zone, self._creating = recorder, recorder.zone, creating
        self.machines = {name for name, s in self._zone.statuses.items() if s.state == "fenced"}
        """Those whose VMs have yet to be queued."""
        self._queue: list[VmChange] = []
        """The most urgent last."""
        self._closure = GroupClosure((), bool)

    @property
    def has_work(self) -> bool:
        return bool(self.machines or self._queue)

    def step(self, budget: float) -> int:
        """Deals with about that many VMs, and returns how many."""
        if self.machines:
            self._enqueue()
        vms: list[VmChange] = []
        while self._queue and len(vms) < budget:
            if self._is_down(vm := self._queue.pop()):
                vms.append(vm)
        # A member that was left on its dead machine would keep its group tied to that place.
        vms = self._closure.around(vms, self._is_down)
        if vms:
            self._place(vms)
        if not self._queue:
            self._closure = GroupClosure((), bool)
        return len(vms)

    def _is_off(self, machine_id: str) -> bool:
        status = self._zone.statuses.of(machine_id)
        return status.state == "fenced" and not status.failover_held

    def _is_down(self, vm: VmChange) -> bool:
        is_current = self._zone.vms.get(key_of(vm.tenant, vm.vm.vm_id)) is vm
        return is_current and self._is_off(vm.machine_id)

    def _enqueue(self) -> None:
        zone = self._zone
        machines, self.machines = set(filter(self._is_off, self.machines)), set()
        if zone.remnants.sources:
            machines |= self._end_moves()
        queued = {vm.generation: vm for vm in self._queue}
        for machine_id in machines:
            residents = zone.residents_of(machine_id)
            queued.update({vm.generation: vm for vm in residents if vm.vm.on_failure != "stay"})
        self._queue = sorted(queued.values(), key=by_priority, reverse=True)
        self._closure = GroupClosure(self._queue, bool)

    def _end_moves(self) -> set[str]:
        """A move that has lost one end is settled at the other. Returns sources that are off."""
        zone, changes = self._zone, []
        for vm in sorted((zone.vms[key] for key in zone.remnants.sources), key=by_priority):
            if self._is_off(vm.machine_id):
                changes.append(moves.returned(zone, vm))
            elif self._is_off(vm.previous_machine_id) and not self._is_held(vm.machine_id):
                changes.append(replace(moves.arrived(vm), cause="restarted"))
        if changes:
            self._recorder.evacuate(changes)
        return {change.machine_id for change in changes if self._is_off(change.machine_id)}

    def _is_held(self, machine_id: str) -> bool:
        return machine_id in self._zone.statuses.held

    def _place(self, vms: list[VmChange]) -> None:
        homeless: list[tuple[VmChange, str]] = []
        verdict = self._recorder.evacuate(self._fates(vms, homeless))
        lines = [
            f"{change.tenant}/{change.vm.vm_id} is {change.cause}: {reason}"
            for change, reason in homeless[:_MAX_REPORTED]
        ]
        more = [f"and {len(homeless) - len(lines)} more"] if len(homeless) > len(lines) else []
        verdict.reason = "\n".join(lines + more)
        for change, _ in homeless:
            if change.cause == "stranded":
                self._wait(change)

    def _fates(
        self, vms: list[VmChange], homeless: list[tuple[VmChange, str]]
    ) -> Iterator[VmChange]:
        """Each member of a group is out of the way of the others until its own turn has come."""
        may_wait = MAX_WAITING - len(self._zone.waitlist.in_order)
        for vm in vms:
            self._count_in_groups(vm, -1)
        for vm in vms:
            machine_id, reason = self._new_home(vm, explain=len(homeless) < _MAX_REPORTED)
            self._count_in_groups(vm, 1)
            if machine_id:
                yield changed(vm, "restarted", machine_id)
                continue
            waits = vm.vm.on_failure == "wait" and may_wait > 0
            may_wait -= waits
            homeless.append((changed(vm, "stranded" if waits else "lost"), reason))
            yield homeless[-1][0]

    def _count_in_groups(self, vm: VmChange, sign: int) -> None:
        for group in vm.vm.groups:
            self._zone.groups.count(vm.tenant, group, self._zone.fleet.slot_of[vm.machine_id], sign)

    def _new_home(self, vm: VmChange, explain: bool) -> tuple[str, str]:
        """A machine, or else why there is none."""
        if vm.vm.on_failure == "lose":
            return "", "its on_failure is `lose`"
        creating, records = self._creating, self._zone.fleet.records
        try:
            if slots := creating.placer.place([vm]):
                return records[slots[0]].machine_id, ""
            with creating.lower_holds_lifted(vm.priority) as any_lifted:
                if any_lifted and (slots := creating.placer.place([vm])):
                    return records[slots[0]].machine_id, ""
                return "", creating.refusals.of([vm]).reason if explain else ""
        except Exception as error:
            return "", refusal_for(error).reason

    def _wait(self, stranded: VmChange) -> None:
        tenant, request_id = stranded.tenant, f"failover@{stranded.generation}"
        while self._recorder.knows(key_of(tenant, request_id)):  # a tenant may use any id
            request_id += "+"
        request = Request(
            "create",
            request_id,
            tenant,
            (stranded.vm,),
            stranded.priority,
            self._zone.settings.failover_wait_seconds,
            actor="berth",
            reason=f"its machine {stranded.previous_machine_id!r} was fenced",
        )
        self._recorder.record_verdict(request, "waiting", (), "failover", request.reason)
        self._recorder.regrouped.add(tenant)  # so that it is tried at once, and gets its holds
