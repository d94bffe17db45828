"""A catalog of VM types."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from berth.files.cells import (
    HANDLING,
    NEEDS_NUMBERS,
    NEEDS_TEXTS,
    SIZE_COLUMNS,
    Cells,
    needs_cells,
    size_cells,
)
from berth.files.doubts import check_sizes
from berth.files.errors import FilePath, shown
from berth.files.header import Layout
from berth.files.names import key_cell
from berth.files.table import Table
from berth.files.writer import write_rows
from schemas.inputs import ConfigChange
from schemas.model import VmType
from schemas.validation import check, check_name

_LAYOUT = Layout(
    required=("vm_type",),
    texts=("vm_type", *NEEDS_TEXTS, *HANDLING),
    numbers=(*SIZE_COLUMNS.values(), *NEEDS_NUMBERS),
    families=("resource",),
)


def read_vm_types(path: FilePath, known: Mapping[str, VmType] | None = None) -> list[VmType]:
    """The types in file order. A type may be repeated only with the same definition.

    A type that is `known` keeps its value in each column that the file lacks.
    """
    table = Table(path, _LAYOUT)
    check_sizes(table)
    types: dict[str, tuple[VmType, int]] = {}
    with table.blame():
        cells = Cells(table)
        for line in cells.each_row():
            vm_type = _vm_type(table, cells, known or {})
            first, first_line = types.setdefault(vm_type.name, (vm_type, line))
            if first != vm_type:
                raise ValueError(f"vm_type {shown(first.name)} is different on line {first_line}")
    return [vm_type for vm_type, _ in types.values()]


def _vm_type(table: Table, cells: Cells, known: Mapping[str, VmType]) -> VmType:
    check_name("vm_type", name := cells.name("vm_type"))
    if old := known.get(name):
        vm_type = replace(old, size=cells.size(old.size), needs=cells.needs(old.needs))
    else:
        why = f", which the new type {shown(name)} needs" if known else ""
        table.require(("cpu", "memory_gib"), why)
        vm_type = VmType(name, cells.size(), cells.needs())
    vm_type = replace(vm_type, **cells.given(HANDLING))
    check(ConfigChange("put_type", vm_type=vm_type))
    return vm_type


def write_vm_types(path: FilePath, types: Iterable[VmType]) -> None:
    """Empty columns are written too, so that a later change there shows."""
    rows = [
        {
            "vm_type": key_cell(vm_type.name),
            **size_cells(vm_type.size),
            **(needs_cells(vm_type.needs) if vm_type.needs else {}),
            **{column: getattr(vm_type, column) for column in HANDLING},
        }
        for vm_type in types
    ]
    write_rows(path, _LAYOUT.header_for([_LAYOUT.texts, _LAYOUT.numbers, *rows]), rows)
