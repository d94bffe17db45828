"""decisions.csv: a row for each VM that is placed, rejected, changed or leaves, in commit order."""

from collections.abc import Iterable, Iterator

from schemas.inputs import Request
from schemas.ledger import Event, Verdict, VmChange

HEADER = ("time", "vm_id", "outcome", "machine_id", "reason")
Row = tuple[str, str, str, str]
"""All but the time."""

_REFUSED = {"create": "rejected", "resize": "not_resized"}


def rows_of(events: Iterable[Event]) -> Iterator[tuple[Verdict, Row]]:
    """Each row with the verdict that caused it."""
    for event in events:
        if type(event) is Verdict:
            verdict, request = event, event.input
            refused = event.outcome in ("rejected", "cancelled") and event.op in _REFUSED
            for vm in request.vms if refused and isinstance(request, Request) else ():
                yield verdict, (vm.vm_id, _REFUSED[event.op], "", event.reason)
        elif type(event) is VmChange:
            reason = f"for request {verdict.request_id}" if event.cause == "preempted" else ""
            machine_id = event.machine_id or event.previous_machine_id
            yield verdict, (event.vm.vm_id, _outcome(event), machine_id, reason)


def _outcome(change: VmChange) -> str:
    if change.cause == "restarted" and change.machine_id != change.previous_machine_id:
        return "moved"
    return "lost" if change.cause == "stranded" else change.cause


def time_cell(seconds: float) -> float | int:
    return int(seconds) if seconds.is_integer() else seconds
