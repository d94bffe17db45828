"""What a rule is.

A rule must give the same result for the same machine and traits, whichever other machines are
shown with it: its results are cached, and it is asked again only about machines that changed.
"""

from typing import ClassVar

from numpy.typing import ArrayLike

from allocator.rules.traits import Traits
from allocator.rules.view import MachineView


class Rule:
    traits: ClassVar[tuple[str, ...]] = ()
    """The fields of `Traits` that the rule reads. Reading any other is an error."""
    reads_usage: ClassVar[bool] = False
    """Whether it reads `free` or `vm_count`, and so is asked again after each placement."""


class Validator(Rule):
    """Says which machines can take a VM."""

    def allows(self, machines: MachineView, vm: Traits) -> ArrayLike:
        """True or False for each machine."""
        raise NotImplementedError

    def objection(self, machines: MachineView, vm: Traits) -> str:
        """Why none of these machines will do, with what was asked and what is on offer."""
        return "the rule allows none of the machines that are left"


class Preference(Rule):
    """Says which of the valid machines are better."""

    def score(self, machines: MachineView, vm: Traits) -> ArrayLike:
        """From 0 (worst) to 1 (best) for each machine."""
        raise NotImplementedError


class RuleError(Exception):
    """A rule raised, or gave a result that makes no sense. It fails the request, not the zone."""

    def __init__(self, rule: str, error: BaseException) -> None:
        super().__init__(f"the rule {rule} failed: {type(error).__name__}: {error}")


class MissingRule(Exception):
    """This process cannot load a rule of the policy, so it can decide nothing."""
