"""vms.csv"""

import math
import sys
from array import array
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter

import numpy as np
from tqdm import tqdm

from berth.files.cells import NO_NUMBER
from berth.files.doubts import check_sizes, check_times, looks_like_day_number
from berth.files.errors import FilePath, InputError, shown
from berth.files.header import Layout
from berth.files.profiles import PROFILE_NUMBERS, PROFILE_TEXTS, ProfileReader, profile_cells
from berth.files.table import Table, clean, clean_id
from berth.files.values import PLAINLY_SECONDS, parse_time
from berth.files.vm_table import Profile, VmTable
from berth.files.writer import csv_writer
from schemas.model import Machine, VmType
from schemas.validation import MAX_NAME_BYTES, MAX_VMS, check_name

DEFAULT_TENANT = "default"
_OWN_COLUMNS = ("vm_id", "tenant", "request_id", "start", "end")
_LAYOUT = Layout(
    required=("vm_id",),
    texts=("vm_id", "tenant", "request_id", *PROFILE_TEXTS),
    numbers=(*PROFILE_NUMBERS, "start", "end"),
    families=("resource",),
)
_SAME_IN_A_REQUEST = (
    "priority",
    "zone",
    "region",
    "wait_seconds",
    "actor",
    "reason",
    "reservation",
)
_NEVER = (*NO_NUMBER, "never", "inf", "infinity")
_REMEMBERED = 1 << 16


def read_vms(
    path: FilePath,
    machines: Mapping[str, Sequence[Machine]] | None = None,
    types: Sequence[VmType] | None = None,
) -> VmTable:
    """With `machines`, each VM gets a zone or region that exists. With `types`, a known type."""
    table = _whole_table(path)
    with table.blame():
        vms, lines = _read_rows(table, ProfileReader(table, machines, types))
    _check_ids_differ(path, vms, lines)
    _check_requests(path, vms, lines)
    return vms


def read_vm_rows(
    path: FilePath, utf8: bytes | None = None, types: Sequence[VmType] | None = None
) -> VmTable:
    """Each row on its own, so that a VM may come again. `utf8` stands in for the file's text."""
    table = _whole_table(path) if utf8 is None else Table(path, _LAYOUT, utf8)
    with table.blame():
        return _read_rows(table, ProfileReader(table, None, types, are_running=True))[0]


def _whole_table(path: FilePath) -> Table:
    table = Table(path, _LAYOUT)
    check_sizes(table)
    check_times(table, ("start", "end"))
    return table


def _read_rows(table: Table, reader: ProfileReader) -> tuple[VmTable, Sequence[int]]:
    """Most cells repeat, so each distinct text is parsed once and its result shared."""
    # A column that the file lacks is read from an empty cell that is added to each row.
    own_cells = itemgetter(*(table.positions.get(column, -1) for column in _OWN_COLUMNS))
    other_cells = itemgetter(*(at for c, at in table.positions.items() if c not in _OWN_COLUMNS))
    tenant_of, request_of = _name_reader("tenant", DEFAULT_TENANT), _name_reader("request_id", "")
    start_of = _time_reader(table, "start", NO_NUMBER, 0.0)
    end_of = _time_reader(table, "end", _NEVER, math.inf)
    seen: dict[object, Profile] = {}
    vm_ids, tenants, request_ids, profiles = [], [], [], []
    starts, ends, lines = array("d"), array("d"), array("q")
    for row in tqdm(table.rows(), "Reading VMs", unit=" VMs", delay=2, leave=False, disable=None):
        row.append("")
        id_cell, tenant_cell, request_cell, start_cell, end_cell = own_cells(row)
        vm_id = id_cell.strip()
        # This runs for each of millions of rows, and a plain id needs neither call.
        if not (0 < len(vm_id) <= MAX_NAME_BYTES and vm_id.isascii() and "'" not in vm_id):
            check_name("vm_id", vm_id := clean_id(id_cell))
        profile = seen.get(key := other_cells(row))
        if profile is None:
            if len(seen) >= _REMEMBERED:
                seen.clear()
            profile = seen[key] = reader.read(row, vm_id)
        start, end = start_of(start_cell), end_of(end_cell)
        if end < start:
            raise ValueError(f"end {clean(end_cell)} is before start {clean(start_cell) or 0}")
        vm_ids.append(vm_id)
        tenants.append(tenant_of(tenant_cell))
        request_ids.append(request_of(request_cell))
        profiles.append(profile)
        starts.append(start)
        ends.append(end)
        lines.append(table.line)
    return VmTable(vm_ids, tenants, request_ids, profiles, np.array(starts), np.array(ends)), lines


def _name_reader(column: str, default: str) -> Callable[[str], str]:
    @lru_cache(_REMEMBERED)
    def read(cell: str) -> str:
        if name := clean(cell):
            check_name(column, name)
        return sys.intern(name) or default

    return read


def _time_reader(
    table: Table, column: str, absent: tuple[str, ...], default: float
) -> Callable[[str], float]:
    @lru_cache(4096)
    def read(cell: str) -> float:
        plain = cell.replace(".", "", 1) if table.has_no_commas_in_cells else cell
        if plain.isdecimal() and (time := float(cell)) <= PLAINLY_SECONDS:
            return time
        text = clean(cell)
        return default if text.lower() in absent else parse_time(column, text, table.decimal_mark)

    return read


def _check_ids_differ(path: FilePath, vms: VmTable, lines: Sequence[int]) -> None:
    if len(set(vms.vm_ids)) < len(vms):
        first_lines: dict[str, int] = {}
        for vm_id, line in zip(vms.vm_ids, lines, strict=True):
            if (first := first_lines.setdefault(vm_id, line)) != line:
                raise InputError(path, line, f"vm_id {shown(vm_id)} is also on line {first}")


def _check_requests(path: FilePath, vms: VmTable, lines: Sequence[int]) -> None:
    for first, others in vms.later_rows_of_requests().items():
        name, profile = shown(vms.request_ids[first]), vms.profiles[first]
        if len(others) >= MAX_VMS:
            cause = f"request {name} has more than {MAX_VMS} VMs"
            raise InputError(path, lines[others[MAX_VMS - 1]], cause)
        for row in others:
            differing = ["start"] if vms.starts[row] != vms.starts[first] else []
            if (other := vms.profiles[row]) is not profile:
                differing += [
                    f for f in _SAME_IN_A_REQUEST if getattr(other, f) != getattr(profile, f)
                ]
            if differing:
                cause = f"request {name} has a different {differing[0]} on line {lines[first]}"
                raise InputError(path, lines[row], cause)


def _may_pass_for_dates(vms: VmTable) -> bool:
    starts, ends = vms.starts[vms.starts != 0], vms.ends[np.isfinite(vms.ends) & (vms.ends != 0)]
    if not (len(starts) or len(ends)) or not all(map(looks_like_day_number, starts)):
        return False
    return all(looks_like_day_number(end, is_end=True) for end in ends)


def write_vms(path: FilePath, vms: VmTable) -> None:
    """Writes the columns in which some VM differs from the default."""
    distinct = {id(profile): profile for profile in vms.profiles}
    cells = {key: profile_cells(profile) for key, profile in distinct.items()}
    used = _LAYOUT.header_for([*cells.values(), () if cells else ("cpu", "memory_gib")])
    others = [column for column in used if column != "vm_id"]
    needs_unit = _may_pass_for_dates(vms)
    with csv_writer(path, [*_OWN_COLUMNS, *others]) as write:
        for row in tqdm(
            range(len(vms)), "Writing VMs", unit=" VMs", delay=2, leave=False, disable=None
        ):
            start, end = float(vms.starts[row]), float(vms.ends[row])
            names = (vms.vm_ids[row], vms.tenants[row], vms.request_ids[row])
            rest = map(cells[id(vms.profiles[row])].get, others)
            write(
                (
                    *names,
                    f"{start}s" if needs_unit else start,
                    None if end == math.inf else end,
                    *rest,
                )
            )
