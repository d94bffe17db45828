"""A catalog of VM types."""

from berth.files.cells import NEEDS_NUMBERS, NEEDS_TEXTS, SIZE_COLUMNS, Cells
from berth.files.errors import FilePath, shown
from berth.files.header import Layout
from berth.files.table import Table
from schemas.inputs import ConfigChange
from schemas.model import VmType
from schemas.validation import check, check_name

_LAYOUT = Layout(
    required=("vm_type", "cpu", "memory_gib"),
    texts=("vm_type", *NEEDS_TEXTS),
    numbers=(*SIZE_COLUMNS.values(), *NEEDS_NUMBERS),
    families=("resource",),
)


def read_vm_types(path: FilePath) -> list[VmType]:
    """The types in file order. A type may be repeated only with the same definition."""
    table = Table(path, _LAYOUT)
    types: dict[str, tuple[VmType, int]] = {}
    with table.blame():
        cells = Cells(table)
        for line in cells.each_row():
            vm_type = VmType(cells.text("vm_type"), cells.size(), cells.needs())
            check_name("vm_type", vm_type.name)
            check(ConfigChange("put_type", vm_type=vm_type))
            first, first_line = types.setdefault(vm_type.name, (vm_type, line))
            if first != vm_type:
                raise ValueError(f"vm_type {shown(first.name)} is different on line {first_line}")
    return [vm_type for vm_type, _ in types.values()]
