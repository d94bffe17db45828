"""What a check reports."""

from collections.abc import Callable
from typing import Any, NoReturn

import msgspec

from schemas.ledger import VmChange

Report = Callable[[str, int, str], None]
"""Takes the name of the check, the sequence of the event at fault, and what is wrong."""
Finding = tuple[str, str] | None
"""The check that fails, and what is wrong."""


class Violation(msgspec.Struct, frozen=True):
    check: str
    """A short name for the kind of fault, such as `capacity`."""
    topic: str
    """Less the zone's prefix."""
    partition: int
    offset: int
    message: str
    sequence: int | None = None
    """The ledger event at fault, if there is one."""

    def __str__(self) -> str:
        event = "" if self.sequence is None else f", event {self.sequence}"
        place = f"{self.topic} partition {self.partition}, offset {self.offset}{event}"
        return f"{self.check}: {place}: {self.message}"


class Broken(Exception):
    """Ends an audit at its first violation."""

    def __init__(self, violation: Violation) -> None:
        super().__init__(str(violation))
        self.violation = violation


def about(vm: VmChange, fault: str) -> str:
    return f"VM {vm.vm.vm_id!r} of tenant {vm.tenant!r} {fault}"


def fail(check: str, topic: str, record: Any, fault: str, sequence: int | None = None) -> NoReturn:
    """Blames a record that came from Kafka."""
    raise Broken(Violation(check, topic, record.partition(), record.offset(), fault, sequence))
