"""changes.csv"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, get_args

from berth.files.cells import Cells, one_of
from berth.files.errors import FilePath, shown
from berth.files.header import Layout
from berth.files.table import Table
from berth.files.values import parse_time
from schemas.inputs import InventoryChange, InventoryOp, Request, StateOp
from schemas.model import Machine
from schemas.validation import check

_LAYOUT = Layout(
    required=("machine_id", "time", "change"),
    texts=("machine_id", "change", "zone", "actor", "reason"),
    numbers=("time",),
)
_OPS: list[InventoryOp] = ["remove", *get_args(StateOp)]


class Change(NamedTuple):
    time: float
    zone: str
    record: InventoryChange | Request


def read_changes(path: FilePath, machines: Mapping[str, Sequence[Machine]]) -> list[Change]:
    """The changes in file order, each in the zone that has its machine."""
    zones_of: dict[str, list[str]] = {}
    for zone, members in machines.items():
        for machine in members:
            zones_of.setdefault(machine.machine_id, []).append(zone)
    table = Table(path, _LAYOUT)
    changes: list[Change] = []
    with table.blame():
        cells = Cells(table)
        for _ in cells.each_row():
            time = parse_time("time", cells.text("time"), table.decimal_mark)
            record = InventoryChange(
                op=one_of("change", cells.text("change"), _OPS),
                request_id=f"change:{len(changes) + 1}",
                machine_id=cells.text("machine_id"),
                actor=cells.text("actor"),
                reason=cells.text("reason"),
            )
            check(record)
            named, machine_id = cells.text("zone"), record.machine_id
            zones = [zone for zone in zones_of.get(machine_id, ()) if named in ("", zone)]
            if not zones:
                where = f"zone {shown(named)}" if named else "the machines file"
                raise ValueError(f"machine_id {shown(machine_id)} is not in {where}")
            if len(zones) > 1:
                raise ValueError(f"machine_id {shown(machine_id)} is in several zones: give a zone")
            changes.append(Change(time, zones[0], record))
    return changes
