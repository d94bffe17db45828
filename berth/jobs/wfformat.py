"""Reads WfFormat 1.5 and 1.6, the WfCommons format for recorded workflows."""

import math
import re
from typing import Any

import msgspec

from allocator.jobs.validation import InvalidJob
from schemas.jobs import JobSpec, StageSpec, TaskInput, TaskSpec


class _Task(msgspec.Struct, rename="camel"):
    id: str
    name: str = ""
    parents: list[str] = []
    children: list[str] = []
    input_files: list[str] = []
    output_files: list[str] = []


class _File(msgspec.Struct, rename="camel"):
    id: str
    size_in_bytes: float


class _Specification(msgspec.Struct):
    tasks: list[_Task]
    files: list[_File] = []


class _Command(msgspec.Struct):
    program: str = ""
    arguments: list[str] = []


class _Run(msgspec.Struct, rename="camel"):
    id: str
    runtime_in_seconds: float = 1.0
    core_count: float | None = None
    memory_in_bytes: float | None = None
    command: _Command = msgspec.field(default_factory=_Command)


class _Execution(msgspec.Struct):
    tasks: list[_Run] = []


class _Workflow(msgspec.Struct):
    specification: _Specification
    execution: _Execution = msgspec.field(default_factory=_Execution)


class _Document(msgspec.Struct):
    workflow: _Workflow


def parse_wfformat(document: dict[str, Any], name: str) -> JobSpec:
    """Tasks whose names differ only in a trailing number form a stage."""
    if (version := document.get("schemaVersion")) not in ("1.5", "1.6"):
        raise InvalidJob(f"only WfFormat 1.5 and 1.6 can be read, and schemaVersion is {version!r}")
    workflow = msgspec.convert(document, _Document).workflow
    tasks = workflow.specification.tasks
    runs = {run.id: run for run in workflow.execution.tasks}
    sizes = {
        file.id: _whole(f"file {file.id!r}", "sizeInBytes", file.size_in_bytes)
        for file in workflow.specification.files
    }
    outputs = {task.id: set(task.output_files) for task in tasks}
    parents = _parents(tasks)
    writers = {file: task.id for task in tasks for file in task.output_files}

    stages: dict[str, list[TaskSpec]] = {}
    for task in tasks:
        read: dict[str | None, int] = {}
        for file in task.input_files:
            # A file may be written by several tasks; a parent's copy is the one that is meant.
            writer = writers.get(file)
            if writer is not None and writer not in parents[task.id]:
                writer = next((p for p in parents[task.id] if file in outputs.get(p, ())), None)
            read[writer] = read.get(writer, 0) + sizes.get(file, 0)
        run, where = runs.get(task.id) or _Run(task.id), f"task {task.id!r}"
        details = TaskSpec(
            id=task.id,
            seconds=run.runtime_in_seconds,
            cpu_millis=_whole(where, "coreCount", 1000 * (run.core_count or 1)),
            memory_bytes=_whole(where, "memoryInBytes", run.memory_in_bytes or 0),
            command=_command(run.command),
            parents=tuple(parents[task.id]),
            inputs=tuple(TaskInput(size, parent=writer) for writer, size in read.items() if size),
        )
        stages.setdefault(_stage_name(task), []).append(details)
    return JobSpec(
        name, tuple(StageSpec(stage, len(own), tasks=tuple(own)) for stage, own in stages.items())
    )


def _parents(tasks: list[_Task]) -> dict[str, dict[str, None]]:
    """An edge counts whichever of its ends declares it. The inner dict is an ordered set."""
    parents = {task.id: dict.fromkeys(task.parents) for task in tasks}
    for task in tasks:
        for child in task.children:
            if child not in parents:
                raise InvalidJob(f"task {task.id!r} has the child {child!r}, which does not exist")
            parents[child][task.id] = None
    return parents


def _whole(where: str, field: str, amount: float) -> int:
    if not math.isfinite(amount):
        raise InvalidJob(f"{where}: {field} is too large")
    return math.ceil(amount)


def _command(command: _Command) -> tuple[str, ...]:
    # Some recorders repeat the program as the first argument.
    if not command.program or command.arguments[:1] == [command.program]:
        return tuple(command.arguments)
    return (command.program, *command.arguments)


def _stage_name(task: _Task) -> str:
    stem = re.sub(r"(?:[_-](?:ID)?\d{1,12}){1,4}$", "", task.name or task.id)
    return re.sub(r"[^A-Za-z0-9_.-]", "_", stem)[-120:].lstrip(".-") or "tasks"
