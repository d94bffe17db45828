"""Ledger records of nothing but VMs that come and go, read without a record for each event."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from msgspec.structs import asdict

from schemas.bulk.picking import PickingProgram
from schemas.codec import codec
from schemas.ledger import Event, LedgerRecord, VmChange

Rest = tuple[bytes, ...]
# What like VMs do not share. All else of a change is its rest.
PICKED = (
    "tenant",
    "vm.vm_id",
    "machine_id",
    "previous_machine_id",
    "request_id",
    "generation",
    "created",
    "forecast",
)
# Any other verdict changes nothing by itself, unless its request waits.
WITH_EFFECTS = frozenset(("applied", "waiting"))
# A shorter record is not worth the arrays.
LEAST_BYTES = 4096


class PickedRecord(LedgerRecord):
    """Its `events` are left empty."""

    value: bytes = b""
    count: int = 0
    """Of its events."""
    columns: Any = None
    """A list for each of PICKED, with a value for each change."""
    rests: Sequence[Rest] = ()

    @property
    def event_count(self) -> int:
        return self.count

    def all_events(self) -> tuple[Event, ...]:
        return codec(LedgerRecord).decode(self.value).events


def pick(value: bytes) -> LedgerRecord:
    """A PickedRecord if it can be. It loads Numba, and raises DecodeError."""
    ledger, program = codec(LedgerRecord), _program()
    if len(value) < LEAST_BYTES or not (tokens := ledger.tokens_by(program, value)):
        return ledger.decode(value)
    before, count, after, step = tokens[0], tokens[1], tokens.pop(), len(program.tokens)
    record = ledger.decode(b"".join((ledger.header, before, b"\0", after)))
    columns = [(path, tokens[2 + n :: step]) for n, path in enumerate(program.tokens)]
    rests = list(zip(*[column for path, column in columns if not path], strict=True))
    return PickedRecord(
        **asdict(record), value=value, count=count, columns=dict(columns), rests=rests
    )


def changes_like(rests: Sequence[Rest]) -> list[VmChange]:
    """For each, a change that has it, and has nothing in the fields that are PICKED."""
    changes, blanked = codec(VmChange), _program().blanked
    return changes.decode_all([changes.header + blanked(rest) for rest in rests])


@cache
def _program() -> PickingProgram:
    version = codec(LedgerRecord).version
    return PickingProgram(version, "events", "VmChange", PICKED, ["Verdict"], WITH_EFFECTS)
