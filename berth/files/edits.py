"""edits.csv: resizes and cancels of the VMs of a workload."""

from typing import NamedTuple

from berth.files.cells import SIZE_COLUMNS, Cells, one_of
from berth.files.doubts import check_sizes, check_times
from berth.files.errors import FilePath, shown
from berth.files.header import Layout
from berth.files.table import Table
from berth.files.values import parse_time
from berth.files.vm_table import VmTable
from schemas.inputs import Request
from schemas.model import Vm
from schemas.validation import check

_LAYOUT = Layout(
    required=("vm_id", "time", "edit"),
    texts=("vm_id", "edit", "type", "allow_move"),
    numbers=("time", *SIZE_COLUMNS.values()),
    families=("resource",),
)


class Edit(NamedTuple):
    time: float
    row: int
    """The VM's, in its table."""
    resized: Vm | None
    """None cancels the VM's request."""
    allow_move: bool


def read_edits(path: FilePath, vms: VmTable) -> list[Edit]:
    table, edits = Table(path, _LAYOUT), []
    check_sizes(table)
    if vms.has_dates:
        check_times(table, ("time",))
    with table.blame():
        cells = Cells(table)
        for _ in cells.each_row():
            time, vm_id = (
                parse_time("time", cells.text("time"), table.decimal_mark),
                cells.text("vm_id"),
            )
            row = vms.row_started_before(vm_id, time)
            if not vms.profiles[row].zone:
                raise ValueError(f"{shown(vm_id)} names a region; to edit it, give it a zone")
            resized = None
            if one_of("edit", cells.text("edit"), ("resize", "cancel")) == "resize":
                resized = Vm(vm_id, cells.size() if cells.has_size() else None, cells.text("type"))
                check(Request("resize", "checked", vms=(resized,)))
            edits.append(Edit(time, row, resized, cells.flag("allow_move", False)))
    return edits
