"""A CSV file as people save it: finds the delimiter and the header, and yields the rows."""

import csv
import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice

from berth.files.encoding import lines_of, read_utf8
from berth.files.errors import FilePath, InputError, shown
from berth.files.header import Layout, lacks
from berth.files.numbers import evident_marks
from berth.files.writer import unescape

_log = logging.getLogger(__name__)

DELIMITERS = ",;\t|"
MAX_LINES_ABOVE_HEADER = 50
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
        self._header_line, self._delimiter, self._header = self._find_header()
        self.line = self._header_line
        with self.blame():
            self.positions, unknown = layout.match(self._header)
        self._check_no_data_above_header()
        for cell in unknown:
            _log.warning(
                "%s, line %d: the unknown column %s is ignored", path, self.line, shown(cell)
            )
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
            raise InputError(self.path, self._header_line, lacks(missing, self._header, why))

    def rows(self) -> Iterator[list[str]]:
        """The rows of data, each as wide as the header. Their cells are not cleaned."""
        width = len(self._header)
        key = self.positions[self._layout.required[0]]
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
        lines = islice(lines_of(self._utf8), self._header_line, None)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
        first = line = self._header_line + 1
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
                if below.count(self._delimiter) >= max(len(self._header) - 1, 1):
                    raise InputError(self.path, line, "a quote is not closed on this line")

    def _find_header(self) -> tuple[int, str, list[str]]:
        """The header is the line near the top that names the most columns."""
        best: tuple[int, str, list[str]] | None = None
        most = -1
        for number, line in enumerate(islice(lines_of(self._utf8), MAX_LINES_ABOVE_HEADER), 1):
            for delimiter in DELIMITERS if line.strip() else "":
                with suppress(csv.Error):
                    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                    if (known := self._layout.count_known(cells)) > most:
                        best, most = (number, delimiter, cells), known
        if best is None or not most:
            cause = "there is no header" if self._utf8.strip() else "the file is empty"
            columns = ", ".join(self._layout.required)
            raise InputError(self.path, 1, f"{cause}: it needs a CSV header that has {columns}")
        return best

    def _check_no_data_above_header(self) -> None:
        """Sorting a sheet moves its header down, and the rows above would pass for titles."""
        keys = [self.positions[column] for column in self._layout.required]
        for number, line in enumerate(islice(lines_of(self._utf8), self._header_line - 1), 1):
            with suppress(csv.Error):
                row = next(csv.reader([line], delimiter=self._delimiter), [])
                numbers = sum(bool(re.fullmatch(r"\s*[0-9.,]+\s*", cell)) for cell in row)
                fits = len(row) == len(self._header) and all(row[at].strip() for at in keys)
                if fits and numbers and sum(map(bool, row)) > 2:
                    cause = f"this looks like data, but the header is below, on line {self.line}"
                    raise InputError(self.path, number, cause)

    def _is_filler(self, row: list[str]) -> bool:
        """Blank rows, comments, and the header again where files were joined."""
        filled = [cell for cell in row if cell.strip()]
        is_comment = len(filled) == 1 and filled[0].startswith(("#", "```"))
        return not filled or is_comment or row == self._header

    def _fit(self, row: list[str], unnamed: list[int]) -> list[str]:
        width = len(self._header)
        named_width = max(at for at in range(width) if at not in unnamed) + 1
        if len(row) < named_width or any(cell.strip() for cell in row[width:]):
            cause = f"the row has {len(row)} cells, but the header has {named_width}"
            if len(row) > width and self._delimiter == ",":
                cause += " (a cell with a comma in it needs quotes)"
            raise InputError(self.path, self.line, cause)
        row = (row + [""] * width)[:width]
        for at in unnamed:
            if row[at].strip():
                cause = f"{shown(row[at])} is in column {at + 1}, which has no name in the header"
                raise InputError(self.path, self.line, cause)
        return row
