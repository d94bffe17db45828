"""The events and decisions for requests that the kernel has carried out, as columns."""

from collections.abc import Sequence

from msgspec.structs import replace

from allocator.batch import Run
from allocator.recorder import Recorder
from allocator.requests.plain import PlainRequests
from allocator.requests.plain_kernel import CONTESTED, EARLIER, ROW
from allocator.table.changes import changes_in
from allocator.table.layout import CREATE, NO_HINT
from allocator.table.table import Table
from schemas.columns import Columns
from schemas.digests import digest_of
from schemas.inputs import Request
from schemas.ledger import Verdict, VmChange
from schemas.outputs import Assignment, Decision


def record_plain(
    recorder: Recorder,
    plain: PlainRequests,
    requests: Sequence[Request],
    keys: list[str],
    at: slice,
) -> None:
    zone, inputs, count = recorder.zone, list(requests[at]), at.stop - at.start
    request_ids = [request.request_id for request in inputs]
    changes = _changes(zone.table, plain, at, request_ids)
    vm_ids, slots = [vm.vm_id for vm in changes["vm"]], plain.rows["slot"][at].tolist()
    machine_ids = [zone.fleet.records[slot].machine_id for slot in slots]
    answer = {
        "tenant": changes["tenant"],
        "request_id": request_ids,
        "op": [request.op for request in inputs],
        "outcome": changes["cause"],
        "policy_version": [zone.policy_version] * count,
    }
    contested = (plain.results[at, CONTESTED] > 0).tolist()
    verdicts = Columns(Verdict, **answer, input=inputs, contested=contested)
    decisions = Columns(
        Decision,
        **answer,
        vms=(Columns(Assignment, vm_id=vm_ids, machine_id=machine_ids),),
        sequence=list(range(zone.sequence, zone.sequence + 2 * count, 2)),
        time=[zone.now] * count,
        zone=[zone.name] * count,
        digest=list(map(digest_of, inputs)),
    )
    if zone.unsaved:
        rows, earlier = plain.results[at, ROW].tolist(), plain.results[at, EARLIER].tolist()
        zone.note_unsaved(changes["tenant"], vm_ids, rows, slots, earlier)
    zone.sequence += 2 * count
    recorder.took_effect(Run(keys[at], verdicts, changes, decisions))


def _changes(
    table: Table, plain: PlainRequests, at: slice, request_ids: list[str]
) -> Columns[VmChange]:
    """It also names the rows: in order, since a delete's row may be a later create's."""
    names, metadata, shapes, rows = table.names, table.metadata, table.shapes, plain.rows[at]
    vms, creates = plain.vms[at], request_ids.copy()
    columns = [rows[name].tolist() for name in ("cause", "shape", "lifetime")]
    each = zip(vms, plain.results[at, ROW].tolist(), *columns, strict=True)
    for index, (vm, row, cause, shape, hint) in enumerate(each):
        if cause == CREATE:
            names[row, 0], names[row, 1] = vm.vm_id, creates[index]
            if vm.metadata:
                metadata[row] = vm.metadata
            elif metadata:
                metadata.pop(row, None)
        else:
            lifetime, creates[index] = None if hint == NO_HINT else hint, names[row, 1]
            vms[index] = replace(shapes[shape].vm, vm_id=vm.vm_id, lifetime_seconds=lifetime)
            if metadata:
                vms[index].metadata = metadata.pop(row, ())
    return changes_in(table, rows, plain.seats[at], vms, creates)
