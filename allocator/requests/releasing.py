"""Deletes and cancels."""

from allocator.model.waitlist import Waiter
from allocator.recorder import Recorder, changed
from allocator.refusal import Refusal
from schemas.inputs import Request
from schemas.keys import key_of
from schemas.ledger import Verdict


def delete(recorder: Recorder, request: Request) -> None:
    """A VM that still waits takes its whole request with it, or it would start after its end."""
    zone, changes = recorder.zone, []
    waiters: dict[Waiter, None] = {}
    for vm in request.vms:
        key = key_of(request.tenant, vm.vm_id)
        if running := zone.vms.get(key):
            changes.append(changed(running, "released"))
        elif waiter := zone.waitlist.by_vm.get(key):
            waiters[waiter] = None
        else:
            raise Refusal("unknown_vm", f"the tenant has no VM {vm.vm_id!r} in this zone")
    for waiter in waiters:
        recorder.record_verdict(waiter.request, "cancelled", (), "cancelled", _by(request))
    recorder.record_verdict(request, "released", changes)


def cancel(recorder: Recorder, request: Request) -> None:
    """Whenever it arrives, none of the other request's VMs runs afterwards."""
    zone, key = recorder.zone, key_of(request.tenant, request.cancels)
    changes = []
    if waiter := zone.waitlist.by_request.get(key):
        recorder.record_verdict(waiter.request, "cancelled", (), "cancelled", _by(request))
    elif (decision := recorder.answer_to(key)) is None:
        # This becomes the answer, so the request is a repeat when it arrives.
        recorder.record(
            Verdict(
                request.tenant, request.cancels, "", "cancelled", None, "cancelled", _by(request)
            )
        )
    elif decision.outcome == "placed":
        running = (zone.vms.get(key_of(request.tenant, vm.vm_id)) for vm in decision.vms)
        changes = [
            changed(vm, "released") for vm in running if vm and vm.request_id == request.cancels
        ]
    elif decision.outcome not in ("rejected", "cancelled"):
        raise Refusal("too_late", f"the {decision.op} {request.cancels!r} cannot be undone")
    recorder.record_verdict(request, "applied", changes)


def _by(request: Request) -> str:
    return f"cancelled by the request {request.request_id!r}"
