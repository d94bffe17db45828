"""How `berth diff` and `berth apply` show their plans."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import click
import msgspec

from allocator.model.quotas import limits_of
from berth.apply.plan import Plan, Step
from berth.cli.common.changes import Values, changes_text, values_of
from berth.cli.common.output import printable
from berth.cli.config.policy_update import policy_values
from berth.files.cells import exact_text
from berth.files.settings import setting_text
from schemas.model import Machine, Resources

_MARKS = {"add": "+", "change": "~", "remove": "-"}
_NAMES_SHOWN = 10
_USUAL = values_of(Machine("", Resources()))


def print_plans(plans: Sequence[Plan], err: bool = False) -> None:
    for plan in plans:
        lines = [f"Zone {plan.zone}{' is new' * plan.is_new}: {_tally(plan)}"]
        lines += (f"  {_MARKS[step.action]} {_step_text(step)}" for step in plan.steps)
        for kind, names in plan.unlisted.items():
            more = f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)
            listed = ", ".join(names[:_NAMES_SHOWN])
            lines.append(f"  ? {kind} {listed}{more}: not in the folder, and left without --prune")
        lines += (f"  Caution: {caution}" for caution in plan.cautions)
        lines += (f"  Refused: {refusal}" for refusal in plan.refusals)
        click.echo("\n".join(map(printable, lines)), err=err)


def plans_json(plans: Sequence[Plan]) -> dict[str, object]:
    zones = [
        {
            "zone": plan.zone,
            "new": plan.is_new,
            "steps": list(map(_step_json, plan.steps)),
            "unlisted": plan.unlisted,
            "cautions": plan.cautions,
            "refusals": plan.refusals,
        }
        for plan in plans
    ]
    return {"differs": any(plan.differs for plan in plans), "zones": zones}


def _tally(plan: Plan) -> str:
    counts = Counter(step.action for step in plan.steps)
    parts = (f"{counts[action]:,} to {action}" for action in counts)
    return ", ".join(parts) or "nothing to change"


def _step_text(step: Step) -> str:
    before, after = _changed_values(step)
    if step.action == "remove":
        return step.subject
    if step.action == "add":
        listed = ", ".join(f"{name} {value}" for name, value in after.items())
        return f"{step.subject}: {listed or 'no limits'}"
    if step.kind == "setting":
        return f"{step.subject}: {before['value']} -> {after['value']}"
    return f"{step.subject}: {changes_text(before, after)}"


def _step_json(step: Step) -> dict[str, object]:
    before, after = _changed_values(step)
    changes = [
        {"field": name, "before": before.get(name), "after": after.get(name)}
        for name in {**before, **after}
    ]
    return {"action": step.action, "kind": step.kind, "name": step.name, "changes": changes}


def _changed_values(step: Step) -> tuple[Values, Values]:
    before, after = _values(step, step.before), _values(step, step.after)
    usual = _USUAL if step.kind == "machine" else {}
    return (
        {name: v for name, v in before.items() if v != (after or usual).get(name)},
        {name: v for name, v in after.items() if v != (before or usual).get(name)},
    )


def _values(step: Step, side: Any) -> Values:
    """Amounts are exact, or a change of a few bytes would not show."""
    if side is None:
        return {}
    if step.kind == "setting":
        return {"value": setting_text(step.name, msgspec.json.decode(side.value))}
    if step.kind == "policy":
        return policy_values(side)
    if step.kind == "quota":
        limits = limits_of(side).items()
        return {name: str(n) if name == "vms" else exact_text(name, n) for name, n in limits}
    key = "machine_id" if step.kind == "machine" else "name"
    return {name: value for name, value in values_of(side, exact_text).items() if name != key}
