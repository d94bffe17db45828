"""A VM that has lost its machine waits as a create of Berth's own, until it is placed or ended."""

import math
import re

from msgspec.structs import replace

from allocator.model.waitlist import Waiter
from allocator.recorder import Recorder, changed
from schemas.inputs import FAILOVER_ID, Request, stands_for_a_vm
from schemas.keys import key_of
from schemas.ledger import Cause, Stranded, VmChange


def homeless(vm: VmChange, reason: str) -> VmChange:
    """The change of a running VM that has no machine to go to. Pass it to `wait` once recorded."""
    cause: Cause = "lost" if vm.vm.on_failure == "lose" else "stranded"
    return replace(changed(vm, cause), reason=reason)


def wait(recorder: Recorder, vm: VmChange) -> None:
    """For any change that has been recorded. Only a VM that is to be placed again then waits."""
    if vm.cause != "stranded" and not (vm.cause == "preempted" and vm.vm.requeue):
        return
    zone, request_id = recorder.zone, f"{FAILOVER_ID}{vm.generation}"
    while recorder.knows(key_of(vm.tenant, request_id)):  # a tenant may use any id
        request_id += "+"
    request = Request("create", request_id, vm.tenant, (vm.vm,), vm.priority, actor="berth")
    recorder.record_verdict(request, "waiting", (), "failover", vm.reason or "it was preempted")
    patience = zone.settings.failover_wait_seconds
    deadline = None if patience is None else zone.now + patience
    retry_at = zone.now + zone.settings.avoid_seconds if vm.failed_on else None
    recorder.note(Stranded(request_id, vm, deadline, retry_at))
    recorder.enqueue(request)


def renew_deadlines(recorder: Recorder) -> None:
    """After `failover_wait_seconds` has changed. It never brings a deadline nearer."""
    patience = recorder.zone.settings.failover_wait_seconds
    for waiter in sorted(recorder.zone.waitlist.stranded.values(), key=lambda w: w.place):
        deadline = None if patience is None else waiter.since + patience
        if waiter.stranded and waiter.deadline < (math.inf if deadline is None else deadline):
            recorder.note(replace(waiter.stranded, deadline=deadline))


def forget_failures(recorder: Recorder, stranded: Stranded) -> None:
    recorder.note(replace(stranded, vm=replace(stranded.vm, failed_on=()), retry_at=None))


def ending(waiter: Waiter, cause: Cause, reason: str = "") -> list[VmChange]:
    """The last change of the VM that the waiter stands for, if it stands for one."""
    return [replace(changed(waiter.stranded.vm, cause), reason=reason)] if waiter.stranded else []


def adopt_waiters_of_format_1(recorder: Recorder) -> None:
    """There a stranded VM was only a request, known by its id, which gave up after a day."""
    zone = recorder.zone
    for waiter in list(zone.waitlist.in_order):
        request = waiter.request
        named = re.fullmatch(rf"{FAILOVER_ID}([0-9]{{1,18}})\+*", request.request_id)
        if not (
            named and stands_for_a_vm(request) and len(request.vms) == 1 and request.vms[0].size
        ):
            continue
        generation = int(named[1])
        copies = zone.remnants.by_vm.get(key_of(request.tenant, request.vms[0].vm_id), ())
        copy = next((r.copy for r in copies if r.generation == generation), None)
        if copy is None:  # its machine has since come back, or been removed
            terms = request.request_id, request.priority, 0, waiter.since
            copy = VmChange("placed", request.tenant, request.vms[0], "", "", *terms)
        vm = replace(changed(copy, "stranded"), generation=generation, reason=request.reason)
        deadline = None if zone.settings.failover_wait_seconds is None else waiter.deadline
        recorder.note(Stranded(request.request_id, vm, deadline))
