"""decisions.csv: a row for each VM that is placed, rejected or leaves, in commit order."""

from collections.abc import Iterable, Iterator

from schemas.inputs import Request
from schemas.ledger import Event, Verdict, VmChange

HEADER = ("time", "vm_id", "outcome", "machine_id", "reason")
Row = tuple[str, str, str, str]
"""All but the time."""


def rows_of(events: Iterable[Event]) -> Iterator[Row]:
    request_id = ""
    for event in events:
        if type(event) is VmChange:
            reason = f"for request {request_id}" if event.cause == "preempted" else ""
            yield event.vm.vm_id, event.cause, event.machine_id or event.previous_machine_id, reason
        elif type(event) is Verdict:
            request_id = event.request_id
            refused = event.op == "create" and event.outcome in ("rejected", "cancelled")
            if refused and isinstance(event.input, Request):
                for vm in event.input.vms:
                    yield vm.vm_id, "rejected", "", event.reason


def time_cell(seconds: float) -> float | int:
    return int(seconds) if seconds.is_integer() else seconds
