"""Checks on a job's numbers and names. The graph's shape is checked as it is built."""

import re

from schemas.jobs import JobSpec, StageSpec, TaskSpec
from schemas.units import MAX_AMOUNT
from schemas.validation import InvalidInput

MAX_TASKS = 20_000_000
MAX_EDGES = 60_000_000
MAX_SECONDS = 1e9

# Job ids and stage names become folder names on the workers.
SAFE_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,119}")


class InvalidJob(InvalidInput):
    """A job that cannot run. The message gives the cause."""


def check_spec(spec: JobSpec) -> None:
    """Raise `InvalidJob` for the first value that is out of range."""
    if not spec.stages:
        raise InvalidJob("the job has no stages")
    if spec.guaranteed_cpu_millis is not None:
        _check_range("the job", "guaranteed millicores", spec.guaranteed_cpu_millis, 1, MAX_AMOUNT)
    _check_range("the job", "startup_seconds", spec.startup_seconds, 0, MAX_SECONDS)
    _check_range("the job", "max_attempts", spec.max_attempts, 1, 100)
    names = set()
    for stage in spec.stages:
        if stage.name in names:
            raise InvalidJob(f"two stages are named {stage.name!r}")
        names.add(stage.name)
        _check_stage(stage)
    _check_range("the job", "tasks", sum(stage.count for stage in spec.stages), 1, MAX_TASKS)
    edges = sum(stage.count * (len(stage.after) + len(stage.after_each)) for stage in spec.stages)
    _check_range("the job", "dependencies", edges, 0, MAX_EDGES)


def _check_stage(stage: StageSpec) -> None:
    where = f"stage {stage.name!r}"
    if not SAFE_NAME.fullmatch(stage.name):
        raise InvalidJob(f"{where}: a name is up to 120 letters, digits, '_', '.' and '-'")
    _check_range(where, "tasks", stage.count, 1, MAX_TASKS)
    _check_range(where, "output bytes", stage.output_bytes, 0, MAX_AMOUNT)
    _check_needs(where, stage)
    if stage.tasks and len(stage.tasks) != stage.count:
        raise InvalidJob(f"{where} has {stage.count} tasks, but details for {len(stage.tasks)}")
    for index, task in enumerate(stage.tasks):
        where = f"task {task.id or f'{stage.name}.{index}'!r}"
        if task.id == "":
            raise InvalidJob(f"{where}: an id cannot be empty")
        _check_needs(where, task)
        for item in task.inputs:
            _check_range(where, "input bytes", item.size_bytes, 0, MAX_AMOUNT)


def _check_needs(where: str, needs: StageSpec | TaskSpec) -> None:
    if needs.cpu_millis is not None:
        _check_range(where, "millicores", needs.cpu_millis, 1, MAX_AMOUNT)
    if needs.memory_bytes is not None:
        _check_range(where, "memory bytes", needs.memory_bytes, 0, MAX_AMOUNT)
    if needs.seconds is not None:
        _check_range(where, "seconds", needs.seconds, 0, MAX_SECONDS)
    if needs.command and any("\0" in argument for argument in needs.command):
        raise InvalidJob(f"{where}: the command holds a NUL character")


def _check_range(where: str, what: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise InvalidJob(f"{where}: {what} must be from {least:,.0f} to {most:,.0f}, not {value}")
