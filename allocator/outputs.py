"""The records of `decisions` and `placements`, which follow from the ledger's events."""

from collections.abc import Sequence

from schemas.inputs import Request
from schemas.ledger import Verdict, VmChange
from schemas.outputs import Assignment, Decision, Placement


def decision_of(
    verdict: Verdict, changes: Sequence[VmChange], sequence: int, time: float
) -> Decision | None:
    if verdict.outcome == "waiting" or not verdict.request_id:
        return None
    vms = [
        Assignment(change.vm.vm_id, change.machine_id or change.previous_machine_id)
        for change in changes
        if change.cause != "preempted"
    ]
    routed = verdict.op == "route" and isinstance(verdict.input, Request)
    return Decision(
        verdict.tenant,
        verdict.request_id,
        verdict.op,
        verdict.outcome,
        verdict.code,
        verdict.reason,
        tuple(vms),
        verdict.input.zones if routed else (),  # type: ignore[union-attr]
        verdict.policy_version,
        sequence,
        time,
    )


def placement_of(change: VmChange, sequence: int, time: float) -> Placement:
    vm = change.vm
    return Placement(
        change.tenant,
        vm.vm_id,
        change.machine_id,
        change.previous_machine_id,
        change.cause,
        change.generation,
        vm.size,
        vm.type,
        vm.needs.image if vm.needs else "",
        change.priority,
        change.request_id,
        sequence,
        time,
    )
