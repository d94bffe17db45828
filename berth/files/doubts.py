"""Refuses a file whose numbers do not look like what their columns say.

Only bare numbers are in doubt, so a unit after a value always settles the matter.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from berth.files.errors import InputError, shown
from berth.files.lookalikes import letters
from berth.files.numbers import split_number
from berth.files.table import Table, clean
from berth.files.values import parse_amount
from schemas.units import per_unit

_SAMPLE_ROWS = 200
_HUGE_GIB = 16384
_MOST_SOCKETS = 8
# Other columns that count cores, each with the most that it can be for one core.
_RIVALS = {
    r"(cpu)?cores?(per|p)(cpu|socket|processor|s)": 1,
    r"(total|num|number|of|physical|cpu)*cores?(count|total)?": 1.9,
    r"(total|num|number|of|cpu)*(threads?|vcpus?|logical(cpus|cores|processors))(count)?": 2,
}
_SOCKETS = r"(total|num|number|of|cpu)*sockets?(count)?"
# A spreadsheet counts days from 1900. These are the years 2000 to 2040, 2100 and 9999.
_FIRST_DAY, _LAST_START_DAY, _LAST_END_DAY, _NEVER_DAY = 36526, 51136, 73051, 2958465
_DATE_IN_DIGITS = re.compile(r"20[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]([0-9]{6})?")


class _Row(NamedTuple):
    line: int
    cells: list[str]
    cpu: float
    memory: float


def _bare(table: Table, cell: str) -> float | None:
    """None for anything else. It is for the row's reader to refuse what is no number."""
    try:
        number, unit = split_number("", clean(cell), table.decimal_mark)
    except ValueError:
        return None
    return None if unit else float(number)


def _amount(table: Table, row: list[str], column: str, resource: str) -> float:
    """In cores or GiB, and 0 if there is none."""
    with suppress(KeyError, ValueError):
        text = clean(row[table.positions[column]])
        return parse_amount(resource, text, table.decimal_mark) / per_unit(resource)
    return 0


def memory_looks_like_mib(cpu: float, memory: float) -> bool:
    """Far more GiB for each core than hardware has, and an ordinary number of MiB."""
    return memory / max(cpu, 1) >= (128 if memory >= _HUGE_GIB else 512)


def cpu_looks_like_millis(cpu: float, memory: float) -> bool:
    """Too many cores for the memory, where a thousandth of them would suit it."""
    return cpu >= 100 and 32 * memory <= cpu <= 4000 * memory


def check_sizes(table: Table, of_hosts: bool = False) -> None:
    """One VM of an odd size is simply rejected, so most rows must be odd to stop a file."""
    rows = [
        _Row(
            table.line,
            row,
            _amount(table, row, "cpu", "cpu"),
            _amount(table, row, "memory_gib", "memory"),
        )
        for row in islice(table.rows(), _SAMPLE_ROWS)
    ]
    _check_cpu_is_not_sockets(table, rows, of_hosts)

    def largest_odd(column: str, is_odd: Callable[[float, float], bool]) -> _Row | None:
        odd = [
            (number, row)
            for row in rows
            if row.cpu and row.memory and is_odd(row.cpu, row.memory)
            if (number := _bare(table, row.cells[table.positions[column]]))
        ]
        return max(odd)[1] if 2 * len(odd) > len(rows) and max(odd)[0] >= 2000 else None

    if found := largest_odd("memory_gib", memory_looks_like_mib):
        raise InputError(table.path, found.line, _memory_doubt(found.cpu, found.memory))
    if found := largest_odd("cpu", cpu_looks_like_millis):
        line, _, cpu, memory = found
        cause = (
            f"cpu {cpu:.15g} beside {memory:.15g} GiB looks like millicores or MHz: give a number"
            f" of cores, or write the unit, as in {cpu:.15g}m or {cpu:.15g} cores"
        )
        raise InputError(table.path, line, cause)


def check_memory_of_host(table: Table, cell: str, cpu: float) -> None:
    """Even one host with a thousand times its memory would take VMs that it cannot run."""
    memory = _bare(table, cell) if len(cell) > 4 else None
    if memory and memory >= _HUGE_GIB and memory_looks_like_mib(cpu, memory):
        raise ValueError(_memory_doubt(cpu, memory))


def _memory_doubt(cpu: float, memory: float) -> str:
    per_core = memory / max(cpu, 1)
    unit = "MiB" if per_core < 1 << 18 else "KiB" if per_core < 1 << 28 else "bytes"
    return (
        f"memory_gib {memory:.15g} for {cpu:g} cores looks like {unit}, not GiB: convert the"
        f" column, or write the unit after each value, as in {memory:.15g} {unit}"
    )


def _check_cpu_is_not_sockets(table: Table, rows: list[_Row], of_hosts: bool) -> None:
    few = [row for row in rows if 1 <= row.cpu <= _MOST_SOCKETS]
    for at in table.unknown:
        name = letters(title := table.header.cells[at])
        most = next((n for names, n in _RIVALS.items() if re.fullmatch(names, name)), None)
        if most:
            odd = [r for r in few if (_bare(table, r.cells[at]) or 0) > most * r.cpu]
        elif of_hosts and re.fullmatch(_SOCKETS, name):
            odd = [r for r in few if _bare(table, r.cells[at]) == r.cpu]
        else:
            continue
        if 2 * len(odd) > len(rows):
            line, row, cpu, _ = odd[0]
            own = table.header.cells[table.positions["cpu"]]
            cause = (
                f"{shown(own)} is {cpu:g} and {shown(title)} is {clean(row[at])}, so it may count"
                f" sockets: put the number of all cores in cpu, and delete {shown(title)}"
            )
            raise InputError(table.path, line, cause)


def looks_like_day_number(time: float, is_end: bool = False) -> bool:
    if is_end:
        return _FIRST_DAY <= time <= _LAST_END_DAY or int(time) == _NEVER_DAY
    return _FIRST_DAY <= time <= _LAST_START_DAY


def check_times(table: Table, columns: Sequence[str]) -> None:
    """Dates that were saved as numbers. The first time that cannot be one ends the search."""
    doubts, has_zero = [], False
    for column, text, time in _times(table, columns):
        if time == 0:  # also what a spreadsheet makes of an empty date
            has_zero = True
        elif time is not None and looks_like_day_number(time, column == "end"):
            # Round numbers are what people write for seconds, and so is a lone whole `end`.
            if time % 1 or (column != "end" and time % 60 and time % 100):
                doubts.append(
                    (not time % 1, table.line, column, text, "a spreadsheet's day number")
                )
        elif _DATE_IN_DIGITS.fullmatch(text):
            doubts.append((True, table.line, column, text, "digits only"))
        else:
            return
    if doubts:
        is_whole, line, column, text, form = min(doubts, key=lambda doubt: doubt[:2])
        if not (is_whole and has_zero):
            cause = (
                f"{column} {text} looks like a date written as {form}: write dates as in"
                f" 2025-03-01T08:00:00Z, or, if these are seconds, write {text}s"
            )
            raise InputError(table.path, line, cause)


def _times(table: Table, columns: Sequence[str]) -> Iterator[tuple[str, str, float | None]]:
    """Each bare number, and None for a number with a unit. Dates and empty cells say nothing."""
    places = [(column, table.positions[column]) for column in columns if column in table.positions]
    has_numbers = False
    for count, row in enumerate(table.rows() if places else ()):
        if count == _SAMPLE_ROWS and not has_numbers:
            return
        for column, at in places:
            if re.fullmatch(r"[-+]?[0-9][0-9.,' ]*[a-zA-Z]*", text := clean(row[at])):
                time = _bare(table, text)
                has_numbers |= time != 0
                yield column, text, time
