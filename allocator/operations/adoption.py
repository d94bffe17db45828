"""Takes in VMs that already run. They are facts, so no rule can refuse them."""

from msgspec.structs import replace

from allocator.model.fleet import usable_amounts
from allocator.model.zone import Zone
from allocator.placing.claims import check_groups_agree, resolve_type
from allocator.recorder import Recorder
from allocator.refusal import Refusal
from schemas.inputs import Adoptee, InventoryChange
from schemas.keys import key_of
from schemas.ledger import VmChange
from schemas.model import Machine, Resources, Vm
from schemas.units import amounts_of

_MAX_REPORTED = 20


def adopt(recorder: Recorder, change: InventoryChange) -> None:
    zone, slot = recorder.zone, recorder.zone.fleet.slot_of.get(change.subject)
    machine = change.machine if slot is None else zone.fleet.records[slot]
    assert machine is not None
    changes, notes = [], []
    for adoptee in change.adoptees:
        key = key_of(adoptee.tenant, adoptee.vm.vm_id)
        if known := zone.vms.get(key):
            if known.machine_id != machine.machine_id:
                notes.append(f"{key} is left on {known.machine_id!r}")
        elif key in zone.waitlist.by_vm or key in zone.remnants.by_vm:
            notes.append(f"{key} is not adopted, since it waits for room or is to be stopped")
        else:
            changes.append(_adopted(zone, adoptee, machine, change.request_id))
    check_groups_agree(zone, changes)
    recorder.record_verdict(change, "applied", changes, reason="\n".join(notes[:_MAX_REPORTED]))


def _adopted(zone: Zone, adoptee: Adoptee, machine: Machine, request_id: str) -> VmChange:
    vm = adoptee.vm
    if vm.size is None:
        vm = resolve_type(zone, vm)
    elif vm.type in zone.types:  # its own size is a fact, and the type gives the rest
        vm = replace(resolve_type(zone, vm), size=vm.size)
    check_is_offered(machine, vm)
    return VmChange(
        "adopted",
        adoptee.tenant,
        vm,
        machine.machine_id,
        "",
        request_id,
        adoptee.priority,
        0,
        zone.now,
    )


def check_is_offered(machine: Machine, vm: Vm, had: Resources | None = None) -> None:
    """A resource that its machine does not list is more likely a mistake than a fact."""
    assert vm.size is not None
    known = {*usable_amounts(machine), *dict(amounts_of(had or Resources()))}
    for name, _ in amounts_of(vm.size):
        if name not in known:
            raise Refusal("invalid", f"VM {vm.vm_id!r} uses {name}, of which its machine has none")
