"""Starting and ending moves, and the limits on how many are in flight."""

from collections import Counter
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from allocator.model.columns import NOWHERE
from allocator.model.zone import Zone
from allocator.placing.funnel import refusal_on
from allocator.placing.limits import Limit, domains_of
from allocator.placing.placer import Placer, largest_first
from allocator.placing.seating import give_seats, whole_seat
from allocator.recorder import Recorder, changed
from allocator.refusal import Refusal
from allocator.requests.creating import Creating
from allocator.table.layout import KEEPS_EVEN, PLACED
from allocator.table.trial import Trial
from schemas.inputs import InventoryChange, VmRef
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


def named_vm(zone: Zone, ref: VmRef | None) -> VmChange:
    """The running VM, if it is still at that generation."""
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
    vms = [named_vm(zone, ref) for ref in (change.vm, *(each.vm for each in change.companions))]
    to = [change.machine_id, *(each.machine_id for each in change.companions)]
    for vm, machine_id in zip(vms, to, strict=True):
        check_free_to_move(zone, vm)
        if not (vm.vm.may_move or (change.with_disk and vm.vm.migratable is None)):
            raise not_migratable(vm)
        if machine_id == vm.machine_id:
            raise Refusal("invalid", f"the VM is already on {vm.machine_id!r}")
        if machine_id and machine_id not in zone.fleet.slot_of:
            raise Refusal("unknown_machine", f"the zone has no machine {machine_id!r}")
    if vms[1:] and not set.intersection(*map(_together_groups, vms)):
        raise Refusal("invalid", "only members of one `together` group move at once")
    if change.machine_id:
        departures = checked_moves(placer, vms, [zone.fleet.slot_of[name] for name in to])
    else:
        departures = _to_the_best_machine(placer, vms[0])
    if setting := limit_in_the_way(zone, vms, [each.machine_id for each in departures]):
        limit = getattr(zone.settings, setting)
        raise Refusal("too_many_moves", f"{setting} is {limit}, and that many are in flight")
    recorder.record_verdict(change, "applied", departures)


def checked_moves(placer: Placer, vms: Sequence[VmChange], slots: Sequence[int]) -> list[VmChange]:
    """Several that start at once keep each other out of their sources, as they will in flight."""
    with Trial(placer.zone.table) as trial:
        for vm in vms:
            trial.take_out(vm, KEEPS_EVEN if vms[1:] else PLACED)
        mark = trial.mark()
        for index in largest_first(vms):
            if refusal := refusal_on(placer, vms[index], slots[index]):
                raise refusal
            trial.add(vms[index], slots[index])
        trial.roll_back(mark)
        return moving(placer.zone, vms, slots)


def _to_the_best_machine(placer: Placer, vm: VmChange) -> list[VmChange]:
    zone = placer.zone
    with Trial(zone.table) as trial:
        trial.take_out(vm)
        slot = placer.choose(vm, excluding(zone, [vm.machine_id, *busy_machines(zone)]))
        if slot == NOWHERE:
            slot = placer.choose(vm, excluding(zone, [vm.machine_id]))
        if slot == NOWHERE and vm.vm.needs and vm.vm.needs.machine_id == vm.machine_id:
            raise Refusal("pinned", f"the VM is pinned to {vm.machine_id!r}")
        if slot == NOWHERE:
            raise Refusal("no_other_machine", "no other machine can take the VM")
        return moving(zone, [vm], [slot])


def _together_groups(vm: VmChange) -> set[tuple[str, str]]:
    return {(vm.tenant, group.name) for group in vm.vm.groups if group.rule == "together"}


def check_free_to_move(zone: Zone, vm: VmChange) -> None:
    if vm.cause == "moving":
        raise Refusal("vm_moving", f"the VM is moving to {vm.machine_id!r}")
    if (state := zone.fleet.state_of(vm.machine_id)) in OUT_OF_TOUCH:
        raise Refusal("unreachable", f"its machine is {state}, so it may not be moved")


def cancel_move(recorder: Recorder, change: InventoryChange) -> None:
    zone = recorder.zone
    vm = named_vm(zone, change.vm)
    if vm.cause != "moving":
        raise Refusal("not_moving", "the VM is not moving")
    if zone.fleet.state_of(vm.machine_id) == "unreachable":
        reason = f"the VM may already run on {vm.machine_id!r}, which is unreachable; fence it"
        raise Refusal("unreachable", reason)
    recorder.record_verdict(change, "applied", [returned(zone, vm)])
