"""What the packing rules learn from the zone."""

from allocator.fleet import Fleet
from allocator.policy import Policy
from schemas.ledger import Tuned, VmChange


class Packing:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.tuning: dict[str, tuple[int, ...]] = {}
        """The last value of each parameter. Stored with the zone, and restored through `tune`."""

    def forecast(self, claim: VmChange, policy: Policy) -> None:
        """Called once for each new VM, before a machine is chosen or checked."""

    def occupy(self, vm: VmChange, slot: int, sign: int) -> None:
        """A VM comes or goes, perhaps only on trial. The journal is touched right after."""

    def observe(self, change: VmChange, now: float) -> None:
        """A committed change."""

    def steps_due(self, now: float, policy: Policy) -> list[Tuned]:
        """Asked by the one writer whenever its clock moves."""
        return []

    def tune(self, step: Tuned) -> None:
        self.tuning[step.name] = step.values
