"""The formats that releases have stored, and how their records read today."""

import json
from functools import cache
from typing import Any

from schemas.export import AVSC
from schemas.ledger import VmChange
from schemas.model import Vm

FORMAT = 2

# Later releases add fields only at the end of these, so any release can read what it knows of them.
OPEN_ENDED = frozenset(
    (
        "Alert",
        "Booking",
        "DeadLetter",
        "Decision",
        "MachineStatus",
        "Placement",
        "StopOrder",
        "ZoneSummary",
    )
)

Schema = dict[str, Any]


@cache
def released() -> dict[str, dict[str, Schema]]:
    """Each format's schemas, by the name of the record."""
    formats: dict[str, dict[str, Schema]] = {}
    for path in sorted(AVSC.glob("released/*/*.avsc")):
        schema = json.loads(path.read_text())
        formats.setdefault(path.parent.name, {})[schema["name"]] = schema
    return formats


def _vm_of_format_1(*fields: Any) -> Vm:
    """Format 1 wrote `restart` and true where the owner had said nothing."""
    *others, on_failure, migratable = fields
    return Vm(
        *others, None if on_failure == "restart" else on_failure, None if migratable else False
    )  # type: ignore[call-arg]


def _change_of_format_1(*fields: Any) -> VmChange:
    """Format 1 did not keep what hosts had answered, so its VMs are taken to have started."""
    change = VmChange(*fields)
    change.confirmed = bool(change.machine_id)
    return change


MIGRATIONS = {"1": {"Vm": _vm_of_format_1, "VmChange": _change_of_format_1}}
"""By format and record: what builds it from the stored fields, where their meaning has changed."""
