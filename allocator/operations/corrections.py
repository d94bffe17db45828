"""Records VMs where they were found, and at the size that they have. No host is told to act."""

from msgspec.structs import replace

from allocator.model.leaving import cleared
from allocator.model.zone import Zone, size_of
from allocator.operations import moves
from allocator.operations.adoption import check_is_offered
from allocator.placing.claims import resolve_type
from allocator.placing.placer import largest_first
from allocator.placing.seating import whole_seat
from allocator.recorder import Recorder, changed
from allocator.refusal import Refusal
from allocator.table.trial import Trial
from schemas.inputs import Adoptee, InventoryChange
from schemas.keys import key_of
from schemas.ledger import VmChange


def correct(recorder: Recorder, change: InventoryChange) -> None:
    zone, machine_id = recorder.zone, change.machine_id
    found = [vm for adoptee in change.adoptees if (vm := _as_found(zone, adoptee, machine_id))]
    _seat(zone, found)
    keys = [key_of(vm.tenant, vm.vm.vm_id) for vm in found]
    for waiter in filter(None, map(zone.waitlist.by_vm.get, keys)):
        reason = f"the VM was found on {machine_id!r}"
        recorder.record_verdict(waiter.request, "cancelled", (), "cancelled", reason)
    recorder.record_verdict(change, "applied", found)
    # What was taken for an old copy on this machine is the VM itself.
    copies = [remnant for key in keys for remnant in zone.remnants.by_vm.get(key, ())]
    recorder.note(*(cleared(r) for r in copies if r.copy.machine_id == machine_id))


def _as_found(zone: Zone, adoptee: Adoptee, machine_id: str) -> VmChange | None:
    """None if the zone has it so already."""
    before, given = _on_record(zone, adoptee, machine_id), adoptee.vm
    size = resolve_type(zone, given).size if given.type and not given.size else given.size
    after = changed(before, "corrected", machine_id)
    if size and size != before.vm.size:
        machine = zone.fleet.records[zone.fleet.slot_of[machine_id]]
        after.vm = replace(before.vm, size=size, type=given.type)
        check_is_offered(machine, after.vm, size_of(before))
        if after.seat and after.seat.numa_shares:
            after.seat = replace(after.seat, numa_nodes=(), numa_shares=())
    elif before.machine_id == machine_id:
        return None
    return after


def _on_record(zone: Zone, adoptee: Adoptee, machine_id: str) -> VmChange:
    tenant, vm_id = adoptee.tenant, adoptee.vm.vm_id
    waiter = zone.waitlist.by_vm.get(key_of(tenant, vm_id))
    vm = waiter.stranded.vm if waiter and waiter.stranded else zone.vms.named(tenant, vm_id)
    if vm is None:
        raise Refusal("unknown_vm", f"{moves.not_running(zone, tenant, vm_id).reason}; adopt it")
    if vm.cause == "moving" and machine_id in (vm.machine_id, vm.previous_machine_id):
        reason = f"{vm_id!r} is moving from or to {machine_id!r}; confirm or cancel that first"
        raise Refusal("vm_moving", reason)
    # A failover would follow, and start a second copy.
    if vm.machine_id != machine_id and zone.fleet.state_of(machine_id) == "fenced":
        reason = f"{machine_id!r} is fenced, and so taken to be off; cordon or enable it first"
        raise Refusal("unreachable", reason)
    return vm


def _seat(zone: Zone, found: list[VmChange]) -> None:
    with Trial(zone.table) as trial:
        for vm in found:
            if vm.previous_machine_id:
                trial.take_out(vm)
        for index in largest_first(found):
            vm = found[index]
            vm.seat = whole_seat(zone, vm)
            trial.add_seated(vm, zone.fleet.slot_of[vm.machine_id])
