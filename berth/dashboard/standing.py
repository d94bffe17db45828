"""What histories add to a state: its cause, and the end of a VM that `berth vm show` forgets."""

from itertools import islice
from typing import Any, get_args

from berth.dashboard.index import REQUEST, VM, Index, Name, Row
from schemas.inputs import OPERATOR
from schemas.ledger import Gone, Running
from streams.audit.hosts import VmKey

_MOST_ROWS = 5000
"""A history is searched no further back. A request has at most 1,000 VMs."""


def ended(index: Index, vm: dict[str, Any]) -> dict[str, Any]:
    """Gives a state to a VM that was rejected at once or went long ago.

    One that requests have only named is `absent`.
    """
    if "state" in vm:
        return vm
    for row in islice(index.rows(VM, Name(vm["vm_id"], vm["tenant"])), _MOST_ROWS):
        if (row["change"] or row["outcome"]) in (*get_args(Running), "waiting"):
            return vm  # the index of states is behind
        is_refused = row["op"] == "create" and row["outcome"] in ("rejected", "cancelled")
        if row["change"] in get_args(Gone) or (is_refused and not row["change"]):
            return vm | {
                "state": "gone",
                "cause": row["change"] or row["outcome"],
                "left_machine": row["previous_machine_id"],
                "request_id": "" if row["change"] else row["request_id"],
                **{field: row[field] for field in ("reason", "sequence", "time", "type")},
            }
    return vm | {"state": "absent"}


def answer_to(index: Index, request: Name) -> Row | None:
    """Its latest verdict. A fault decides nothing, so it counts only where there is no other."""
    rows = islice(index.rows(REQUEST, request), _MOST_ROWS)
    newest = next(rows, None)
    if newest and newest["change"] == "fault":
        return next((row for row in rows if row["change"] != "fault"), newest)
    return newest


def vms_named_by(index: Index, request: Name) -> list[VmKey]:
    """In the request's order, without its victims."""
    rows = reversed(index.history(REQUEST, request, _MOST_ROWS))
    keys, victims = dict[VmKey, None](), set[VmKey]()
    for row in rows:
        if row["vm_id"]:
            keys[row["tenant"], row["vm_id"]] = None
        if row["change"] == "preempted" and request.tenant != OPERATOR:
            victims.add((row["tenant"], row["vm_id"]))
    return [key for key in keys if key not in victims]
