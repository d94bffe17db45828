"""machines.csv"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from berth.files.cells import (
    RESERVE_COLUMNS,
    SIZE_COLUMNS,
    Cells,
    Readers,
    amount_cells,
    list_cell,
    size_cells,
)
from berth.files.doubts import check_memory_of_host, check_sizes
from berth.files.errors import FilePath, InputError, shown
from berth.files.hardware import DEVICE_COLUMNS, NODE_COLUMNS, hardware_cells, with_hardware
from berth.files.header import Layout
from berth.files.table import Table
from berth.files.writer import csv_writer
from schemas.model import Machine
from schemas.validation import check_machine, check_name

DEFAULT_ZONE = "default"
_OVERCOMMITS = ("cpu_overcommit", "memory_overcommit", "disk_overcommit")
_LAYOUT = Layout(
    required=("machine_id",),
    texts=(
        *("machine_id", "region", "zone", "datacenter", "cluster", "rack"),
        *("labels", "reserved_for", "images", "maintenance_due", "taints", *DEVICE_COLUMNS),
    ),
    numbers=(
        *SIZE_COLUMNS.values(),
        *NODE_COLUMNS.values(),
        "hardware_generation",
        *RESERVE_COLUMNS.values(),
        *_OVERCOMMITS,
    ),
    families=("resource", "reserve"),
    is_of_hosts=True,
)
_FIELDS: Readers = {
    **dict.fromkeys(("cluster", "rack", "datacenter", "region", "reserved_for"), Cells.text),
    "labels": Cells.names,
    "images": Cells.names,
    "taints": Cells.names,
    "hardware_generation": Cells.integer,
    "maintenance_due": Cells.flag,
}
_RATIOS: Readers = dict.fromkeys(_OVERCOMMITS, Cells.percent)


def read_machines(path: FilePath) -> dict[str, list[Machine]]:
    """The machines of each zone, in file order."""
    file = MachinesFile(path)
    return file.over({zone: {} for zone in file.zones})


class MachinesFile:
    """A file that adds machines, or changes those columns that it has. It names `zones`."""

    def __init__(self, path: FilePath) -> None:
        self._table = table = Table(path, _LAYOUT)
        with table.blame():
            self._cells = Cells(table)
        self.zones = list(dict.fromkeys(self._zone() for _ in self._cells.each_row()))
        if not self.zones:
            raise InputError(path, table.line, "there are no machines below the header")
        check_sizes(table, of_hosts=True)

    def over(self, known: Mapping[str, Mapping[str, Machine]]) -> dict[str, list[Machine]]:
        """The file's machines as they will be, in file order, in the zones that `known` has."""
        zones: dict[str, list[Machine]] = {}
        lines: dict[tuple[str, str], int] = {}
        datacenters: dict[tuple[str, str], str] = {}
        with self._table.blame():
            for line in self._cells.each_row():
                if (zone := self._zone()) not in known:
                    continue
                check_name("zone", zone)
                machine = self._machine(known[zone])
                name, cluster = machine.machine_id, machine.cluster
                if (first := lines.setdefault((zone, name), line)) != line:
                    raise ValueError(f"machine_id {shown(name)} is also on line {first}")
                zones.setdefault(zone, []).append(machine)
                _check_parent("zone", zone, "region", zones[zone][0].region, machine.region)
                datacenter = datacenters.setdefault((zone, cluster), machine.datacenter)
                _check_parent("cluster", cluster, "datacenter", datacenter, machine.datacenter)
        return zones

    def _zone(self) -> str:
        return self._cells.text("zone") or DEFAULT_ZONE

    def _machine(self, known: Mapping[str, Machine]) -> Machine:
        cells = self._cells
        name = cells.text("machine_id")
        if (old := known.get(name)) is None:
            why = f", which the new machine {shown(name)} needs" if known else ""
            self._table.require(("cpu", "memory_gib"), why)
        capacity = cells.size(old.capacity if old else None)
        check_memory_of_host(self._table, cells.text("memory_gib"), capacity.cpu_millis / 1000)
        machine = replace(
            old or Machine(name, capacity, cluster=""),
            capacity=capacity,
            reserve=cells.reserve(old.reserve if old else None),
            **cells.given(_FIELDS),
            **{f"{column}_percent": n for column, n in cells.given(_RATIOS).items()},
        )
        machine = with_hardware(machine, cells)
        # A cluster is inside one datacenter, so each datacenter needs a default of its own.
        machine.cluster = machine.cluster or machine.datacenter or "default"
        check_machine(machine)
        return machine


def _check_parent(level: str, name: str, parent_level: str, above: str, here: str) -> None:
    if above != here:
        raise ValueError(
            f"{level} {shown(name)} is in {parent_level} {shown(here)} here,"
            f" but in {shown(above)} on an earlier line"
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
        "taints": list_cell(machine.taints),
        **hardware_cells(machine),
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
