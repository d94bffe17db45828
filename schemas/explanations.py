"""Why a create gets its answer, and what a drain would do."""

import msgspec

from schemas.hosts import Left
from schemas.inputs import Request
from schemas.reservations import Booking


class Removal(msgspec.Struct):
    rule: str
    removed: int
    left: int


class Standing(msgspec.Struct):
    machine_id: str
    buckets: dict[str, int]
    """By preference, in the policy's order. 0 is the best."""


class Miss(msgspec.Struct):
    machine_id: str
    rule: str
    reason: str


class Explanation(msgspec.Struct):
    """The outcome is the whole request's. The rest is about one VM.

    That is the one asked for, or else the one that found no machine, or else the largest.
    """

    outcome: str
    code: str = ""
    reason: str = ""
    machines: dict[str, str] = {}
    """Where each VM would go."""
    victims: list[str] = []
    vm_id: str = ""
    cluster_rules: list[Removal] = []
    machine_rules: list[Removal] = []
    winner: Standing | None = None
    runners_up: list[Standing] = []
    nearest_misses: list[Miss] = []
    why_not: Miss | None = None


def position_of(vm_id: str, request: Request) -> int:
    for position, vm in enumerate(request.vms):
        if vm.vm_id == vm_id:
            return position
    raise LookupError(f"the request has no VM {vm_id!r}")


Counts = list[tuple[str, int, int]]
"""Each rule, with how many it removed and how many it left."""


class Findings(msgspec.Struct, array_like=True):
    """What the search for a rejected VM found. Its verdict keeps them, as JSON."""

    position: int
    """Of the VM, in its request."""
    cluster_rules: Counts
    machine_rules: Counts
    nearest_misses: list[tuple[str, str, str]]

    def add_to(self, explanation: Explanation) -> None:
        explanation.cluster_rules = [Removal(*each) for each in self.cluster_rules]
        explanation.machine_rules = [Removal(*each) for each in self.machine_rules]
        explanation.nearest_misses = [Miss(*each) for each in self.nearest_misses]


class PlannedMove(msgspec.Struct):
    tenant: str
    vm_id: str
    source: str
    destination: str
    in_flight: bool
    """Whether it has begun already."""


class DrainPlan(msgspec.Struct):
    can_be_emptied: bool
    moves: list[PlannedMove]
    """In order. A real drain may choose otherwise, as other requests and answers come between."""
    left: dict[str, list[Left]]
    """For each machine that would not be empty."""
    at_risk: list[Booking] = []
    """The reservations that would lose room, as they would then stand."""
