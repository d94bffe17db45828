"""What it takes to place the VMs of a request."""

from collections.abc import Sequence
from typing import NamedTuple

from schemas.ledger import VmChange
from schemas.reservations import Earmark


class Plan(NamedTuple):
    slots: list[int]
    """One for each claim."""
    victims: Sequence[VmChange] = ()
    waits: bool = False
    """Whether hosts must first stop VMs."""
    earmarks: Sequence[Earmark] = ()
    """Those that shift aside, or are used up."""
