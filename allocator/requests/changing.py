"""Stops, starts and changes: new terms for VMs that keep their machines and their room."""

from msgspec.structs import replace

from allocator.model.zone import Zone
from allocator.operations import moves
from allocator.recorder import Recorder, changed
from allocator.refusal import Refusal
from allocator.requests.creating import Creating
from allocator.requests.joining import check_joining, regrouped
from allocator.requests.promoting import check_promises
from schemas.inputs import Change, Request
from schemas.ledger import VmChange
from schemas.metadata import dict_of, pairs_of
from schemas.model import Vm
from schemas.validation import InvalidInput, check_metadata


def change(recorder: Recorder, creating: Creating, request: Request) -> None:
    """A start always makes a generation, so a host tries again on a guest that has gone off."""
    changes, befores = [], []
    for asked in request.vms:
        before = _settled_vm(recorder.zone, request.tenant, asked.vm_id)
        after = changed(before, "changed", before.machine_id)
        if terms := request.change:
            after.vm, after.confirmed = _on_new_terms(before.vm, terms), before.is_confirmed
            after.priority = before.priority if terms.priority is None else terms.priority
        else:
            after.vm = replace(before.vm, stopped=request.op == "stop")
        changes.append(after)
        befores.append(before)
    if request.change and request.change.groups:
        check_joining(creating.placer.limiter, changes, request.change.as_flaw)
    if request.change:
        recorder.note(*check_promises(creating, befores, changes))
    recorder.record_verdict(request, "applied", changes)
    for before, after in zip(befores, changes, strict=True):
        if before.vm.groups != after.vm.groups:
            recorder.tell_of_vm(before, "")


def _settled_vm(zone: Zone, tenant: str, vm_id: str) -> VmChange:
    if (vm := zone.vms.named(tenant, vm_id)) is None:
        raise moves.not_running(zone, tenant, vm_id)
    if vm.cause == "moving":
        raise Refusal("vm_moving", f"{vm_id!r} is moving to {vm.machine_id!r}")
    if zone.fleet.state_of(vm.machine_id) == "fenced":
        raise Refusal("unreachable", f"the machine of {vm_id!r} is fenced")
    return vm


def _on_new_terms(vm: Vm, terms: Change) -> Vm:
    metadata = dict_of(vm.metadata + terms.metadata)
    for key in terms.remove_metadata:
        metadata.pop(key, None)
    try:
        check_metadata(pairs := pairs_of(metadata))
    except InvalidInput as error:
        raise Refusal("metadata_too_large", f"for {vm.vm_id!r}, {error}") from None
    return replace(
        vm,
        metadata=pairs,
        groups=regrouped(vm, terms),
        on_failure=terms.on_failure or vm.on_failure,
        migratable=vm.migratable if terms.migratable is None else terms.migratable,
    )
