"""A machines.csv that may also say what state each machine is in."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from berth.files import InputError, MachinesFile, csv_writer, write_machines
from berth.files.cells import Cells, one_of
from berth.files.doubts import check_sizes
from berth.files.errors import FilePath
from berth.files.machines import _LAYOUT
from berth.files.table import Table
from berth.files.writer import unescape
from schemas.model import Machine, MachineState

_COLUMN = "machine_state"
_WITH_STATE = replace(_LAYOUT, texts=(*_LAYOUT.texts, _COLUMN))
# A file cannot start a drain or a failover.
_STATES: tuple[MachineState, ...] = ("enabled", "cordoned", "unreachable")


class FleetFile(MachinesFile):
    """Both `machines` and `states` are by zone. A machine with an empty cell has no state."""

    def __init__(self, path: FilePath) -> None:
        self._table = table = Table(path, _WITH_STATE)
        given: dict[str, list[MachineState | None]] = {}
        with table.blame():
            self._cells = cells = Cells(table)
            for _ in cells.each_row():
                state = one_of(_COLUMN, text, _STATES) if (text := cells.text(_COLUMN)) else None
                given.setdefault(self._zone(), []).append(state)
        self.zones = list(given)
        if not self.zones:
            raise InputError(path, table.line, "there are no machines below the header")
        check_sizes(table, of_hosts=True)
        self.machines = self.over({zone: {} for zone in self.zones})
        self.states = {
            zone: {m.machine_id: state for m, state in zip(own, given[zone], strict=True) if state}
            for zone, own in self.machines.items()
        }


def write_fleet(
    path: Path, zone: str, machines: Sequence[Machine], states: Mapping[str, MachineState]
) -> None:
    """The usual file, with the states as its last column."""
    write_machines(path, {zone: machines})
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    with csv_writer(path, [*header, _COLUMN]) as write:
        for machine, row in zip(machines, rows, strict=True):
            write([*map(unescape, row), states[machine.machine_id]])
