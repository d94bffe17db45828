"""Which piece of work the allocator is at, so that a fault which repeats can be stepped around.

A fault that leaves a change half recorded costs a reload of the zone. The caller then knows from
`current` what to bar in the next allocator.
"""

from collections.abc import Callable, Mapping
from typing import TypeVar

from allocator.guard import FAULT
from allocator.refusal import Refusal
from schemas.inputs import OPERATOR, Input, Invalid

Duty = tuple[str, ...]
"""A kind of work, or a kind and one case of it."""
T = TypeVar("T")

FAILOVERS, DRAINS, WAITERS = ("failovers",), ("drains",), ("waiting requests",)
TUNING, HEALTH, KERNEL = ("packing's tuning",), ("machines' health",), ("the batch kernel",)
CONSOLIDATION, FLAWS = ("consolidation",), ("the list of flaws",)
RESERVATIONS, SURVEY = ("reservations",), ("the count of failures survived",)
CHORES = (FAILOVERS, DRAINS, WAITERS, TUNING, HEALTH, CONSOLIDATION, FLAWS, RESERVATIONS, SURVEY)
"""What a batch does with no input."""


def duty_of(record: Input | Invalid) -> Duty:
    return record.op, getattr(record, "tenant", OPERATOR), record.request_id


class Duties:
    def __init__(self, barred: Mapping[Duty, str] | None = None) -> None:
        self.barred = barred or {}
        """What is left undone, each with its fault."""
        self.current: Duty = ()

    def allows(self, duty: Duty) -> bool:
        return duty not in self.barred and duty[:-1] not in self.barred

    def check(self, duty: Duty) -> None:
        if self.barred and (fault := self.barred.get(duty) or self.barred.get(duty[:-1])):
            raise Refusal(FAULT, f"a fault in Berth: {fault}")

    def run(self, duty: Duty, work: Callable[[], T]) -> T | None:
        """None if it is barred."""
        if self.barred and not self.allows(duty):
            return None
        outer, self.current = self.current, duty
        result = work()
        self.current = outer
        return result
