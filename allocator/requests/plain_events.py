"""The events and decisions for requests that the kernel has carried out.

A long run that is only to be encoded stays columns. Any other is quicker to make as records.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from allocator.batch import Batch, Run
from allocator.model.zone import Zone
from allocator.recorder import Recorder
from allocator.requests.plain import PlainRequests
from allocator.requests.plain_kernel import CONTESTED, EARLIER, ROW
from allocator.table.changes import changes_in
from allocator.table.layout import CREATE, GANGED, NO_HINT, SEATED, UNSTARTED
from allocator.table.table import Table
from schemas.columns import Columns
from schemas.digests import digest_of
from schemas.inputs import Request
from schemas.ledger import Outcome, Verdict, VmChange
from schemas.model import Vm
from schemas.outputs import Assignment, Decision

LEAST_AS_COLUMNS = 48
_OF_A_CHANGE = ("cause", "slot", "shape", "forecast", "created", "flags")


def record_plain(
    recorder: Recorder,
    plain: PlainRequests,
    requests: Sequence[Request],
    keys: list[str],
    at: slice,
) -> None:
    zone, batch, inputs = recorder.zone, recorder.batch, list(requests[at])
    if recorder.keeps_columns and len(inputs) >= LEAST_AS_COLUMNS:
        batch.keep(run := _as_columns(zone, plain, inputs, keys[at], at))
        changes = run.changes.records if recorder.is_heard else []
    else:
        changes = _add_records(batch, zone, plain, inputs, keys[at], at)
    zone.sequence += 2 * len(inputs)
    if zone.unsaved:
        tenants, vm_ids = [r.tenant for r in inputs], [vm.vm_id for vm in plain.vms[at]]
        rows, earlier = plain.results[at, ROW].tolist(), plain.results[at, EARLIER].tolist()
        zone.note_unsaved(tenants, vm_ids, rows, plain.rows["slot"][at].tolist(), earlier)
    for change in changes if recorder.is_heard else ():
        recorder.tell_of_vm(change, change.previous_machine_id)


def _named(
    table: Table, plain: PlainRequests, inputs: list[Request], at: slice
) -> Iterator[tuple[Vm, str]]:
    """Each VM and the id of its create. It names the rows in order, since they are used again."""
    names, metadata, shapes, rows = table.names, table.metadata, table.shapes, plain.rows[at]
    columns = plain.results[at, ROW].tolist(), rows["shape"].tolist(), rows["lifetime"].tolist()
    for request, vm, row, shape, hint in zip(inputs, plain.vms[at], *columns, strict=True):
        if request.op == "create":
            names[row, 0], names[row, 1] = vm.vm_id, request.request_id
            if vm.metadata:
                metadata[row] = vm.metadata
            elif metadata:
                metadata.pop(row, None)
            yield vm, request.request_id
        else:
            lifetime = None if hint == NO_HINT else hint
            gone = replace(shapes[shape].vm, vm_id=vm.vm_id, lifetime_seconds=lifetime)
            if metadata:
                gone.metadata = metadata.pop(row, ())
            yield gone, names[row, 1]


def _as_columns(
    zone: Zone, plain: PlainRequests, inputs: list[Request], keys: list[str], at: slice
) -> Run:
    rows, records, count = plain.rows[at], zone.fleet.records, len(inputs)
    vms, creates = map(list, zip(*_named(zone.table, plain, inputs, at), strict=True))
    changes = changes_in(zone.table, rows, plain.seats[at], vms, creates)
    machine_ids = [records[slot].machine_id for slot in rows["slot"].tolist()]
    answer = {
        "tenant": changes["tenant"],
        "request_id": [request.request_id for request in inputs],
        "op": [request.op for request in inputs],
        "outcome": changes["cause"],
        "policy_version": [zone.policy_version] * count,
    }
    contested = (plain.results[at, CONTESTED] > 0).tolist()
    decisions = Columns(
        Decision,
        **answer,
        vms=(Columns(Assignment, vm_id=[vm.vm_id for vm in vms], machine_id=machine_ids),),
        sequence=list(range(zone.sequence, zone.sequence + 2 * count, 2)),
        time=[zone.now] * count,
        zone=[zone.name] * count,
        digest=list(map(digest_of, inputs)),
    )
    return Run(
        keys, Columns(Verdict, **answer, input=inputs, contested=contested), changes, decisions
    )


def _add_records(
    batch: Batch,
    zone: Zone,
    plain: PlainRequests,
    inputs: list[Request],
    keys: list[str],
    at: slice,
) -> list[VmChange]:
    """Returns the changes among them."""
    rows, shapes, records = plain.rows[at], zone.table.shapes, zone.fleet.records
    sequence, version, now, zone_name = zone.sequence, zone.policy_version, zone.now, zone.name
    events, decisions, changes = batch.events, batch.decisions, []
    columns = [rows[name].tolist() for name in _OF_A_CHANGE]
    named, conflicts = _named(zone.table, plain, inputs, at), plain.results[at, CONTESTED].tolist()
    each = zip(inputs, keys, named, conflicts, *columns, strict=True)

    # fmt: off
    for request, key, (vm, create), contested, cause, slot, shape, forecast, born, flags in each:
        tenant, request_id, op = request.tenant, request.request_id, request.op
        machine_id = records[slot].machine_id
        outcome: Outcome = "placed" if cause == CREATE else "released"
        if cause == CREATE:
            change = VmChange("placed", tenant, vm, machine_id, "", create, request.priority,
                              sequence + 2, born, forecast)
            change.unstarted = flags & UNSTARTED > 0
        else:
            change = VmChange("released", tenant, vm, "", machine_id, create,
                              shapes[shape].priority, sequence + 2, born, forecast)
            change.ganged = flags & GANGED > 0
        verdict = Verdict(tenant, request_id, op, outcome, request, "", "", version, contested > 0)
        decisions[key] = Decision(tenant, request_id, op, outcome, "", "",
                                  (Assignment(vm.vm_id, machine_id),), (), version, sequence, now,
                                  zone_name, digest_of(request))
        events += (verdict, change)
        changes.append(change)
        sequence += 2
    # fmt: on
    for index in np.flatnonzero(rows["flags"] >= SEATED).tolist():
        words = plain.seats[at.start + index].tolist()
        changes[index].seat = zone.table.seats.record(columns[1][index], words)
    return changes
