"""Alibaba's 2023 GPU trace: `cluster-trace-gpu-v2023` in github.com/alibaba/clusterdata."""

import math

import numpy as np

from berth.analysis.trace import Trace
from berth.files import InputError, Profile, VmTable, parse_seconds
from berth.files.cells import Cells
from berth.files.errors import FilePath, shown
from berth.files.header import Layout
from berth.files.table import Table
from schemas.model import Machine, Needs, Resources
from schemas.validation import check, check_machine, check_name

ZONE = "alibaba"
MIB = 1 << 20
WHOLE_GPU = 1000

_NODES = Layout(
    required=("sn", "cpu_milli", "memory_mib", "gpu"),
    texts=("sn", "model"),
    numbers=("cpu_milli", "memory_mib", "gpu"),
)
# Some of the published pod lists have only the required columns.
_PODS = Layout(
    required=("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"),
    texts=("name", "gpu_spec", "qos", "pod_phase"),
    numbers=(
        *("cpu_milli", "memory_mib", "num_gpu", "gpu_milli"),
        *("creation_time", "deletion_time", "scheduled_time"),
    ),
)


def import_alibaba_gpu(nodes: FilePath, pods: FilePath) -> Trace:
    """A pod that names GPU models forbids the labels of all the others."""
    machines = _read_nodes(nodes)
    labels = {label for machine in machines for label in machine.labels}
    return Trace({ZONE: machines}, _read_pods(pods, labels))


def _read_nodes(path: FilePath) -> list[Machine]:
    table = Table(path, _NODES)
    cells, machines = Cells(table), []
    lines: dict[str, int] = {}
    with table.blame():
        for line in cells.each_row():
            name, model = _new_name(cells, "sn", line, lines), _text(cells, "model")
            capacity = _size(cells, _count(cells, "gpu") * WHOLE_GPU)
            labels = (_label(model or "unknown"),) if capacity.gpu_millis else ()
            machines.append(Machine(name, capacity, cluster=model or "cpu", labels=labels))
            check_machine(machines[-1])
    if not machines:
        raise InputError(path, table.line, "there are no nodes below the header")
    return machines


def _read_pods(path: FilePath, labels: set[str]) -> VmTable:
    table = Table(path, _PODS)
    cells, profiles, starts, ends = Cells(table), [], [], []
    lines: dict[str, int] = {}
    with table.blame():
        for line in cells.each_row():
            name = _new_name(cells, "name", line, lines)
            size = _size(cells, _gpu_millis(cells))
            profile = Profile(size, needs=_needs(_text(cells, "gpu_spec"), labels), zone=ZONE)
            check(profile.create("any", "any", (profile.vm(name),)))
            profiles.append(profile)
            starts.append(_time(cells, "creation_time", 0.0))
            ends.append(_time(cells, "deletion_time", math.inf))
            if ends[-1] < starts[-1]:
                raise ValueError("deletion_time is before creation_time")
    count = len(lines)
    tenants, request_ids = ["default"] * count, [""] * count
    return VmTable(list(lines), tenants, request_ids, profiles, np.array(starts), np.array(ends))


def _new_name(cells: Cells, column: str, line: int, lines: dict[str, int]) -> str:
    name = cells.text(column)
    check_name(column, name)
    if (first := lines.setdefault(name, line)) != line:
        raise ValueError(f"{column} {shown(name)} is also on line {first}")
    return name


def _text(cells: Cells, column: str) -> str:
    text = cells.text(column)
    return "" if text.lower() == "nan" else text


def _count(cells: Cells, column: str) -> int:
    count = cells.integer(column, -1)
    if count < 0:
        raise ValueError(f"{column} must be zero or more, not {shown(cells.text(column))}")
    return count


def _time(cells: Cells, column: str, default: float) -> float:
    text = _text(cells, column)
    return parse_seconds(column, text) if text else default


def _size(cells: Cells, gpu_millis: int) -> Resources:
    return Resources(_count(cells, "cpu_milli"), _count(cells, "memory_mib") * MIB, 0, gpu_millis)


def _gpu_millis(cells: Cells) -> int:
    """Only a pod with one GPU may take a share of it."""
    gpus = _count(cells, "num_gpu")
    return _count(cells, "gpu_milli") if gpus == 1 else gpus * WHOLE_GPU


def _label(model: str) -> str:
    return f"gpu_model={model}"


def _needs(gpu_spec: str, labels: set[str]) -> Needs | None:
    if not gpu_spec:
        return None
    allowed = {_label(model.strip()) for model in gpu_spec.split("|")}
    return Needs(forbids=tuple(sorted(labels - allowed)))
