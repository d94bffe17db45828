"""What the zone has promised limits which new VMs it lets in, and where."""

from collections.abc import Callable, Sequence
from functools import partial

from allocator.headroom import guard
from allocator.headroom.guard import Headroom
from allocator.headroom.layout import Guard
from allocator.placing.placer import Placer
from allocator.placing.plan import Plan
from allocator.recorder import Recorder
from allocator.reserving import first_in_line
from allocator.reserving.first_in_line import FirstInLine
from schemas.ledger import VmChange

CODES = (guard.CODE, first_in_line.CODE)
"""Of the refusals that room on any machine may end."""


class Admission:
    def __init__(self, recorder: Recorder, placer: Placer) -> None:
        self._zone = recorder.zone
        self.headroom, self.first_in_line = (
            Headroom(recorder, placer),
            FirstInLine(recorder, placer),
        )

    @property
    def is_limited(self) -> bool:
        return self.headroom.is_on or bool(self._zone.bookings.at_risk)

    def search(self, claims: Sequence[VmChange], attempt: Callable[[], Plan | None]) -> Plan | None:
        """It raises if there are plans, but none that it can allow."""
        if not self.is_limited:
            return attempt()
        self.first_in_line.kept()
        return self.headroom.search(claims, partial(self.first_in_line.search, claims, attempt))

    def guard(self) -> Guard:
        """For the kernel, which leaves to Python each VM that it cannot clear."""
        found = self.headroom.guard()
        if not len(kept := self.first_in_line.kept()):
            return found
        return found._replace(is_barred=found.is_barred | kept if len(found.is_barred) else kept)
