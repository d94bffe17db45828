"""Lays a policy's text over the one that a zone has."""

import json
import tomllib
from collections.abc import Mapping

# They have nothing to do with the order of preferences, so a preset must not take them away.
_KEPT_UNLESS_GIVEN = ("validators", "seed", "request_id_seconds")


def with_what_it_leaves_out(text: str, current: str) -> tuple[str, list[str]]:
    """The new text, and the keys that it has taken from the current one."""
    given, before = tomllib.loads(text), tomllib.loads(current)
    kept = [key for key in _KEPT_UNLESS_GIVEN if before.get(key) and key not in given]
    return "".join(f"{key} = {_toml(before[key])}\n" for key in kept) + text, kept


def policy_values(text: str) -> dict[str, str]:
    values = {}
    for key, value in tomllib.loads(text).items():
        is_steps = isinstance(value, list)
        values[key] = f"[{', '.join(map(_step_text, value))}]" if is_steps else _toml(value)
    return values


def _step_text(step: Mapping[str, object]) -> str:
    terms = " ".join(_toml(step[key]) for key in ("buckets", "options") if key in step)
    return f"{step['rule']} ({terms})" if terms else str(step["rule"])


def _toml(value: object) -> str:
    """The standard library reads TOML, but does not write it."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value)
