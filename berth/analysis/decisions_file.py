"""decisions.csv: a row for each VM that is placed, rejected, changed or leaves, in commit order."""

from collections.abc import Iterable, Iterator

from schemas.inputs import Request, stands_for_a_vm
from schemas.ledger import Event, Verdict, VmChange
from schemas.model import Seat

HEADER = ("time", "vm_id", "outcome", "machine_id", "reason", "numa_nodes", "gpu_devices")
Row = tuple[str, str, str, str, str, str]
"""All but the time."""

_REFUSED = {"create": "rejected", "resize": "not_resized"}


def rows_of(events: Iterable[Event]) -> Iterator[tuple[Verdict, Row]]:
    """Each row with the verdict that caused it."""
    for event in events:
        if type(event) is Verdict:
            verdict, request = event, event.input
            refused = event.outcome in ("rejected", "cancelled") and event.op in _REFUSED
            if refused and isinstance(request, Request) and not stands_for_a_vm(request):
                for vm in request.vms:
                    yield verdict, (vm.vm_id, _REFUSED[event.op], "", event.reason, "", "")
        elif type(event) is VmChange and event.cause != "changed":  # as at a reservation's end
            reason, machine_id = event.reason, event.machine_id or event.previous_machine_id
            if event.cause == "preempted":
                reason = _evicted_for(verdict)
            # A stranded VM that ends leaves no machine, and one that restarts in place takes none.
            stays = event.cause == "restarted" and event.machine_id == event.previous_machine_id
            if not stays and (machine_id or event.cause != "released"):
                nodes, gpus = _seat_cells(event.seat if event.machine_id else None)
                outcome = _outcome(event, verdict)
                yield verdict, (event.vm.vm_id, outcome, machine_id, reason, nodes, gpus)


def _evicted_for(verdict: Verdict) -> str:
    if verdict.op == "reclaim":
        return "for a reservation"
    return f"for request {verdict.request_id}" if verdict.tenant else "for a failover"


def _seat_cells(seat: Seat | None) -> tuple[str, str]:
    if seat is None:
        return "", ""
    return ";".join(map(str, seat.numa_nodes)), ";".join(map(str, seat.gpu_devices))


def _outcome(change: VmChange, verdict: Verdict) -> str:
    if change.cause == "placed" and change.request_id != verdict.request_id:
        return "moved"  # it was stranded, or preempted and requeued
    if change.cause == "restarted":
        return "moved"
    return change.cause


def time_cell(seconds: float) -> float | int:
    return int(seconds) if seconds.is_integer() else seconds
