"""The rows of what an `openstack ... list -f json` command prints."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from berth.files.errors import FilePath, InputError, shown
from berth.files.json_file import read_json
from schemas.validation import check_name

T = TypeVar("T")

# The default of Nova's [api] max_limit, at which it cuts an answer.
_PAGE = 1000


class Row:
    """Column names count without their case, spaces and underscores."""

    def __init__(self, cells: Mapping[str, object]) -> None:
        self._cells = {_plain(name): value for name, value in cells.items()}

    def has(self, column: str) -> bool:
        return _plain(column) in self._cells

    def get(self, column: str) -> object:
        return self._cells.get(_plain(column))

    def text(self, column: str) -> str:
        value = self.get(column)
        if isinstance(value, bool | list | dict):
            raise ValueError(f"{column} must be text, not {shown(str(value))}")
        return "" if value is None else str(value).strip()

    def name(self, column: str) -> str:
        check_name(column, name := self.text(column))
        return name

    def texts(self, column: str) -> list[str]:
        """Older clients join a list with commas."""
        value = self.get(column)
        items = value if isinstance(value, list) else self.text(column).split(",")
        return [text for item in items if (text := str(item).strip())]

    def is_first_of(self, column: str, first: str, second: str) -> bool:
        if (text := self.text(column).lower()) not in (first, second):
            raise ValueError(f"{column} must be {first} or {second}, not {shown(text)}")
        return text == first

    def number(self, column: str, default: int | None = None) -> int:
        if not (text := self.text(column)) and default is not None:
            return default
        if not re.fullmatch(r"[0-9]{1,9}(\.0+)?", text):
            raise ValueError(f"{column} must be a whole number, not {shown(text)}")
        return int(float(text))


def _plain(column: str) -> str:
    return column.lower().replace(" ", "").replace("_", "")


def read_rows(
    path: FilePath,
    command: str,
    required: tuple[str, ...],
    make: Callable[[Row], T],
    key_columns: int = 1,
) -> list[T]:
    """The first required columns name an entry. One that is listed twice must be the same."""
    expected = f"what `openstack {command} -f json` prints"
    entries = read_json(path, expected)
    if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
        raise InputError(path, None, f"not a list of objects: it must be {expected}")
    found: dict[str, tuple[int, T]] = {}
    for number, row in enumerate(map(Row, entries), 1):
        try:
            if missing := [column for column in required if not row.has(column)]:
                raise ValueError(f"it lacks {', '.join(missing)}: the file must be {expected}")
            name, made = " ".join(map(row.name, required[:key_columns])), make(row)
            first, known = found.setdefault(name, (number, made))
            if known != made:
                raise ValueError(f"{shown(name)} is different in entry {first}")
        except ValueError as error:
            raise InputError(path, None, f"entry {number}: {error}") from None
    return [made for _, made in found.values()]


def joined(
    paths: Sequence[FilePath], read: Callable[[FilePath], list[T]], what: str, remedy: str
) -> list[T]:
    """The parts of one listing. Nothing but its length tells that a part was cut."""
    parts = [read(path) for path in paths]
    if parts and len(parts[-1]) == _PAGE:
        cause = f"it has just {_PAGE:,} {what}, which is where Nova cuts a listing. {remedy}"
        raise InputError(paths[-1], None, f"{cause}. If there are no more, add a file with `[]`")
    return [entry for part in parts for entry in part]
