"""What users' programs can rely on, a fact to a line. `make surface` writes surface.txt."""

import inspect
import re
from pathlib import Path

import click
import msgspec

import berth
from allocator.policy import PRESETS, Policy
from allocator.rules.dispatch import CLUSTER_PREFERENCES, COMPILED_PREFERENCES
from allocator.rules.registry import PREFERENCES
from berth.cli import cli
from streams.kafka.topics import TOPICS

PINNED = Path(__file__).with_name("surface.txt")


def _parameters(name, function):
    """A position counts only where an argument can be given by it."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(parameters):
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        place = "" if parameter.kind >= parameter.KEYWORD_ONLY else f"{position}: "
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        yield f"{name}({place}{stars}{parameter.name}{default})"


def _of_class(name, kind):
    if issubclass(kind, msgspec.Struct | tuple) or inspect.isfunction(kind.__init__):
        yield from _parameters(name, kind)
    yield from (f"{name}.{field}" for field in _own_annotations(kind))
    for member, value in inspect.getmembers(kind):
        is_ours = (getattr(value, "__module__", None) or "builtins") != "builtins"
        if not member.startswith("_") and (is_ours or isinstance(value, property)):
            yield f"{name}.{member}"
            if inspect.isroutine(value):
                yield from _parameters(f"{name}.{member}", value)


def _own_annotations(kind):
    is_record = issubclass(kind, msgspec.Struct | tuple)
    return [] if is_record else [n for n in inspect.get_annotations(kind) if not n.startswith("_")]


def python_api():
    for name in berth.__all__:
        value, name = getattr(berth, name), f"berth.{name}"
        yield name
        yield from _of_class(name, value) if inspect.isclass(value) else _parameters(name, value)


def commands(command=cli, path="berth"):
    yield f"$ {path}"
    for parameter in command.params:
        if getattr(parameter, "hidden", False):
            continue
        is_option = isinstance(parameter, click.Option)
        names = parameter.opts + parameter.secondary_opts if is_option else [parameter.name.upper()]
        yield from (f"$ {path} {name}" + " (required)" * parameter.required for name in names)
        yield from (f"$ {path} {names[0]}={c}" for c in getattr(parameter.type, "choices", ()))
        yield from [f"${parameter.envvar}"] if parameter.envvar else []
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(None, name), f"{path} {name}")


def names():
    yield from (f"topic {name}" for name in TOPICS)
    yield from (f"preset {name}" for name in PRESETS)
    yield from (f"policy key {name}" for name in Policy.__struct_fields__)
    yield from (f"rule {name}" for name in (*COMPILED_PREFERENCES, *PREFERENCES))
    yield from (f"cluster rule {name}" for name in CLUSTER_PREFERENCES)


def surface():
    return {re.sub(r" at 0x\w+", "", line) for line in (*python_api(), *commands(), *names())}


if __name__ == "__main__":
    kept = set(PINNED.read_text().splitlines()) if PINNED.exists() else set()
    PINNED.write_text("".join(f"{line}\n" for line in sorted(kept | surface())))
