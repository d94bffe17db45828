"""A policy made ready to run: plans for the compiled rules, and objects for the others."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocator.model.columns import Ints
from allocator.model.fleet import Fleet
from allocator.packing.forecasts import BRIEF
from allocator.policy import MAX_COMBINATIONS, Policy, Step
from allocator.rules import ends_together, registry
from allocator.rules.base import MissingRule, Preference, Rule, RuleError, Validator
from allocator.rules.dispatch import (
    CLUSTER_PREFERENCES,
    COMPILED_PREFERENCES,
    MACHINE_PREFERENCES,
    READERS_OF_BRIEF,
    bucket_of,
)
from allocator.rules.traits import Traits, trait_values
from allocator.rules.view import MachineView
from schemas.ledger import VmChange

Scores = NDArray[np.int64]
"""For each machine: INVALID, or its buckets times their strides."""
INVALID = -1
_MAX_OBJECTION = 1000
# These come first in every policy that does not give them another place.
_ALWAYS = (Step("healthy"), Step("preferred_labels", 4))
# A machine that loses on one of these, while they lead the policy, is a last resort.
_OF_LAST_RESORT = ("healthy", "preferred_labels", "no_maintenance", "spare_gpus")


class ArrayRule:
    """A rule in plain Python or NumPy. It fills an array that the compiled loop reads."""

    def __init__(self, name: str, rule: Rule, buckets: int = 1, stride: int = 0) -> None:
        self.name, self.rule, self.buckets, self.stride = name, rule, buckets, stride
        self.traits = tuple(rule.traits)

    def scores(self, fleet: Fleet, slots: Ints, claim: VmChange) -> Scores:
        if not len(slots):
            return np.zeros(0, np.int64)
        try:
            scores = self._scores(*self._arguments(fleet, slots, claim))
            return np.broadcast_to(scores, slots.shape).astype(np.int64)
        except (MemoryError, ImportError, OSError):
            raise  # these tell of the process, and not of the rule
        except (Exception, SystemExit) as error:
            raise RuleError(self.name, error) from error

    def objection(self, fleet: Fleet, slots: Ints, claim: VmChange) -> str:
        assert isinstance(self.rule, Validator)
        try:
            return str(self.rule.objection(*self._arguments(fleet, slots, claim)))[:_MAX_OBJECTION]
        except (MemoryError, ImportError, OSError):
            raise
        except (Exception, SystemExit) as error:
            raise RuleError(self.name, error) from error

    def _arguments(self, fleet: Fleet, slots: Ints, claim: VmChange) -> tuple[MachineView, Traits]:
        traits = Traits(self.traits, trait_values(self.traits, claim, fleet))
        return MachineView(fleet, slots, self.rule.reads_usage), traits

    def _scores(self, machines: MachineView, vm: Traits) -> Any:
        if isinstance(self.rule, Validator):
            allowed = np.asarray(self.rule.allows(machines, vm))
            if allowed.dtype != bool:
                raise TypeError(f"`allows` must give True or False, not {allowed.dtype}")
            return np.where(allowed, 0, INVALID)
        assert isinstance(self.rule, Preference)
        scores = np.asarray(self.rule.score(machines, vm), float)
        if not np.all((scores >= 0) & (scores <= 1)):
            raise ValueError("`score` must give numbers from 0 to 1")
        return bucket_of(scores, self.buckets) * self.stride


def _load(step: Step, kind: type[Rule], stride: int = 0) -> ArrayRule:
    try:
        rule = registry.make_rule(step.rule, step.options, kind)
    except Exception as error:
        raise MissingRule(f"the policy's rule {step.rule!r} cannot be loaded: {error}") from None
    return ArrayRule(step.rule, rule, step.buckets, stride)


def _with_strides(steps: Sequence[Step]) -> list[tuple[Step, int]]:
    stride, strided = 1, []
    for step in reversed(steps):
        strided.append((step, stride))
        stride *= step.buckets
    return strided[::-1]


def _plan(steps: list[tuple[Step, int]], compiled: tuple[str, ...]) -> Ints:
    rows = [
        (compiled.index(s.rule), s.buckets, stride) for s, stride in steps if s.rule in compiled
    ]
    return np.array(rows, np.int64).reshape(-1, 3)


class Rulebook:
    """Raises MissingRule."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        named = {step.rule for step in policy.preferences}
        first = [step for step in _ALWAYS if step.rule not in named]
        self.preferences = _with_strides((*first, *policy.preferences))
        leading = takewhile(lambda pair: pair[0].rule in _OF_LAST_RESORT, self.preferences)
        self.last_resort = min((stride for _, stride in leading), default=MAX_COMBINATIONS * 8)
        """The least score of a machine that is one."""
        self.plan = _plan(self.preferences, MACHINE_PREFERENCES)
        self.cluster_plan = _plan(_with_strides(policy.cluster_preferences), CLUSTER_PREFERENCES)
        self.validators = [ArrayRule(name, rule) for name, rule in registry.VALIDATORS.items()]
        self.validators += [_load(step, Validator) for step in policy.validators]
        self.array_rules = self.validators + [
            _load(step, Preference, stride)
            for step, stride in self.preferences
            if step.rule not in COMPILED_PREFERENCES
        ]
        digits = {step.rule: (step.buckets, stride) for step, stride in reversed(self.preferences)}
        self.hint_digit = digits.get(ends_together.NAME)
        """The buckets and stride of the preference that reads lifetime hints."""
        self.forecast_mask = BRIEF if digits.keys() & READERS_OF_BRIEF else 0
        """The bits of a VM's forecast that the cached preferences read."""
        self.traits = tuple(sorted({name for rule in self.array_rules for name in rule.traits}))
        self.reads_usage = any(rule.rule.reads_usage for rule in self.array_rules)
        readers = Counter(name for rule in self.array_rules for name in rule.traits)
        self.read_once = {name for name, count in readers.items() if count == 1}
        """The traits that only one rule reads."""
        imaging = [rule for rule in self.array_rules if rule.name == "cached_image"]
        is_alone = imaging and "image" in self.read_once
        self.without_image = (imaging[0].buckets - 1) * imaging[0].stride if is_alone else None
        """What a machine loses for lacking the VM's image, if `cached_image` alone reads that."""

    def total(self, fleet: Fleet, slots: Ints, claim: VmChange) -> Scores:
        return summed([rule.scores(fleet, slots, claim) for rule in self.array_rules])


def summed(parts: Sequence[Scores]) -> Scores:
    table = np.array(parts)
    return np.where((table == INVALID).any(axis=0), INVALID, table.sum(axis=0, dtype=np.int64))
