"""Finds rules by name: ours, then those that packages offer as `berth.rules` entry points."""

from importlib.metadata import entry_points
from typing import Any

from allocator.rules.base import Preference, Rule, Validator
from allocator.rules.cached_image import CachedImage
from allocator.rules.enabled import Enabled
from allocator.rules.hardware_generation import HardwareGeneration
from allocator.rules.healthy import Healthy
from allocator.rules.labels import Labels
from allocator.rules.no_maintenance import NoMaintenance
from allocator.rules.preferred_labels import PreferredLabels
from allocator.rules.reserved import Reserved
from allocator.rules.spare_gpus import SpareGpus
from allocator.rules.taints import Taints
from allocator.rules.traits import READERS

# These keep promises, so no policy can leave them out.
VALIDATORS: dict[str, Validator] = {
    "enabled": Enabled(),
    "reserved": Reserved(),
    "hardware_generation": HardwareGeneration(),
    "labels": Labels(),
    "taints": Taints(),
}
PREFERENCES: dict[str, type[Preference]] = {
    "healthy": Healthy,
    "preferred_labels": PreferredLabels,
    "spare_gpus": SpareGpus,
    "no_maintenance": NoMaintenance,
    "cached_image": CachedImage,
}


def installed_names() -> list[str]:
    return sorted(entry_points(group="berth.rules").names)


def make_rule(name: str, options: dict[str, Any], kind: type[Rule]) -> Rule:
    """Raises whatever loading or constructing the rule raises."""
    if name in PREFERENCES:
        rule_class = PREFERENCES[name]
    elif name in installed_names():
        rule_class = entry_points(group="berth.rules")[name].load()
    else:
        raise LookupError("no rule of that name is installed")
    rule = rule_class(**options)
    if not isinstance(rule, kind):
        raise TypeError(f"it is not a {kind.__name__}")
    if unknown := set(rule.traits) - set(READERS):
        raise TypeError(f"it declares the traits {sorted(unknown)}; there are {sorted(READERS)}")
    return rule
