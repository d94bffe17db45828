"""The records of `decisions`, `placements` and `stops`, which follow from the ledger's events."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

from schemas.columns import Columns
from schemas.digests import digest_of
from schemas.hosts import StopOrder
from schemas.inputs import Request
from schemas.ledger import LedgerRecord, Remnant, Verdict, VmChange
from schemas.outputs import Assignment, Decision, Placement
from schemas.releases import FORMAT


def decision_of(
    verdict: Verdict,
    changes: Sequence[VmChange],
    sequence: int,
    time: float,
    zone: str,
    digest: int,
) -> Decision | None:
    if verdict.outcome == "waiting" or not verdict.request_id:
        return None
    vms = []
    for change in changes:
        if change.cause != "preempted":
            vms.append(Assignment(change.vm.vm_id, change.machine_id or change.previous_machine_id))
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
        zone,
        digest,
        verdict.could_promise,
    )


def decisions_in(commit: Sequence[LedgerRecord], zone: str) -> Iterator[Decision]:
    rulings: list[tuple[Verdict, list[VmChange], int, float]] = []
    for record in commit:
        for sequence, event in enumerate(record.events, record.sequence):
            if type(event) is Verdict:
                rulings.append((event, [], sequence, record.time))
            elif type(event) is VmChange:
                rulings[-1][1].append(event)
    for ruling in rulings:
        digest = digest_of(ruling[0].input) if ruling[0].input and commit[0].format == FORMAT else 0
        if decision := decision_of(*ruling, zone, digest):
            yield decision


def order_of(remnant: Remnant, sequence: int, time: float, zone: str) -> StopOrder:
    copy = remnant.copy
    whom = (copy.machine_id, copy.tenant, copy.vm.vm_id, remnant.generation)
    return StopOrder(*whom, remnant.cause, remnant.stop_at, sequence, time, zone)


def placement_of(change: VmChange, sequence: int, time: float, zone: str) -> Placement:
    vm = change.vm
    return Placement(
        change.tenant,
        vm.vm_id,
        change.machine_id,
        change.previous_machine_id,
        change.cause_for_hosts,
        change.generation,
        vm.size,
        vm.type,
        vm.needs.image if vm.needs else "",
        change.priority,
        change.request_id,
        sequence,
        time,
        zone,
        vm.stopped,
        "",
        change.seat,
        vm.needs.dedicated_cores if vm.needs else False,
        vm.metadata,
    )


def placements_in(changes: Columns[VmChange], time: float, zone: str) -> Columns[Placement]:
    """As `placement_of`, for those of a run's changes that leave a VM running."""

    def column(name: str) -> list[Any]:
        return list(compress(changes[name], changes["machine_id"]))

    shared = changes.fields.keys() & Placement.__struct_fields__
    fields, vms = {name: column(name) for name in shared}, column("vm")
    return Columns(
        Placement,
        **fields,
        vm_id=[vm.vm_id for vm in vms],
        size=[vm.size for vm in vms],
        type=[vm.type for vm in vms],
        image=[vm.needs.image if vm.needs else "" for vm in vms],
        sequence=[generation - 1 for generation in fields["generation"]],
        time=[time] * len(vms),
        zone=[zone] * len(vms),
        stopped=[vm.stopped for vm in vms],
        dedicated_cores=[vm.needs.dedicated_cores if vm.needs else False for vm in vms],
        metadata=[vm.metadata for vm in vms],
    )
