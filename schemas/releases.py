"""The schemas of released formats, and which of them a process writes during an upgrade."""

import json
import os
from functools import cache
from typing import Any

from schemas.export import AVSC, Derivation
from schemas.model import Record

WRITE_FORMAT = "BERTH_WRITE_FORMAT"

# Later releases add fields only at the end of these, so any release can read what it knows of them.
OPEN_ENDED = frozenset(
    ("Alert", "DeadLetter", "Decision", "MachineStatus", "Placement", "StopOrder", "ZoneSummary")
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


def pinned_format() -> str:
    """Empty unless processes of an earlier release must be able to read what this one writes."""
    pin = os.environ.get(WRITE_FORMAT, "")
    if pin and pin not in released():
        known = ", ".join(released())
        raise ValueError(f"{WRITE_FORMAT} is {pin!r}, but this release writes only: {known}")
    return pin


def written_schema(record: type[Record], documented: bool = False) -> Schema:
    pin = pinned_format()
    earlier = released()[pin].get(record.__name__) if pin else None
    return earlier or Derivation(record, documented).schema
