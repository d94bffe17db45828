"""A policy: which rules apply, in which order, in how many buckets. Written in TOML."""

import math
from pathlib import Path
from typing import Annotated, Any

import msgspec

from allocator.rules import registry
from allocator.rules.base import Preference, Rule, Validator
from allocator.rules.dispatch import CLUSTER_PREFERENCES, COMPILED_PREFERENCES
from allocator.toml import parse_toml

PRESETS = {path.stem: path for path in sorted((Path(__file__).parent / "presets").glob("*.toml"))}
DEFAULT_PRESET = "pack"
# Three more bits of a key are for the preferences that every policy has.
MAX_COMBINATIONS = 2**32 - 1


class PolicyError(ValueError):
    """The text is not a usable policy."""


class Step(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    rule: str
    buckets: Annotated[int, msgspec.Meta(ge=1, le=MAX_COMBINATIONS)] = 2
    options: dict[str, Any] = {}
    """Keyword arguments for the rule's class."""


class Policy(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    preferences: tuple[Step, ...] = ()
    validators: tuple[Step, ...] = ()
    """Besides the built-in ones, which always apply."""
    cluster_preferences: tuple[Step, ...] = ()
    clusters_kept: Annotated[int, msgspec.Meta(ge=0, le=2**31)] = 0
    """0 keeps all."""
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0
    request_id_seconds: Annotated[float, msgspec.Meta(gt=0, le=1e10)] = 7 * 86400


def preset_text(name: str = DEFAULT_PRESET) -> str:
    return PRESETS[name].read_text()


def parse_policy(text: str) -> Policy:
    """Checks the form alone, so that a process which lacks a rule can still follow the ledger."""
    try:
        policy = msgspec.convert(parse_toml(text), Policy)
    except ValueError as error:
        raise PolicyError(str(error)) from None
    for steps in (policy.preferences, policy.cluster_preferences):
        if math.prod(step.buckets for step in steps) > MAX_COMBINATIONS:
            raise PolicyError("the buckets multiply to 2^32 or more; use fewer")
    for step in policy.cluster_preferences:
        if step.rule not in CLUSTER_PREFERENCES:
            known = ", ".join(CLUSTER_PREFERENCES)
            raise PolicyError(f"{step.rule!r} is not a cluster preference; there are: {known}")
    return policy


def check_policy(text: str) -> Policy:
    """Also checks that each rule is installed here, and takes its options."""
    policy = parse_policy(text)
    for step in policy.validators:
        _check_rule(step, Validator, [])
    for step in policy.preferences:
        if step.rule not in COMPILED_PREFERENCES:
            _check_rule(step, Preference, [*COMPILED_PREFERENCES, *registry.PREFERENCES])
    for step in (*policy.preferences, *policy.cluster_preferences):
        if step.options and step.rule in (*COMPILED_PREFERENCES, *CLUSTER_PREFERENCES):
            raise PolicyError(f"rule {step.rule!r} takes no options")
    return policy


def _check_rule(step: Step, kind: type[Rule], built_in: list[str]) -> None:
    try:
        registry.make_rule(step.rule, step.options, kind)
    except Exception as error:
        known = ", ".join(sorted([*built_in, *registry.installed_names()])) or "none"
        hint = f"; there are: {known}" if isinstance(error, LookupError) else ""
        raise PolicyError(f"rule {step.rule!r}: {error}{hint}") from None
