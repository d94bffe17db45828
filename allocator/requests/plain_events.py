"""The events and decisions for requests that the kernel has carried out, made from its columns."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from allocator.recorder import Recorder
from allocator.requests.plain import PlainRequests
from allocator.requests.plain_kernel import CONTESTED, ROW
from allocator.table.layout import CREATE, GANGED, NO_HINT, SEATED, UNSTARTED
from schemas.digests import digest_of
from schemas.inputs import Request
from schemas.ledger import Outcome, Verdict, VmChange
from schemas.outputs import Assignment, Decision

_COLUMNS = ("cause", "slot", "shape", "forecast", "created", "lifetime", "flags")


def record_plain(
    recorder: Recorder,
    plain: PlainRequests,
    requests: Sequence[Request],
    keys: Sequence[str],
    at: slice,
) -> None:
    zone, batch, rows = recorder.zone, recorder.batch, plain.rows[at]
    names, shapes, records = zone.table.names, zone.table.shapes, zone.fleet.records
    sequence, version, now, zone_name = zone.sequence, zone.policy_version, zone.now, zone.name
    events, decisions, changes = batch.events, batch.decisions, []
    metadata = zone.table.metadata
    columns = [rows[name].tolist() for name in _COLUMNS]
    results = plain.results[at, ROW].tolist(), (plain.results[at, CONTESTED] > 0).tolist()
    each = zip(requests[at], keys[at], plain.vms[at], *results, *columns, strict=True)

    # fmt: off
    for request, key, vm, row, contested, cause, slot, shape, forecast, born, hint, flags in each:
        tenant, request_id, vm_id = request.tenant, request.request_id, vm.vm_id
        machine_id = records[slot].machine_id
        if cause == CREATE:
            names[row, 0], names[row, 1] = vm_id, request_id
            if vm.metadata:
                metadata[row] = vm.metadata
            elif metadata:
                metadata.pop(row, None)
            change = VmChange("placed", tenant, vm, machine_id, "", request_id, request.priority,
                              sequence + 2, now, forecast, (), "", flags & UNSTARTED > 0)
        else:
            template, priority, _ = shapes[shape]
            vm = replace(template, vm_id=vm_id, lifetime_seconds=None if hint == NO_HINT else hint)
            if metadata:
                vm.metadata = metadata.pop(row, ())
            change = VmChange("released", tenant, vm, "", machine_id, names[row, 1],
                              priority, sequence + 2, born, forecast)
            change.ganged = flags & GANGED > 0
        outcome: Outcome = "placed" if cause == CREATE else "released"
        op, vms = request.op, (Assignment(vm_id, machine_id),)
        verdict = Verdict(tenant, request_id, op, outcome, request, "", "", version, contested)
        decisions[key] = Decision(tenant, request_id, op, outcome, "", "", vms, (), version,
                                  sequence, now, zone_name, digest_of(request))
        events += (verdict, change)
        changes.append(change)
        sequence += 2
    # fmt: on
    for index in np.flatnonzero((rows["flags"] >= SEATED) & (rows["cause"] == CREATE)).tolist():
        words = plain.seats[at.start + index].tolist()
        changes[index].seat = zone.table.seats.record(columns[1][index], words)
    zone.sequence = sequence
    recorder.took_effect(changes, columns[1])
