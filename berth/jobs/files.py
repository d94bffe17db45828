"""Reads a job from a file: Berth's own format as TOML or JSON, or WfFormat."""

import json
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from allocator.jobs.graph import JobGraph
from allocator.jobs.validation import InvalidJob
from allocator.toml import parse_toml
from berth.files import InputError
from berth.files.encoding import read_utf8
from berth.files.errors import FilePath
from berth.files.unpack import MAX_DOCUMENT_BYTES
from berth.jobs.wfformat import parse_wfformat
from schemas.jobs import JobSpec, StageSpec, TaskInput, TaskSpec
from schemas.units import to_integer


class _Input(msgspec.Struct, forbid_unknown_fields=True):
    gib: float
    on: tuple[str, ...] = ()


class _Stage(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    tasks: int | None = None
    cpu: float = 1
    memory_gib: float = 0
    seconds: float = 1
    output_gib: float = 0
    command: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    after_each: tuple[str, ...] = ()
    inputs: tuple[_Input, ...] = ()


class _Job(msgspec.Struct, forbid_unknown_fields=True):
    stages: tuple[_Stage, ...]
    name: str = ""
    guaranteed_cpu: float | None = None
    startup_seconds: float = 0
    max_attempts: int = 3


def job_name(path: FilePath) -> str:
    return Path(path).name.removesuffix(".gz").removesuffix(".json").removesuffix(".toml")


def read_job(path: FilePath) -> JobSpec:
    """Read and check a job file. Raises `InputError`, naming the cause."""
    text = read_utf8(path, MAX_DOCUMENT_BYTES).decode()
    if not text.strip():
        raise InputError(path, None, "the file is empty")
    try:
        is_json = text.lstrip().startswith("{") or ".json" in Path(path).suffixes
        document = json.loads(text) if is_json else parse_toml(text)
        return parse_job(document, job_name(path), Path(path).resolve().parent)
    except json.JSONDecodeError as error:
        raise InputError(path, error.lineno, f"not valid JSON: {error.msg}") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(path, None, f"not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(path, None, "it is nested too deeply") from None
    except ValueError as error:
        raise InputError(path, None, str(error)) from None


def parse_job(document: Any, default_name: str, folder: Path) -> JobSpec:
    """Check a job that has been parsed already. `folder` stands for `{here}`."""
    try:
        if isinstance(document, dict) and "workflow" in document:
            spec = parse_wfformat(document, default_name)
        else:
            spec = _parse_own(document, default_name, folder)
        msgspec.json.encode(spec)  # JSON can spell half a surrogate pair, which UTF-8 cannot.
    except ValueError as error:
        raise InvalidJob(str(error)) from None
    JobGraph(spec)
    return spec


def _parse_own(document: Any, default_name: str, folder: Path) -> JobSpec:
    job = msgspec.convert(document, _Job)
    cores = job.guaranteed_cpu
    return JobSpec(
        job.name or default_name,
        tuple(_stage(stage, str(folder)) for stage in job.stages),
        None if cores is None else _amount("guaranteed_cpu", "cpu", cores),
        float(job.startup_seconds),
        job.max_attempts,
    )


def _stage(stage: _Stage, folder: str) -> StageSpec:
    where = f"stage {stage.name!r}"
    count = (len(stage.inputs) or 1) if stage.tasks is None else stage.tasks
    if stage.inputs and len(stage.inputs) != count:
        raise ValueError(f"{where} has {count} tasks but {len(stage.inputs)} inputs: give one each")
    details = tuple(
        TaskSpec(inputs=(TaskInput(_amount(f"{where}, gib", "disk", item.gib), item.on),))
        for item in stage.inputs
    )
    return StageSpec(
        stage.name,
        count,
        _amount(where, "cpu", stage.cpu),
        _amount(where, "memory", stage.memory_gib),
        float(stage.seconds),
        _amount(f"{where}, output_gib", "disk", stage.output_gib),
        tuple(argument.replace("{here}", folder) for argument in stage.command),
        stage.after,
        stage.after_each,
        details,
    )


def _amount(where: str, resource: str, number: float) -> int:
    try:
        return to_integer(resource, number)
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None
