"""changes.csv"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, get_args

from berth.files.cells import Cells, one_of
from berth.files.doubts import check_times
from berth.files.errors import FilePath, shown
from berth.files.header import Layout
from berth.files.table import Table
from berth.files.values import parse_time
from berth.files.vm_table import VmTable
from schemas.inputs import InventoryChange, InventoryOp, Request, StateOp, VmRef
from schemas.model import Machine, Window
from schemas.validation import check

_LAYOUT = Layout(
    required=("machine_id", "time", "change"),
    texts=("machine_id", "change", "zone", "vm_id", "tenant", "actor", "reason"),
    numbers=("time", "start", "end"),
)
_ABOUT_A_VM: tuple[InventoryOp, ...] = ("start_failed", "move")
_OPS: list[InventoryOp] = ["remove", *get_args(StateOp), *_ABOUT_A_VM, "maintenance"]


class Change(NamedTuple):
    time: float
    zone: str
    record: InventoryChange | Request


def read_changes(
    path: FilePath, machines: Mapping[str, Sequence[Machine]], vms: VmTable
) -> list[Change]:
    """The changes in file order, each in the zone that has its machine or its VM."""
    table = Table(path, _LAYOUT)
    if vms.has_dates:
        check_times(table, ("time", "start", "end"))
    with table.blame():
        reader = _ChangeReader(table, machines, vms)
        rows = {line: reader.read(n) for n, line in enumerate(reader.cells.each_row(), 1)}
        _add_up_windows(table, rows)
    return list(rows.values())


class _ChangeReader:
    def __init__(
        self, table: Table, machines: Mapping[str, Sequence[Machine]], vms: VmTable
    ) -> None:
        self.cells, self._mark, self._vms = Cells(table), table.decimal_mark, vms
        self._zones_of: dict[str, list[str]] = {}
        for zone, members in machines.items():
            for machine in members:
                self._zones_of.setdefault(machine.machine_id, []).append(zone)
        self._zones = list(machines)

    def read(self, number: int) -> Change:
        cells = self.cells
        time, zone = parse_time("time", cells.text("time"), self._mark), cells.text("zone")
        record = InventoryChange(
            op=one_of("change", cells.text("change"), _OPS),
            request_id=f"change:{number}",
            machine_id=cells.text("machine_id"),
            actor=cells.text("actor"),
            reason=cells.text("reason"),
        )
        if record.op in _ABOUT_A_VM:
            record.vm, zone = self._vm(record.op, time, zone)
        elif cells.text("vm_id"):
            raise ValueError(f"{record.op} is about a whole machine, and takes no vm_id")
        if record.op == "maintenance":
            record.windows = self._windows(time)
        elif cells.number_text("start") or cells.number_text("end"):
            raise ValueError(f"start and end are for maintenance, not for {record.op}")
        check(record)
        return Change(time, self._zone(record.machine_id, zone), record)

    def _vm(self, op: str, time: float, named_zone: str) -> tuple[VmRef, str]:
        vms, vm_id = self._vms, self.cells.text("vm_id")
        if not vm_id:
            raise ValueError(f"{op} needs a vm_id")
        row = vms.row_started_before(vm_id, time)
        tenant, zone = vms.tenants[row], vms.profiles[row].zone
        if self.cells.text("tenant") not in ("", tenant):
            raise ValueError(f"{shown(vm_id)} belongs to the tenant {shown(tenant)}")
        if zone and named_zone not in ("", zone):
            raise ValueError(f"{shown(vm_id)} is in zone {shown(zone)}")
        return VmRef(tenant, vm_id, 0), zone or named_zone

    def _windows(self, time: float) -> tuple[Window, ...]:
        start, end = map(self.cells.number_text, ("start", "end"))
        if not end:
            if start:
                raise ValueError("maintenance with a start needs an end")
            return ()
        window = Window(
            parse_time("start", start, self._mark) if start else time,
            parse_time("end", end, self._mark),
        )
        if window.end <= max(window.start, time):
            raise ValueError(f"end {end} must be after the start and the time")
        return (window,)

    def _zone(self, machine_id: str, named: str) -> str:
        if not machine_id:
            if named not in self._zones:
                raise ValueError("the VM names a region: give its zone, or a machine_id")
            return named
        zones = [zone for zone in self._zones_of.get(machine_id, ()) if named in ("", zone)]
        if not zones:
            where = f"zone {shown(named)}" if named else "the machines file"
            raise ValueError(f"machine_id {shown(machine_id)} is not in {where}")
        if len(zones) > 1:
            raise ValueError(f"machine_id {shown(machine_id)} is in several zones: give a zone")
        return zones[0]


def _add_up_windows(table: Table, rows: Mapping[int, Change]) -> None:
    """A row adds one window, but a record replaces all that its machine has."""
    known: dict[tuple[str, str], tuple[Window, ...]] = {}
    for line, (time, zone, record) in sorted(rows.items(), key=lambda row: row[1].time):
        if isinstance(record, InventoryChange) and record.op in ("maintenance", "remove"):
            earlier = known.get((zone, record.machine_id), ()) if record.windows else ()
            record.windows = (*(w for w in earlier if w.end > time), *record.windows)
            known[zone, record.machine_id], table.line = record.windows, line
            check(record)
