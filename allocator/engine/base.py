"""What both engines do. A claim is a VM that is looking for a machine."""

from abc import ABC, abstractmethod
from collections.abc import Hashable

import numpy as np

from allocator.columns import Ask, Floats, Ints, Mask
from allocator.engine.rulebook import ArrayRule, Marks, Rulebook
from allocator.fence import Fence
from allocator.policy import Policy
from allocator.rules.traits import NO_NEEDS, trait_values
from allocator.zone import Zone, size_of
from schemas.ledger import VmChange


class Engine(ABC):
    """Each method raises RuleError if a rule fails."""

    def __init__(self, zone: Zone) -> None:
        self.zone, self.fleet = zone, zone.fleet
        self.override: Policy | None = None
        """Used in place of the zone's policy."""
        self._rulebook = Rulebook(zone.policy)

    @property
    def rulebook(self) -> Rulebook:
        if self._rulebook.policy is not (policy := self.override or self.zone.policy):
            self._rulebook = Rulebook(policy)
        return self._rulebook

    def weights(self) -> Floats:
        return np.ones(len(self.fleet.resources))

    def traits_of(self, claim: VmChange) -> tuple[Hashable, ...]:
        """All that the policy's array rules read."""
        return trait_values(self.rulebook.traits, claim, self.fleet)

    def ask(self, claim: VmChange) -> Ask:
        generation = (claim.vm.needs or NO_NEEDS).min_hardware_generation
        return Ask(self.fleet.demand(size_of(claim)), generation, self.weights())

    @abstractmethod
    def best(self, claim: VmChange, fence: Fence = ()) -> int:
        """The slot of the best valid machine, or NOWHERE only if the whole zone has none.

        Clusters are taken in order of preference until `clusters_kept` of them hold a valid
        machine. Among their machines, the least buckets win, and then the least rank.
        """

    @abstractmethod
    def admits(self, claim: VmChange, slot: int) -> bool:
        """Whether every validator passes this machine now."""

    @abstractmethod
    def marks(self, rule: ArrayRule, claim: VmChange, slots: Ints) -> Marks:
        """One array rule's results for these machines."""

    @abstractmethod
    def suitable(self, claim: VmChange) -> Mask:
        """For each slot: whether it passes every validator but the one for room."""
