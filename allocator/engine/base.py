"""What both engines do. A claim is a VM that is looking for a machine."""

from abc import ABC, abstractmethod
from collections.abc import Hashable

from allocator.engine.rulebook import ArrayRule, Rulebook, Scores
from allocator.hardware.fitting import terms_of
from allocator.model.columns import Ask, Ints, Mask
from allocator.model.zone import Zone, size_of
from allocator.placing.limits import Limits
from allocator.policy import Policy
from allocator.rules.traits import NO_NEEDS, trait_values
from schemas.ledger import VmChange


class Engine(ABC):
    """Each method raises RuleError if a rule fails."""

    def __init__(self, zone: Zone) -> None:
        self.zone, self.fleet = zone, zone.fleet
        self.override: Policy | None = None
        """Used in place of the zone's policy."""
        self._rulebook = Rulebook(Policy())  # so that a process that lacks a rule can still follow

    @property
    def rulebook(self) -> Rulebook:
        if self._rulebook.policy is not (policy := self.override or self.zone.policy):
            self._rulebook = Rulebook(policy)
        return self._rulebook

    def traits_of(self, claim: VmChange) -> tuple[Hashable, ...]:
        """All that the policy's array rules read."""
        return trait_values(self.rulebook.traits, claim, self.fleet)

    def ask(self, claim: VmChange) -> Ask:
        generation = (claim.vm.needs or NO_NEEDS).min_hardware_generation
        brief = bool(claim.forecast & self.rulebook.forecast_mask)
        demand = self.fleet.demand(size_of(claim))
        return Ask(
            demand, generation, brief, self.zone.packing.parameters(), *terms_of(claim.vm.needs)
        )

    def hinted_span(self, claim: VmChange) -> tuple[int, int] | None:
        """Now and the VM's end, if it has a lifetime hint and the policy reads those."""
        lifetime = claim.vm.lifetime_seconds
        if lifetime is None or not self.rulebook.hint_digit:
            return None
        return int(self.zone.now), int(claim.created + lifetime)

    def spares_gpus(self, claim: VmChange) -> bool:
        """Whether the policy would rather keep machines with GPUs from this VM."""
        rules = (rule for rule in self.rulebook.array_rules if rule.name == "spare_gpus")
        return "gpu" in self.fleet.resources and not size_of(claim).gpu_millis and any(rules)

    def is_last_resort(self, claim: VmChange, slot: int) -> bool:
        return self.fleet.records[slot].capacity.gpu_millis > 0 and self.spares_gpus(claim)

    @abstractmethod
    def best(self, claim: VmChange, limits: Limits = ()) -> int:
        """The slot of the best valid machine, or NOWHERE only if the whole zone has none.

        Clusters are taken in order of preference until `clusters_kept` of them hold a valid machine
        that is no last resort. Among their machines the least buckets win, then the least rank.
        With a lifetime hint, the best few of them are ranked again, `ends_together` included.
        """

    @abstractmethod
    def admits(self, claim: VmChange, slot: int) -> bool:
        """Whether every validator passes this machine now."""

    @abstractmethod
    def scores(self, rule: ArrayRule, claim: VmChange, slots: Ints) -> Scores:
        """One array rule's results for these machines."""

    @abstractmethod
    def suitable(self, claim: VmChange) -> Mask:
        """For each slot: whether it passes every validator but the one for room."""
