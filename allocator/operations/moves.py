"""Starting and ending moves, and the limits on how many are in flight."""

from collections import Counter
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from allocator.model.columns import NOWHERE
from allocator.model.zone import Zone
from allocator.placing.funnel import refusal_on
from allocator.placing.limits import Limit, domains_of
from allocator.placing.seating import give_seats, whole_seat
from allocator.recorder import Recorder, changed
from allocator.refusal import Refusal
from allocator.requests.creating import Creating
from allocator.table.trial import Trial
from schemas.inputs import InventoryChange
from schemas.keys import key_of
from schemas.ledger import Cause, VmChange
from schemas.model import OUT_OF_TOUCH


def not_migratable(vm: VmChange) -> Refusal:
    if vm.vm.migratable is None:
        return Refusal("not_migratable", "the VM has a local disk, and is not marked migratable")
    return Refusal("not_migratable", "the VM is not migratable")


def not_running(zone: Zone, tenant: str, vm_id: str) -> Refusal:
    waiter = zone.waitlist.by_vm.get(key_of(tenant, vm_id))
    if waiter and waiter.stranded:
        return Refusal("unknown_vm", f"{vm_id!r} has no machine, and waits to be placed again")
    return Refusal("unknown_vm", f"the tenant {tenant!r} has no VM {vm_id!r} in this zone")


def named_vm(zone: Zone, change: InventoryChange) -> VmChange:
    """The running VM that the change is about, if it is still at that generation."""
    ref = change.vm
    assert ref is not None
    vm = zone.vms.get(key_of(ref.tenant, ref.vm_id))
    if vm is None:
        refusal = not_running(zone, ref.tenant, ref.vm_id)
        raise Refusal("stale", refusal.reason) if ref.generation else refusal
    if ref.generation not in (0, vm.generation):
        raise Refusal("stale", f"the VM is at generation {vm.generation}, not {ref.generation}")
    return vm


def moving(zone: Zone, vms: Sequence[VmChange], slots: Sequence[int]) -> list[VmChange]:
    """Call it in the trial in which the slots were found."""
    cause: Cause = "moving" if zone.settings.confirm_moves else "moved"
    machine_ids = (zone.fleet.records[slot].machine_id for slot in slots)
    changes = [changed(vm, cause, next(machine_ids)) for vm in vms]
    give_seats(zone, changes, slots)
    return changes


def arrived(vm: VmChange) -> VmChange:
    change = changed(vm, "moved", vm.machine_id)
    change.previous_machine_id = vm.previous_machine_id
    return change


def returned(zone: Zone, vm: VmChange) -> VmChange:
    """As it was before the move, which may have been a resize."""
    source = zone.remnants.sources[key_of(vm.tenant, vm.vm.vm_id)].copy
    failed_on = (*vm.failed_on, vm.machine_id)
    back = replace(changed(vm, "returned", source.machine_id), vm=source.vm, failed_on=failed_on)
    back.seat = whole_seat(zone, source)
    return back


def excluding(zone: Zone, machine_ids: Collection[str]) -> list[Limit]:
    domains = domains_of(zone.fleet, machine_ids)
    return [Limit("apart", "", "machine", domains, inside=False)] if domains else []


def busy_machines(zone: Zone) -> list[str]:
    limit = zone.settings.moves_per_machine if zone.settings.confirm_moves else None
    return [name for name, moves in zone.remnants.moves_at.items() if limit and moves >= limit]


def limit_in_the_way(zone: Zone, vms: Sequence[VmChange], to: Sequence[str] = ()) -> str:
    """The setting that these moves would exceed. VMs that move together may, if none other does."""
    settings, remnants = zone.settings, zone.remnants
    if not settings.confirm_moves:
        return ""
    ends = Counter([*(vm.machine_id for vm in vms), *to])
    groups = {(vm.tenant, group.name) for vm in vms for group in vm.vm.groups}
    counts = [
        ("moves_per_zone", len(remnants.sources), len(vms)),
        *(("moves_per_machine", remnants.moves_at[name], added) for name, added in ends.items()),
        *(("moves_per_group", remnants.moves_of[group], 1) for group in groups),
    ]
    for setting, in_flight, added in counts:
        if in_flight and in_flight + added > getattr(settings, setting):
            return setting
    return ""


def move(recorder: Recorder, creating: Creating, change: InventoryChange) -> None:
    zone, placer = recorder.zone, creating.placer
    vm = named_vm(zone, change)
    check_free_to_move(zone, vm)
    if not (vm.vm.may_move or (change.with_disk and vm.vm.migratable is None)):
        raise not_migratable(vm)
    if change.machine_id == vm.machine_id:
        raise Refusal("invalid", f"the VM is already on {vm.machine_id!r}")
    with Trial(zone.table) as trial:
        trial.take_out(vm)
        if change.machine_id:
            slot = zone.fleet.slot_of[change.machine_id]
            if refusal := refusal_on(placer, vm, slot):
                raise refusal
        else:
            slot = placer.choose(vm, excluding(zone, [vm.machine_id, *busy_machines(zone)]))
            if slot == NOWHERE:
                slot = placer.choose(vm, excluding(zone, [vm.machine_id]))
            if slot == NOWHERE:
                raise Refusal("no_other_machine", "no other machine can take the VM")
        (departure,) = moving(zone, [vm], [slot])
    if setting := limit_in_the_way(zone, [vm], [departure.machine_id]):
        limit = getattr(zone.settings, setting)
        raise Refusal("too_many_moves", f"{setting} is {limit}, and that many are in flight")
    recorder.record_verdict(change, "applied", [departure])


def check_free_to_move(zone: Zone, vm: VmChange) -> None:
    if vm.cause == "moving":
        raise Refusal("vm_moving", f"the VM is moving to {vm.machine_id!r}")
    if (state := zone.fleet.state_of(vm.machine_id)) in OUT_OF_TOUCH:
        raise Refusal("unreachable", f"its machine is {state}, so it may not be moved")


def cancel_move(recorder: Recorder, change: InventoryChange) -> None:
    zone = recorder.zone
    vm = named_vm(zone, change)
    if vm.cause != "moving":
        raise Refusal("not_moving", "the VM is not moving")
    if zone.fleet.state_of(vm.machine_id) == "unreachable":
        reason = f"the VM may already run on {vm.machine_id!r}, which is unreachable; fence it"
        raise Refusal("unreachable", reason)
    recorder.record_verdict(change, "applied", [returned(zone, vm)])
