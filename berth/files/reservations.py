"""reservations.csv"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from berth.files.cells import Cells
from berth.files.doubts import check_sizes, check_times
from berth.files.errors import FilePath, shown
from berth.files.header import Layout
from berth.files.profiles import SHAPE_NUMBERS, SHAPE_TEXTS, ProfileReader
from berth.files.table import Table
from berth.files.values import parse_time
from berth.files.vm_table import VmTable
from berth.files.vms import DEFAULT_TENANT
from schemas.inputs import Request
from schemas.model import Machine, VmType
from schemas.reservations import Reservation
from schemas.validation import check, check_name

OUTCOMES_FILE = "reservation_outcomes.csv"
_TIMES = ("time", "start", "end")
_LAYOUT = Layout(
    required=("reservation_id", "count", "end"),
    texts=("reservation_id", "tenant", "zone", *SHAPE_TEXTS, "ends_vms", "may_wait"),
    numbers=("count", *_TIMES, *SHAPE_NUMBERS),
    families=("resource",),
)


class AskedReservation(NamedTuple):
    time: float
    zone: str
    tenant: str
    terms: Reservation


def read_reservations(
    path: FilePath,
    machines: Mapping[str, Sequence[Machine]],
    vms: VmTable,
    types: Sequence[VmType] = (),
) -> list[AskedReservation]:
    """In file order. One with no `time` is asked for before the first of `vms`."""
    table = Table(path, _LAYOUT)
    check_sizes(table)
    if vms.has_dates:
        check_times(table, _TIMES)
    first_start = float(vms.starts.min()) if len(vms) else 0.0
    found, lines = [], dict[tuple[str, str, str], int]()
    with table.blame():
        cells, profiles = Cells(table), ProfileReader(table, machines, types)
        for line in cells.each_row():
            if len(machines) > 1 and not cells.text("zone"):
                raise ValueError("the machines are in several zones, so it needs a zone")
            found.append(asked := _read_row(table, cells, profiles, first_start))
            name = asked.terms.reservation_id
            if (first := lines.setdefault((asked.zone, asked.tenant, name), line)) != line:
                raise ValueError(f"reservation_id {shown(name)} is also on line {first}")
    return found


def _read_row(
    table: Table, cells: Cells, profiles: ProfileReader, first_start: float
) -> AskedReservation:
    name, tenant = cells.text("reservation_id"), cells.text("tenant") or DEFAULT_TENANT
    check_name("reservation_id", name)
    for column in ("count", "end"):
        if not cells.number_text(column):
            raise ValueError(f"{column} has no value")
    time, start, end = (
        parse_time(column, text, table.decimal_mark) if text else None
        for column, text in zip(_TIMES, map(cells.number_text, _TIMES), strict=True)
    )
    if time is None:
        time = first_start if start is None else min(first_start, start)
    if end is None or end <= max(time, time if start is None else start):
        raise ValueError(f"end {cells.text('end')} must be after the start and the time")
    each = profiles.read(cells.row, name)
    shape = each.size, each.type, each.needs, each.groups
    flags = cells.flag("ends_vms"), cells.flag("may_wait")
    terms = Reservation(name, cells.integer("count"), start, end, *shape, *flags)
    check(Request("reserve", "checked", tenant, reservation=terms))
    return AskedReservation(time, each.zone, tenant, terms)
