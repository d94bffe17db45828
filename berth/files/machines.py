"""machines.csv"""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from berth.files.cells import (
    RESERVE_COLUMNS,
    SIZE_COLUMNS,
    Cells,
    Readers,
    amount_cells,
    one_of,
    size_cells,
)
from berth.files.doubts import check_memory_of_host, check_sizes
from berth.files.errors import FilePath, InputError, shown
from berth.files.hardware import DEVICE_COLUMNS, NODE_COLUMNS, hardware_cells, with_hardware
from berth.files.header import Layout
from berth.files.names import key_cell, list_cell, name_cell
from berth.files.table import Table
from berth.files.writer import write_rows
from schemas.model import Machine, MachineState
from schemas.units import amounts_of
from schemas.validation import check_machine, check_name

DEFAULT_ZONE = "default"
_STATE = "machine_state"
# A file cannot start a drain or a failover.
_STATES: tuple[MachineState, ...] = ("enabled", "cordoned", "unreachable")
_OVERCOMMITS = ("cpu_overcommit", "memory_overcommit", "disk_overcommit")
_LAYOUT = Layout(
    required=("machine_id",),
    texts=(
        *("machine_id", "region", "zone", "datacenter", "cluster", "rack"),
        *("labels", "reserved_for", "images", "maintenance_due", "taints", *DEVICE_COLUMNS),
        _STATE,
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
    **dict.fromkeys(("cluster", "rack", "datacenter", "region", "reserved_for"), Cells.name),
    "labels": Cells.names,
    "images": Cells.names,
    "taints": Cells.names,
    "hardware_generation": Cells.integer,
    "maintenance_due": Cells.flag,
}
_RATIOS: Readers = dict.fromkeys(_OVERCOMMITS, Cells.percent)
# These come and go in the normal course of things, and an empty cell would undo that.
_PASSING = ("images", "maintenance_due", "failed_devices", _STATE)


def read_machines(path: FilePath) -> dict[str, list[Machine]]:
    """The machines of each zone, in file order."""
    return MachinesFile(path).machines()


class MachinesFile:
    """A file that adds machines, or changes those columns that it has. It names `zones`."""

    def __init__(self, path: FilePath, may_be_empty: bool = False) -> None:
        self.path = path
        self._table = table = Table(path, _LAYOUT)
        with table.blame():
            self._cells = Cells(table)
        self.zones = list(dict.fromkeys(self._zone() for _ in self._cells.each_row()))
        if not (self.zones or may_be_empty):
            raise InputError(path, table.line, "there are no machines below the header")
        check_sizes(table, of_hosts=True)
        self.states: dict[str, dict[str, MachineState]] = {zone: {} for zone in self.zones}
        """By zone, for the machines that give one. It counts only for a machine that is new."""
        with table.blame():
            for _ in self._cells.each_row() if self._cells.has(_STATE) else ():
                if text := self._cells.text(_STATE):
                    name = self._cells.name("machine_id")
                    self.states[self._zone()][name] = one_of(_STATE, text, _STATES)

    def machines(self) -> dict[str, list[Machine]]:
        """As if all were new."""
        return self.over({zone: {} for zone in self.zones})

    @property
    def names_zones(self) -> bool:
        return self.zones not in ([], [DEFAULT_ZONE])

    def over(
        self, known: Mapping[str, Mapping[str, Machine]], region: str = ""
    ) -> dict[str, list[Machine]]:
        """The file's machines as they will be, in file order, in the zones that `known` has.

        Where the file lacks the column, a machine is in its cluster's datacenter and its zone's
        region. `region` is that of a zone with no machines yet.
        """
        regions = {zone: m.region for zone in known for m in known[zone].values()}
        sites = {(zone, m.cluster): m.datacenter for zone in known for m in known[zone].values()}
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
                if not self._cells.has("region"):
                    machine.region = regions.get(zone, region)
                is_named = self._cells.text("cluster") or not self._cells.has("cluster")
                if is_named and not self._cells.has("datacenter"):
                    machine.datacenter = sites.get((zone, cluster), machine.datacenter)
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
        name = cells.name("machine_id")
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


def write_machines(
    path: FilePath,
    zones: Mapping[str, Sequence[Machine]],
    states: Mapping[str, MachineState] | None = None,
) -> None:
    """Writes the columns in which some machine differs from the default."""
    rows = [
        {"zone": zone} | _cells_of(m) | ({_STATE: states[m.machine_id]} if states else {})
        for zone, machines in zones.items()
        for m in machines
    ]
    write_rows(path, _LAYOUT.header_for(rows), rows)


def write_zone_machines(path: FilePath, machines: Iterable[Machine]) -> None:
    """Names no zone. Empty columns are written too, so that a later change there shows."""
    rows = list(map(_cells_of, machines))
    lasting = {*_LAYOUT.texts, *_LAYOUT.numbers} - {"zone", "region", *_PASSING}
    write_rows(path, _LAYOUT.header_for([lasting, *rows]), rows)


def _cells_of(machine: Machine) -> dict[str, object]:
    percents = {column: getattr(machine, f"{column}_percent") for column in _OVERCOMMITS}
    reserve = amounts_of(machine.reserve) if machine.reserve else ()
    optional = {
        "region": name_cell(machine.region),
        "datacenter": name_cell(machine.datacenter),
        "rack": name_cell(machine.rack),
        "hardware_generation": machine.hardware_generation,
        "labels": list_cell(machine.labels),
        "reserved_for": name_cell(machine.reserved_for),
        "images": list_cell(machine.images),
        "maintenance_due": machine.maintenance_due,
        "taints": list_cell(machine.taints),
        **hardware_cells(machine),
    }
    return {
        "machine_id": key_cell(machine.machine_id),
        "cluster": name_cell(machine.cluster),
        **size_cells(machine.capacity),
        **amount_cells(reserve, RESERVE_COLUMNS, "reserve"),
        **{column: percent / 100 for column, percent in percents.items() if percent != 100},
        **{column: value for column, value in optional.items() if value},
    }
