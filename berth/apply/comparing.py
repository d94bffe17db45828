"""The steps from a zone to what its files say. A file that is not there says nothing."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from allocator.model.zone import Zone
from allocator.policy import check_policy, parse_policy, preset_text
from berth.apply.normal import normal
from berth.apply.plan import Kind, Plan, Step
from berth.cli.config.policy_update import with_what_it_leaves_out
from berth.files import InputError, read_vm_types
from berth.files.folder import POLICY, QUOTAS, SETTINGS, TYPES
from berth.files.policies import read_policy
from berth.files.quotas import read_quotas
from berth.files.settings import read_settings
from schemas.model import Machine, MachineState, Quota, VmType
from schemas.settings import Setting, Settings, with_setting
from schemas.validation import check

Record = TypeVar("Record", Machine, VmType, Quota)


class Comparison:
    def __init__(self, zone: Zone, plan: Plan, prune: bool) -> None:
        self._zone, self._plan, self._prune = zone, plan, prune

    def add_config(self, files: Mapping[str, Path]) -> None:
        types, quotas = self._zone.types, self._zone.quotas.records
        if path := files.get(SETTINGS):
            self._add_settings(read_settings(path))
        if path := files.get(POLICY):
            try:
                self._add_policy(read_policy(path))
            except ValueError as error:
                raise InputError(path, None, str(error)) from None
        if path := files.get(TYPES):
            self._add("type", types, {each.name: each for each in read_vm_types(path, types)})
        if path := files.get(QUOTAS):
            self._add("quota", quotas, {each.tenant: each for each in read_quotas(path, quotas)})

    def add_machines(
        self,
        known: Mapping[str, Machine],
        wanted: Sequence[Machine],
        states: Mapping[str, MachineState],
    ) -> None:
        self._add("machine", known, {machine.machine_id: machine for machine in wanted})
        for place, step in enumerate(self._plan.steps if states else ()):
            if (step.kind, step.action) == ("machine", "add"):
                self._plan.steps[place] = step._replace(state=states.get(step.name))

    def _add(self, kind: Kind, known: Mapping[str, Record], wanted: Mapping[str, Record]) -> None:
        for name, after in wanted.items():
            before = known.get(name)
            if before is None or (before != after and normal(before) != normal(after)):
                self._plan.steps.append(Step(kind, name, before, after))
        lacked = sorted(known.keys() - wanted.keys())
        if self._prune:
            self._plan.steps += (Step(kind, name, known[name], None) for name in lacked)
        elif lacked:
            self._plan.unlisted[kind] = lacked

    def _add_settings(self, given: Mapping[str, Setting]) -> None:
        current = self._zone.settings
        for field in msgspec.structs.fields(Settings):
            name, value = field.name, getattr(current, field.name)
            after = given.get(name) or _setting(name, field.default)
            wanted = getattr(with_setting(current, name, after.value), name)
            # Left to itself it turns true, and setting it back would free the room that it holds.
            if wanted == value or (name, wanted, value) == ("confirm_release", None, True):
                continue
            if name in given or self._prune:
                self._plan.steps.append(Step("setting", name, _setting(name, value), after))
                if name not in given:
                    self._plan.cautions.append(f"the setting {name} would go back to its default")
            else:
                self._plan.unlisted.setdefault("setting", []).append(name)

    def _add_policy(self, given: str) -> None:
        wanted, before = parse_policy(given), self._zone.policy_text or preset_text()
        current = parse_policy(before)
        after, kept = with_what_it_leaves_out(given, before)
        lacked = [key for key in kept if getattr(current, key) != getattr(wanted, key)]
        if self._prune:
            after = given
            self._plan.cautions += (f"the policy would lose its {key}" for key in lacked)
        elif lacked:
            self._plan.unlisted["policy"] = lacked
        if after != before and parse_policy(after) != current:
            check_policy(after)
            check((step := Step("policy", "", before, after)).record())
            self._plan.steps.append(step)


def _setting(name: str, value: object) -> Setting:
    return Setting(name, msgspec.json.encode(value).decode())
