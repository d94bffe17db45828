"""Typed access to one row, and the columns that several kinds of file share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal, localcontext
from functools import lru_cache
from typing import Any, TypeVar, get_args

from msgspec.structs import replace

from berth.files import values
from berth.files.doubts import cpu_looks_like_millis, memory_looks_like_mib
from berth.files.errors import shown
from berth.files.names import list_cell, name_cell, name_in, names_in, resource_title
from berth.files.table import Table, clean, clean_id
from schemas.model import Needs, OnFailure, Resources
from schemas.units import GIB, STANDARD, amounts_of, per_unit, resources_of

Choice = TypeVar("Choice", bound=str)

SIZE_COLUMNS = {"cpu": "cpu", "memory": "memory_gib", "disk": "disk_gib", "gpu": "gpu"}
RESERVE_COLUMNS = {name: f"reserve_{column}" for name, column in SIZE_COLUMNS.items()}
NEEDS_TEXTS = (
    *("requires", "forbids", "image", "machine_id"),
    *("tolerates", "prefers", "dedicated_cores"),
)
NEEDS_NUMBERS = ("min_hardware_generation", "numa_nodes")
NO_NUMBER = ("", "-", "n/a", "na", "null", "none", "\\n")
_NO_NEEDS = Needs()
_ON_FAILURE: tuple[OnFailure, ...] = get_args(OnFailure)


class Cells:
    """Reads columns of `row`. A column that the file lacks is like an empty cell.

    Where a method takes `old`, such a column keeps its value from there instead.
    """

    def __init__(self, table: Table) -> None:
        self.row: list[str] = []
        self._table = table
        self._positions = table.positions
        self._mark = table.decimal_mark
        self._amount = lru_cache(4096)(values.parse_amount)
        self._sizes: dict[Resources, Resources] = {}
        self._needs: dict[Needs, Needs] = {}
        self._size_columns = self._amount_columns(SIZE_COLUMNS, "resource")
        self._reserve_columns = self._amount_columns(RESERVE_COLUMNS, "reserve")

    def each_row(self) -> Iterator[int]:
        """Moves through the table, yielding line numbers."""
        for row in self._table.rows():
            self.row = row
            yield self._table.line

    def has(self, column: str) -> bool:
        return column in self._positions

    def text(self, column: str) -> str:
        at = self._positions.get(column)
        if at is None:
            return ""
        return clean_id(self.row[at]) if column == "machine_id" else clean(self.row[at])

    def number_text(self, column: str) -> str:
        text = self.text(column)
        return "" if text.lower() in NO_NUMBER else text

    def name(self, column: str) -> str:
        return name_in(self.text(column))

    def names(self, column: str) -> tuple[str, ...]:
        text = self.text(column)
        return names_in(text) if text else ()

    def integer(self, column: str, default: int = 0) -> int:
        text = self.number_text(column)
        return values.parse_integer(column, text, self._mark) if text else default

    def parts(self, column: str, resource: str) -> list[int]:
        """Amounts that are joined by `+`."""
        text = self.number_text(column)
        return [self._read(column, resource, part.strip()) for part in text.split("+") if text]

    def percent(self, column: str) -> int:
        text = self.number_text(column)
        return values.parse_percent(column, text, self._mark) if text else 100

    def seconds(self, column: str) -> float | None:
        text = self.number_text(column)
        return values.parse_seconds(column, text, self._mark) if text else None

    def flag(self, column: str, default: bool = False) -> bool:
        flag = self.flag_or_none(column)
        return default if flag is None else flag

    def flag_or_none(self, column: str) -> bool | None:
        text = self.number_text(column)
        return values.parse_flag(column, text) if text else None

    def on_failure(self, column: str) -> OnFailure | None:
        text = self.text(column)
        return one_of(column, text, _ON_FAILURE) if text else None

    def given(self, readers: "Readers") -> dict[str, Any]:
        """The values of those columns that the file has."""
        return {c: read(self, c) for c, read in readers.items() if c in self._positions}

    def size(self, old: Resources | None = None) -> Resources:
        for column in ("cpu", "memory_gib"):
            if not self.number_text(column) and (old is None or column in self._positions):
                raise ValueError(f"{column} has no value")
        return self._resources(self._size_columns, old)

    def has_size(self) -> bool:
        return any(map(self.number_text, self._size_columns.values()))

    def limits(self, old: Mapping[str, int]) -> dict[str, int]:
        """The amounts of the resources whose cells are not empty, even if they hold 0."""
        amounts = dict(amounts_of(self._resources(self._size_columns)))
        given = (name for name, column in self._size_columns.items() if self.number_text(column))
        kept = {name: limit for name, limit in old.items() if name not in self._size_columns}
        return kept | {name: amounts.get(name, 0) for name in given}

    def reserve(self, old: Resources | None = None) -> Resources | None:
        reserve = self._resources(self._reserve_columns, old)
        return reserve if amounts_of(reserve) else None

    def needs(self, old: Needs | None = None) -> Needs | None:
        needs = replace(old or _NO_NEEDS, **self.given(_NEEDS))
        return None if needs == _NO_NEEDS else self._needs.setdefault(needs, needs)

    def _amount_columns(self, standard: Mapping[str, str], family: str) -> dict[str, str]:
        columns = {name: column for name, column in standard.items() if column in self._positions}
        for column in self._positions:
            if column.startswith(f"{family}:"):
                name = column.partition(":")[2]
                if name in STANDARD:
                    raise ValueError(f"the column {column} must be called {standard[name]}")
                columns[name] = column
        return columns

    def _resources(self, columns: Mapping[str, str], old: Resources | None = None) -> Resources:
        amounts = {name: n for name, n in amounts_of(old) if name not in columns} if old else {}
        for name, column in columns.items():
            if text := self.number_text(column):
                amounts[name] = self._read(column, name, text)
        size = resources_of(amounts)
        return self._sizes.setdefault(size, size)

    def _read(self, column: str, resource: str, text: str) -> int:
        try:
            return self._amount(resource, text, self._mark)
        except ValueError as error:
            raise ValueError(column + str(error).removeprefix(resource)) from None


Readers = Mapping[str, Callable[[Cells, str], object]]
"""How to read each of some columns, which are named as the fields that they set."""

_NEEDS: Readers = {
    "requires": Cells.names,
    "forbids": Cells.names,
    "min_hardware_generation": Cells.integer,
    "image": Cells.name,
    "machine_id": Cells.name,
    "numa_nodes": Cells.integer,
    "dedicated_cores": Cells.flag,
    "tolerates": Cells.names,
    "prefers": Cells.names,
}
HANDLING: Readers = {"on_failure": Cells.on_failure, "migratable": Cells.flag_or_none}


def one_of(field: str, text: str, choices: Sequence[Choice]) -> Choice:
    for choice in choices:
        if choice == text.strip().lower():
            return choice
    raise ValueError(f"{field} must be one of {', '.join(choices)}, not {shown(text)}")


def size_cells(size: Resources) -> dict[str, object]:
    """An odd size gets its unit, or it would be in doubt when it is read."""
    cells = {"cpu": 0, "memory_gib": 0, **amount_cells(amounts_of(size), SIZE_COLUMNS, "resource")}
    cpu, memory = size.cpu_millis / 1000, size.memory_bytes / GIB
    if memory_looks_like_mib(cpu, memory):
        cells["memory_gib"] = f"{cells['memory_gib']} GiB"
    elif cpu_looks_like_millis(cpu, memory):
        cells["cpu"] = f"{cells['cpu']} cores"
    return cells


@lru_cache(4096)
def exact_text(resource: str, amount: int) -> str:
    with localcontext(prec=60):
        return f"{Decimal(amount) / per_unit(resource):f}"


def amount_cells(
    amounts: Iterable[tuple[str, int]], standard: Mapping[str, str], family: str
) -> dict[str, object]:
    return {
        standard.get(name) or f"{family}:{resource_title(name)}": exact_text(name, amount)
        for name, amount in amounts
    }


def needs_cells(needs: Needs) -> dict[str, object]:
    cells = {
        **{c: list_cell(getattr(needs, c)) for c, read in _NEEDS.items() if read is Cells.names},
        **{c: name_cell(getattr(needs, c)) for c, read in _NEEDS.items() if read is Cells.name},
    }
    return {c: cell for c in _NEEDS if (cell := cells.get(c, getattr(needs, c)))}
