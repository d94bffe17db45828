"""machines.csv"""

from collections.abc import Mapping, Sequence

from berth.files.cells import (
    RESERVE_COLUMNS,
    SIZE_COLUMNS,
    Cells,
    amount_cells,
    list_cell,
    size_cells,
)
from berth.files.errors import FilePath, InputError, shown
from berth.files.header import Layout
from berth.files.table import Table
from berth.files.writer import csv_writer
from schemas.model import Machine
from schemas.validation import check_machine, check_name

DEFAULT_ZONE = "default"
_OVERCOMMITS = ("cpu_overcommit", "memory_overcommit", "disk_overcommit")
_LAYOUT = Layout(
    required=("machine_id", "cpu", "memory_gib"),
    texts=(
        *("machine_id", "region", "zone", "datacenter", "cluster", "rack"),
        *("labels", "reserved_for", "images", "maintenance_due"),
    ),
    numbers=(
        *SIZE_COLUMNS.values(),
        "hardware_generation",
        *RESERVE_COLUMNS.values(),
        *_OVERCOMMITS,
    ),
    families=("resource", "reserve"),
)


def read_machines(path: FilePath) -> dict[str, list[Machine]]:
    """The machines of each zone, in file order."""
    table = Table(path, _LAYOUT)
    zones: dict[str, list[Machine]] = {}
    lines: dict[tuple[str, str], int] = {}
    datacenters: dict[tuple[str, str], str] = {}
    with table.blame():
        cells = Cells(table)
        for line in cells.each_row():
            zone, machine = cells.text("zone") or DEFAULT_ZONE, _machine(cells)
            check_name("zone", zone)
            check_machine(machine)
            if (first := lines.setdefault((zone, machine.machine_id), line)) != line:
                raise ValueError(f"machine_id {shown(machine.machine_id)} is also on line {first}")
            zones.setdefault(zone, []).append(machine)
            _check_parent("zone", zone, "region", zones[zone][0].region, machine.region)
            datacenter = datacenters.setdefault((zone, machine.cluster), machine.datacenter)
            _check_parent("cluster", machine.cluster, "datacenter", datacenter, machine.datacenter)
    if not zones:
        raise InputError(path, table.line, "there are no machines below the header")
    return zones


def _check_parent(level: str, name: str, parent_level: str, above: str, here: str) -> None:
    if above != here:
        raise ValueError(
            f"{level} {shown(name)} is in {parent_level} {shown(here)} here,"
            f" but in {shown(above)} on an earlier line"
        )


def _machine(cells: Cells) -> Machine:
    return Machine(
        machine_id=cells.text("machine_id"),
        capacity=cells.size(),
        # A cluster is inside one datacenter, so each datacenter needs a default of its own.
        cluster=cells.text("cluster") or cells.text("datacenter") or "default",
        rack=cells.text("rack"),
        datacenter=cells.text("datacenter"),
        region=cells.text("region"),
        hardware_generation=cells.integer("hardware_generation", 0),
        labels=cells.names("labels"),
        reserved_for=cells.text("reserved_for"),
        reserve=cells.reserve(),
        cpu_overcommit_percent=cells.percent("cpu_overcommit"),
        memory_overcommit_percent=cells.percent("memory_overcommit"),
        disk_overcommit_percent=cells.percent("disk_overcommit"),
        images=cells.names("images"),
        maintenance_due=cells.flag("maintenance_due", False),
    )


def write_machines(path: FilePath, zones: Mapping[str, Sequence[Machine]]) -> None:
    """Writes the columns in which some machine differs from the default."""
    rows = [_cells_of(zone, machine) for zone, machines in zones.items() for machine in machines]
    header = _LAYOUT.header_for(rows)
    with csv_writer(path, header) as write:
        for row in rows:
            write(map(row.get, header))


def _cells_of(zone: str, machine: Machine) -> dict[str, object]:
    percents = {column: getattr(machine, f"{column}_percent") for column in _OVERCOMMITS}
    optional = {
        "region": machine.region,
        "datacenter": machine.datacenter,
        "rack": machine.rack,
        "hardware_generation": machine.hardware_generation,
        "labels": list_cell(machine.labels),
        "reserved_for": machine.reserved_for,
        "images": list_cell(machine.images),
        "maintenance_due": machine.maintenance_due,
    }
    return {
        "machine_id": machine.machine_id,
        "zone": zone,
        "cluster": machine.cluster,
        **size_cells(machine.capacity),
        **(amount_cells(machine.reserve, RESERVE_COLUMNS, "reserve") if machine.reserve else {}),
        **{column: percent / 100 for column, percent in percents.items() if percent != 100},
        **{column: value for column, value in optional.items() if value},
    }
