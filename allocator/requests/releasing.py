"""Deletes and cancels."""

from collections.abc import Iterable

from allocator.model.waitlist import Waiter
from allocator.model.zone import Zone
from allocator.recorder import Recorder, changed
from allocator.refusal import Refusal
from allocator.waiting import stranding
from schemas.inputs import FAILOVER_ID, OPERATOR, Request
from schemas.keys import key_of
from schemas.ledger import Verdict, VmChange
from schemas.outputs import Decision


def delete(recorder: Recorder, request: Request) -> None:
    """A VM that still waits takes its whole request with it, or it would start after its end."""
    zone, changes = recorder.zone, []
    waiters: dict[Waiter, None] = {}
    for vm in request.vms:
        if running := zone.vms.named(request.tenant, vm.vm_id):
            changes.append(changed(running, "released"))
        elif waiter := zone.waitlist.by_vm.get(key_of(request.tenant, vm.vm_id)):
            waiters[waiter] = None
        else:
            raise Refusal("unknown_vm", f"the tenant has no VM {vm.vm_id!r} in this zone")
    recorder.record_verdict(request, "released", changes + _end_waits(recorder, waiters, request))


def cancel(recorder: Recorder, request: Request) -> None:
    """Whenever it arrives, none of the other request's VMs runs afterwards."""
    zone, tenant, target = recorder.zone, request.tenant, request.cancels
    decision = recorder.answer_to(key := key_of(tenant, target))
    vms: list[VmChange] = []
    waiters: list[Waiter] = []
    if waiter := zone.waitlist.by_request.get(key):
        waiters.append(waiter)
    elif decision is None or decision.code == "vm_exists":
        # Its answer may be forgotten, and a retry may have met its own VMs. They still bear its id.
        vms = [
            v for v in zone.waitlist.stranded_vms() if (v.tenant, v.request_id) == (tenant, target)
        ]
        vms += zone.table.created_by(tenant, target)
        vms = [vm for vm in vms if not _was_adopted(recorder, vm)]
    elif decision.outcome == "placed":
        named = (_vm_named(zone, key_of(tenant, vm.vm_id)) for vm in decision.vms)
        vms = [vm for vm in named if vm and _stems_from(vm, decision)]
    elif decision.outcome not in ("rejected", "cancelled"):
        raise Refusal("too_late", f"the {decision.op} {target!r} cannot be undone")
    if decision is None and waiter is None:
        # This becomes the answer, so the request is a repeat when it arrives.
        recorder.record(Verdict(tenant, target, "", "cancelled", None, "cancelled", _by(request)))
    vms.sort(key=lambda vm: vm.generation)
    waiters += [zone.waitlist.by_vm[key_of(tenant, v.vm.vm_id)] for v in vms if not v.machine_id]
    changes = [changed(vm, "released") for vm in vms if vm.machine_id]
    recorder.record_verdict(request, "applied", changes + _end_waits(recorder, waiters, request))


def _vm_named(zone: Zone, key: str) -> VmChange | None:
    """Whether it runs or is stranded."""
    waiter = zone.waitlist.by_vm.get(key)
    return waiter.stranded.vm if waiter and waiter.stranded else zone.vms.get(key)


def _was_adopted(recorder: Recorder, vm: VmChange) -> bool:
    """It then bears an operator's request id, which its tenant may happen to use too."""
    adoption = recorder.answer_to(key_of(OPERATOR, vm.request_id))
    is_its_own = adoption is not None and (adoption.op, adoption.time) == ("adopt", vm.created)
    return is_its_own or vm.cause == "adopted"


def _stems_from(vm: VmChange, decision: Decision) -> bool:
    """A VM that was stranded is placed by a request of Berth's own, and keeps its create's id."""
    if vm.request_id == decision.request_id:
        return True
    if vm.request_id.startswith(FAILOVER_ID):  # format 1 gave it that id in place of its own
        raise Refusal("too_late", f"{vm.vm.vm_id!r} may be a later VM; delete it by its name")
    return decision.request_id.startswith(FAILOVER_ID) and vm.created <= decision.time


def _end_waits(recorder: Recorder, waiters: Iterable[Waiter], request: Request) -> list[VmChange]:
    """Returns the releases of those that stand for stranded VMs."""
    changes = []
    for waiter in waiters:
        recorder.record_verdict(waiter.request, "cancelled", (), "cancelled", _by(request))
        changes += stranding.ending(waiter, "released")
    return changes


def _by(request: Request) -> str:
    return f"cancelled by the request {request.request_id!r}"
