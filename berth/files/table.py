"""A CSV file as people save it: yields the rows below its header."""

import csv
import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice

from berth.files.encoding import lines_of, read_utf8
from berth.files.errors import FilePath, InputError, shown
from berth.files.header import Layout, lacks
from berth.files.header_line import MAX_LINE_BYTES, find_header
from berth.files.numbers import evident_marks
from berth.files.writer import unescape

_log = logging.getLogger(__name__)

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))

_UNIT = re.compile(r"\W*([kmgt]i?b|bytes|cores|seconds|units?)\W*", re.IGNORECASE)
_RULE = re.compile(r"[\s:+=]*-[-\s:+=]*")
_TOTALS = ("total", "totals", "grand total", "subtotal")
_INVISIBLE = "\u200b\u200e\u200f\u2060"
_AROUND_A_CELL = re.compile(rf"^[\s{_INVISIBLE}]+|[\s{_INVISIBLE}]+$")


def clean_id(cell: str) -> str:
    """A cell's text, without the space around it or the writer's escape."""
    return unescape(cell.strip() if cell.isascii() else _AROUND_A_CELL.sub("", cell))


def clean(cell: str) -> str:
    """Also gives accents one spelling, so that one rack or group cannot pass for two."""
    return unicodedata.normalize("NFC", clean_id(cell))


class Table:
    """`positions` says where each column is, and `line` where the latest row starts."""

    def __init__(self, path: FilePath, layout: Layout, utf8: bytes | None = None) -> None:
        self.path, self._layout = path, layout
        self._utf8 = read_utf8(path) if utf8 is None else utf8
        self.header = find_header(path, self._utf8, layout)
        self.line, _, self._delimiter, self._header = self.header
        with self.blame():
            self.positions, repeats, self.unknown = layout.match(self._header)
        self._key = self.positions[layout.required[0]]
        self._check_line_breaks(self.line, self._header)
        self._check_repeats_agree(repeats)
        if names := ", ".join(shown(self._header[at].strip()) for at in self.unknown):
            what = f"columns {names} are" if self.unknown[1:] else f"column {names} is"
            _log.warning("%s, line %d: the unknown %s ignored", path, self.header.line, what)
        self.has_no_commas_in_cells = self._delimiter == "," and b'"' not in self._utf8

    @contextmanager
    def blame(self) -> Iterator[None]:
        """Turns a ValueError into an InputError about the latest row."""
        try:
            yield
        except ValueError as error:
            raise InputError(self.path, self.line, str(error)) from None

    def require(self, columns: Sequence[str], why: str) -> None:
        """For columns that only some files need. `why` ends the message."""
        if missing := [column for column in columns if column not in self.positions]:
            raise InputError(self.path, self.header.line, lacks(missing, self._header, why))

    def rows(self) -> Iterator[list[str]]:
        """The rows of data, each as wide as the header. Their cells are not cleaned."""
        width = len(self._header)
        key = self._key
        key_title = self._header[key]
        # An unnamed first column is the row number that data frames write.
        unnamed = [at for at, title in enumerate(self._header) if at and not title.strip()]
        last_key, last_line = "", 0
        for line, row in self._raw_rows():
            self.line = line
            if len(row) != width or unnamed or row[key] in ("", key_title) or "#" in row[0]:
                if self._is_filler(row):
                    continue
                row = self._fit(row, unnamed)
            elif row[key].isspace() and self._is_filler(row):
                continue
            last_key, last_line = row[key], line
            yield row
        if clean(last_key).lower().rstrip(":") in _TOTALS:
            cause = f"the last row, {shown(last_key)}, looks like a total: delete or rename it"
            raise InputError(self.path, last_line, cause)

    def decimal_mark(self, mark: str) -> str | None:
        """Settles a number such as 1,024 by the file's other numbers, then by its delimiter."""
        if self.has_no_commas_in_cells:
            return "."
        if len(self._evident_marks) == 1:
            return min(self._evident_marks)
        usual = mark == "." and self._delimiter != ";" and not self._evident_marks
        return "." if usual else None

    @cached_property
    def _evident_marks(self) -> set[str]:
        numeric = [at for column, at in self.positions.items() if column not in self._layout.texts]
        rows = (row for _, row in self._raw_rows())
        return evident_marks(row[at] for row in rows for at in numeric if at < len(row))

    def _raw_rows(self) -> Iterator[tuple[int, list[str]]]:
        lines = islice(lines_of(self._utf8), self.header.last_line, None)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
        first = line = self.header.last_line + 1
        try:
            for row in reader:
                following = first + reader.line_num
                if following > line + 1:
                    self._check_line_breaks(line, row)
                yield line, row
                line = following
        except csv.Error as error:
            raise InputError(self.path, line, f"a quote may not be closed ({error})") from None

    def _check_line_breaks(self, line: int, row: list[str]) -> None:
        """A stray quote would swallow the rows below it, so no cell may hold a whole row."""
        for cell in row:
            for below in cell.splitlines()[1:]:
                parts = below.split(self._delimiter)
                is_prose = all(re.match(r" [^\W\d]", part) for part in parts[1:])
                if len(parts) >= max(len(self._header), 2) and not is_prose:
                    raise InputError(self.path, line, "a quote is not closed on this line")

    def _check_repeats_agree(self, repeats: dict[int, str]) -> None:
        """A join of two tables repeats its key, which leaves nothing in doubt."""
        for row in self.rows() if repeats else ():
            for at, column in repeats.items():
                if clean(row[first := self.positions[column]]) != clean(row[at]):
                    cause = (
                        f"the column {column} is given twice, as {shown(self._header[first])} and"
                        f" {shown(self._header[at])}, which differ on line {self.line}: delete one"
                    )
                    raise InputError(self.path, self.header.line, cause)

    def _is_filler(self, row: list[str]) -> bool:
        """Blank rows, comments, ruled lines, and the header again where files were joined."""
        filled = [cell for cell in row if cell.strip()]
        is_comment = len(filled) == 1 and filled[0].startswith(("#", "```"))
        return all(map(_RULE.fullmatch, filled)) or is_comment or row == self._header

    @cached_property
    def _named_width(self) -> int:
        return max(at for at, title in enumerate(self._header) if title.strip()) + 1

    @cached_property
    def _may_skip_unnamed(self) -> bool:
        """A stray delimiter makes rows uneven, or pushes one word into an empty last column."""
        rows = (row for _, row in self._raw_rows() if not self._is_filler(row))
        shapes = {(len(row), len(" ".join(row[self._named_width :]).split())) for row in rows}
        widths, words = map(set, zip(*shapes, strict=True))
        if may_skip := widths == {len(self._header)} and not words >= {0, 1}:
            _log.warning("%s, line %d: columns with no name are ignored", self.path, self.line)
        return may_skip

    def _fit(self, row: list[str], unnamed: list[int]) -> list[str]:
        width, named_width = len(self._header), self._named_width
        if len(row) < named_width or any(cell.strip() for cell in row[width:]):
            cause = f"the row has {len(row)} cells, but the header has {named_width}"
            if len(row) > width and self._delimiter == ",":
                cause += " (a cell with a comma in it needs quotes)"
            raise InputError(self.path, self.line, cause)
        row = (row + [""] * width)[:width]
        is_first = self.line == self.header.last_line + 1
        if is_first and not row[self._key].strip() and any(map(_UNIT.fullmatch, row)):
            cause = "this looks like a row of units: delete it, and give values as in 512 MiB"
            raise InputError(self.path, self.line, cause)
        for at in unnamed:
            if row[at].strip() and not self._may_skip_unnamed:
                cause = f"{shown(row[at])} is in column {at + 1}, which has no name in the header"
                raise InputError(self.path, self.line, cause)
        return row
