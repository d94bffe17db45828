"""Matches a header's cells to the columns that a kind of file has."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from berth.files.errors import shown
from berth.files.lookalikes import advice, is_misspelt, letters, stands_for
from berth.files.names import resource_in
from berth.files.writer import unescape

_REMARKS = ("note", "notes", "comment", "comments", "description")


def lacks(missing: Sequence[str], cells: Sequence[str], why: str = "") -> str:
    found = ", ".join(shown(cell) for cell in cells[:20]) + (", ..." if cells[20:] else "")
    return f"the header lacks {', '.join(missing)}{why}; it has {found}"


class Match(NamedTuple):
    """Positions in a header."""

    positions: dict[str, int]
    repeats: dict[int, str]
    """Where a column is named again."""
    unknown: list[int]


@dataclass(frozen=True)
class Layout:
    """The columns of one kind of file."""

    required: tuple[str, ...]
    texts: tuple[str, ...]
    numbers: tuple[str, ...]
    families: tuple[str, ...] = ()
    """Each stands for any number of numeric columns named FAMILY:NAME."""
    is_of_hosts: bool = False

    @cached_property
    def _by_letters(self) -> dict[str, str]:
        return {letters(column): column for column in (*self.texts, *self.numbers)}

    def column_of(self, cell: str) -> str | None:
        family, _, name = cell.partition(":")
        if name.strip() and letters(family) in self.families:
            return f"{letters(family)}:{resource_in(unescape(name.strip()))}"
        column = self._by_letters.get(letters(cell))
        # In RVTools, a host's `# CPU` counts its sockets.
        return None if self.is_of_hosts and column == "cpu" and "#" in cell else column

    def count_known(self, cells: Sequence[str]) -> int:
        return len({self.column_of(cell) for cell in cells} - {None})

    def lookalikes(self, cells: Sequence[str]) -> dict[str, list[str]]:
        """For each column that the header lacks, the unknown cells that may stand for it."""
        present = set(map(self.column_of, cells))
        absent = [column for column in self._by_letters.values() if column not in present]
        found: dict[str, list[str]] = {}
        for cell in dict.fromkeys(cell.strip() for cell in cells if not self.column_of(cell)):
            family, colon, name = cell.partition(":")
            meant = [
                f"{f}:{name.strip() or 'NAME'}"
                for f in self.families
                if colon and is_misspelt(family, f)
            ]
            meant += [c for c in absent if stands_for(cell, c, c in self.required)]
            if meant:
                found.setdefault(meant[0], []).append(cell)
        return found

    def match(self, cells: Sequence[str]) -> Match:
        """Raises a ValueError that names every column that is missing or in doubt."""
        match = Match({}, {}, [])
        for at, cell in enumerate(cells):
            if column := self.column_of(cell):
                if match.positions.setdefault(column, at) != at:
                    match.repeats[at] = column
            elif cell.strip() and letters(cell) not in _REMARKS:
                match.unknown.append(at)
        causes = [advice(names, column) for column, names in self.lookalikes(cells).items()]
        if missing := [column for column in self.required if column not in match.positions]:
            causes.insert(0, lacks(missing, cells))
        if causes:
            raise ValueError("\n  ".join(causes))
        return match

    def header_for(self, rows: Iterable[Iterable[str]]) -> list[str]:
        """The required columns and those that the rows use, in a fixed order."""
        used = set(self.required).union(*rows)
        listed = [column for column in (*self.texts, *self.numbers) if column in used]
        return listed + sorted(used.difference(listed))
