"""Matches a header's cells to the columns that a kind of file has."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from berth.files.errors import shown

_REMARKS = ("note", "notes", "comment", "comments", "description")


def _letters(name: str) -> str:
    """What is left of a name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def lacks(missing: Sequence[str], cells: Sequence[str], why: str = "") -> str:
    found = ", ".join(shown(cell) for cell in cells[:20])
    return f"the header lacks {', '.join(missing)}{why}; it has {found}"


@dataclass(frozen=True)
class Layout:
    """The columns of one kind of file."""

    required: tuple[str, ...]
    texts: tuple[str, ...]
    numbers: tuple[str, ...]
    families: tuple[str, ...] = ()
    """Each stands for any number of numeric columns named FAMILY:NAME."""

    @cached_property
    def _by_letters(self) -> dict[str, str]:
        return {_letters(column): column for column in (*self.texts, *self.numbers)}

    def column_of(self, cell: str) -> str | None:
        family, _, name = cell.partition(":")
        if _letters(family) in self.families and name.strip():
            return f"{_letters(family)}:{name.strip().lower()}"
        return self._by_letters.get(_letters(cell))

    def count_known(self, cells: Sequence[str]) -> int:
        return len({self.column_of(cell) for cell in cells} - {None})

    def match(self, cells: Sequence[str]) -> tuple[dict[str, int], list[str]]:
        """Gives the position of each column, and the cells that resemble no column."""
        positions: dict[str, int] = {}
        unknown = []
        for position, cell in enumerate(cells):
            if column := self.column_of(cell):
                if positions.setdefault(column, position) != position:
                    raise ValueError(f"the column {column} is given twice")
            elif cell.strip() and _letters(cell) not in _REMARKS:
                unknown.append(cell.strip())
        for cell in unknown:
            if meant := self._likely_meant(cell, positions):
                raise ValueError(f"unknown column {shown(cell)}: did you mean {meant!r}?")
        if missing := [column for column in self.required if column not in positions]:
            raise ValueError(lacks(missing, cells))
        return positions, unknown

    def header_for(self, rows: Iterable[Iterable[str]]) -> list[str]:
        """The required columns and those that the rows use, in a fixed order."""
        used = set(self.required).union(*rows)
        listed = [column for column in (*self.texts, *self.numbers) if column in used]
        return listed + sorted(used.difference(listed))

    def _likely_meant(self, cell: str, present: dict[str, int]) -> str | None:
        family, colon, name = cell.partition(":")
        if colon and (close := difflib.get_close_matches(_letters(family), self.families, n=1)):
            return f"{close[0]}:{name.strip() or 'NAME'}"
        absent = {key: column for key, column in self._by_letters.items() if column not in present}
        letters = _letters(cell)
        close = difflib.get_close_matches(letters, absent, n=1, cutoff=0.74)
        close += [key for key in absent if len(letters) > 2 and key.startswith(letters)]
        close += [key for key in absent if sorted(key) == sorted(letters)]
        return absent[close[0]] if close else None
