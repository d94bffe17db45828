"""What a roll needs of a zone, be it the real one or a copy."""

from collections.abc import Sequence
from typing import Protocol

from allocator.model.zone import Zone
from berth.roll.room import Move
from berth.roll.steps import Write
from schemas.inputs import StateOp


class Site(Protocol):
    @property
    def zone(self) -> Zone:
        """It changes only within the calls below, and then shows their effect."""

    def now(self) -> float: ...

    def wait(self) -> None:
        """A moment, for news."""

    def write(self, writes: Sequence[Write]) -> bool:
        """Whether all took effect. One does not if another step has come before it."""

    def change(self, op: StateOp, machine_ids: Sequence[str]) -> None:
        """A machine whose state someone else has just changed keeps that state."""

    def move(self, moves: Sequence[Move]) -> None:
        """The zone may refuse any."""
