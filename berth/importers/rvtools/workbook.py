"""A workbook's sheets as CSV, so that one reader serves both forms of an export."""

import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from zipfile import ZipFile

from berth.files import InputError, csv_writer
from berth.files.header_line import MAX_LINES_ABOVE_HEADER
from berth.files.unpack import MIB

MAX_UNPACKED_BYTES = 512 * MIB
_MAX_ROWS, _MAX_COLUMNS = 1 << 20, 1024


def read_workbook(path: Path, is_wanted: Callable[[str], object]) -> dict[str, bytes]:
    """By title. Each row of a sheet is the line of the same number."""
    import openpyxl  # slow to import

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            # No member is ever unpacked past the size that the archive states for it.
            if sum(member.file_size for member in ZipFile(file).infolist()) > MAX_UNPACKED_BYTES:
                limit = f"the limit of {MAX_UNPACKED_BYTES // MIB} MiB"
                raise InputError(path, None, f"it unpacks to more than {limit}: give CSV sheets")
            opened = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            with closing(opened) as book:
                sheets = [sheet for sheet in book.worksheets if is_wanted(sheet.title)]
                for sheet in sheets:
                    sheet.reset_dimensions()  # a stated size that is too small would hide rows
                return {sheet.title: _as_csv(sheet.values) for sheet in sheets}
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part makes its parsers raise
        cause = f"cannot be read as a workbook ({error}): save it as .xlsx with no password"
        raise InputError(path, None, f"{cause}, or give its sheets as CSV") from None


def _as_csv(values: Iterable[Sequence[object]]) -> bytes:
    rows = islice(values, _MAX_ROWS)
    top = list(islice(rows, MAX_LINES_ABOVE_HEADER))
    width, text = min(max(map(len, top), default=0), _MAX_COLUMNS), io.StringIO()
    lines = (
        [*map(_cell, row[:width]), *[""] * (width - len(row))] if any(row) else []
        for row in chain(top, rows)
    )
    with csv_writer(text, next(lines, [])) as write:
        for line in lines:
            write(line)
    return text.getvalue().encode(errors="replace")


def _cell(value: object) -> str:
    if isinstance(value, float):  # with four decimals, no point can pass for a thousands mark
        return f"{value:.0f}" if value.is_integer() else f"{value:.4f}"
    return "" if value is None else " ".join(str(value).splitlines())
