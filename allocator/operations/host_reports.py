"""What hosts say of the generations that they have acted on."""

from allocator.model.columns import NOWHERE
from allocator.model.leaving import cleared
from allocator.operations import moves
from allocator.operations.health import Health
from allocator.placing.holds import lift_holds
from allocator.placing.seating import give_seats
from allocator.recorder import Recorder, changed
from allocator.refusal import Refusal
from allocator.requests.creating import Creating
from allocator.table.trial import Trial
from allocator.waiting import stranding
from schemas.inputs import InventoryChange
from schemas.keys import key_of
from schemas.ledger import VmChange
from schemas.settings import Setting


class HostReports:
    def __init__(self, recorder: Recorder, creating: Creating, health: Health) -> None:
        self._recorder, self._zone = recorder, recorder.zone
        self._creating, self._health = creating, health

    def note_host(self) -> None:
        """Where hosts answer, room is held until they do, unless an operator has said otherwise."""
        if self._zone.settings.confirm_release is None:
            self._recorder.note(Setting("confirm_release", "true"))

    def started(self, answer: InventoryChange) -> None:
        vm = self._vm_on_host(answer, or_its_source=False)
        self._recorder.record_verdict(
            answer, "applied", [moves.arrived(vm)] if vm.cause == "moving" else []
        )
        self._health.forgive(answer.machine_id)
        if vm.cause != "moving":  # a zone with no dispatcher has its moves confirmed by hand
            self.note_host()

    def start_failed(self, answer: InventoryChange) -> None:
        vm = self._vm_on_host(answer, or_its_source=True)
        if vm.cause == "moving":
            self._recorder.record_verdict(answer, "applied", [moves.returned(self._zone, vm)])
        elif vm.vm.failure_action == "stay" and vm.vm.has_disk and not vm.unstarted:
            self._recorder.record_verdict(answer, "applied", reason="the VM stays with its disk")
        else:
            change = self._placed_again(vm)
            self._recorder.record_verdict(answer, "applied", [change], reason=change.reason)
            stranding.wait(self._recorder, change)
        if answer.machine_id == vm.machine_id and not answer.vm_at_fault:
            self._health.count_failure(answer.machine_id)
        self.note_host()

    def stopped(self, answer: InventoryChange) -> None:
        ref = answer.vm
        assert ref is not None
        ended = [
            remnant
            for remnant in self._zone.remnants.by_vm.get(key_of(ref.tenant, ref.vm_id), ())
            if remnant.copy.machine_id == answer.machine_id
            and remnant.kind != "source"
            and ref.generation in (0, remnant.generation)
        ]
        if not ended:
            raise Refusal("stale", "no such copy of the VM waits to be stopped on that machine")
        self._recorder.record_verdict(answer, "applied")
        self._recorder.note(*map(cleared, sorted(ended, key=lambda remnant: remnant.generation)))
        self.note_host()

    def _vm_on_host(self, answer: InventoryChange, or_its_source: bool) -> VmChange:
        vm = moves.named_vm(self._zone, answer.vm)
        is_source = vm.cause == "moving" and answer.machine_id == vm.previous_machine_id
        if answer.machine_id != vm.machine_id and not (or_its_source and is_source):
            raise Refusal("stale", f"the VM belongs on {vm.machine_id!r}")
        return vm

    def _placed_again(self, vm: VmChange) -> VmChange:
        earlier = vm.failed_on if vm.cause in ("restarted", "placed") else ()
        failed_on = (*earlier, vm.machine_id)
        try:
            if len(failed_on) >= self._zone.settings.start_attempts:
                raise Refusal("start_failed", f"it failed to start on {len(failed_on)} machines")
            change = self._on_another_machine(vm, failed_on)
        except Exception as error:
            if vm.vm.on_failure == "lose" and not isinstance(error, Refusal):
                raise  # it cannot wait, and a fault must not cost it
            change = stranding.homeless(vm, self._recorder.refusal_for(error).reason)
        change.failed_on, change.unstarted = failed_on, vm.unstarted
        return change

    def _on_another_machine(self, vm: VmChange, failed_on: tuple[str, ...]) -> VmChange:
        with Trial(self._zone.table) as trial:
            lift_holds(self._zone, trial, vm.priority, [vm])
            trial.take_out(vm)
            slot = self._creating.placer.choose(vm, moves.excluding(self._zone, failed_on))
            if slot == NOWHERE:
                raise Refusal("start_failed", "no machine on which it has not failed can take it")
            restart = changed(vm, "restarted", self._zone.fleet.records[slot].machine_id)
            give_seats(self._zone, [restart], [slot])
        return restart
