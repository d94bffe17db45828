"""Finds the header of a CSV file and its delimiter, or says what the file is instead."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from berth.files.encoding import lines_of
from berth.files.errors import FilePath, InputError
from berth.files.header import Layout
from berth.files.unpack import MIB

DELIMITERS = ",;\t|"
MAX_LINES_ABOVE_HEADER = 50
MAX_LINE_BYTES = MIB
_MAX_LINES_OF_HEADER = 20
_PLAIN_NUMBER = re.compile(r"\s*[0-9][0-9.,]*\s*")
_OTHER_FORMATS = {
    "JSON": re.compile(rb'\s*(\{\s*["}]|\[\s*[{"\]]|\[\s*\[\s*["0-9])'),
    "HTML": re.compile(rb"\s*<(!doctype html|html|head|meta|table)\b", re.IGNORECASE),
    "XML": re.compile(rb"\s*<(\?xml|[\w:-]+( [^<>]*)?>\s*<)"),
}
_YAML_LINE = re.compile(r"---|\s*- |\s*[\w./-]+:(\s|$)")


class Header(NamedTuple):
    line: int
    last_line: int
    """A later one if a cell holds a line break."""
    delimiter: str
    cells: list[str]


def has_a_number(cells: Sequence[str]) -> bool:
    return any(map(_PLAIN_NUMBER.fullmatch, cells))


def find_header(path: FilePath, utf8: bytes, layout: Layout) -> Header:
    """The header is the line near the top that names the most columns."""
    for name, start in _OTHER_FORMATS.items():
        if start.match(utf8):
            raise InputError(path, None, f"this is {name}, not CSV: {_needs(layout)}")
    _check_line_lengths(path, utf8)
    lines = list(islice(lines_of(utf8), MAX_LINES_ABOVE_HEADER + _MAX_LINES_OF_HEADER))
    candidates = list(_candidates(lines))
    if not candidates:
        cause = "there is no header" if utf8.strip() else "the file is empty"
        raise InputError(path, 1, f"{cause}: {_needs(layout)}")
    best = max(candidates, key=lambda header: layout.count_known(header.cells))
    if not set(map(layout.column_of, best.cells)).issuperset(layout.required):
        best = _header_with_other_names(path, lines, candidates, layout)
    _check_no_data_above(path, lines, best, layout)
    return best


def _needs(layout: Layout) -> str:
    return f"it needs a CSV header such as {','.join(_usual_columns(layout))}"


def _usual_columns(layout: Layout) -> list[str]:
    return [*layout.required, *(c for c in ("cpu", "memory_gib") if c in layout.numbers)]


def _check_line_lengths(path: FilePath, utf8: bytes) -> None:
    start = 0
    while (end := start + MAX_LINE_BYTES + 1) <= len(utf8):
        last_break = max(utf8.rfind(b"\n", start, end), utf8.rfind(b"\r", start, end))
        if last_break < 0:
            cause = f"the line is longer than the limit of {MAX_LINE_BYTES // MIB} MiB"
            raise InputError(path, utf8.count(b"\n", 0, start) + 1, cause)
        start = last_break + 1


def _candidates(lines: list[str]) -> Iterator[Header]:
    for at, line in enumerate(lines[:MAX_LINES_ABOVE_HEADER]):
        for delimiter in [d for d in DELIMITERS if d in line] or "," if line.strip() else "":
            reader = csv.reader(
                lines[at : at + _MAX_LINES_OF_HEADER], delimiter=delimiter, skipinitialspace=True
            )
            with suppress(csv.Error):
                cells = next(reader)
                yield Header(at + 1, at + reader.line_num, delimiter, cells)


def _header_with_other_names(
    path: FilePath, lines: list[str], candidates: list[Header], layout: Layout
) -> Header:
    """For a file that will be refused: the line that its author meant as the header."""
    top = [line for line in lines if line.strip() and not line.startswith("#")][:5]
    if top and all(map(_YAML_LINE.match, top)):
        raise InputError(path, None, f"this is YAML, not CSV: {_needs(layout)}")
    width = max(len(header.cells) for header in candidates)
    if width == 1 and top and all(len(line.split()) > 1 for line in top):
        cause = f"no commas, semicolons or tabs separate the columns: {_needs(layout)}"
        raise InputError(path, candidates[0].line, cause)

    def rank(header: Header) -> tuple[int, int]:
        named = layout.count_known(header.cells) + len(layout.lookalikes(header.cells))
        return named, sum(map(bool, header.cells))

    wordy = [header for header in candidates if not has_a_number(header.cells)]
    named = [header for header in candidates if layout.count_known(header.cells) > 1]
    best = max(named or wordy, key=rank, default=None)
    if best is None or (len(best.cells) == 1 < width):
        raise InputError(path, 1, f"there is no header: {_needs(layout)}")
    return best


def _check_no_data_above(path: FilePath, lines: list[str], header: Header, layout: Layout) -> None:
    """Sorting a sheet moves its header down, and the rows above would pass for titles."""
    needed = _usual_columns(layout)
    keys = [at for at, cell in enumerate(header.cells) if layout.column_of(cell) in needed]
    for number, line in enumerate(lines[: header.line - 1], 1):
        with suppress(csv.Error):
            row = next(csv.reader([line], delimiter=header.delimiter), [])
            fits = len(row) == len(header.cells) and all(row[at].strip() for at in keys)
            if fits and has_a_number(row) and sum(map(bool, row)) > 2:
                cause = f"this looks like data, but the header is below, on line {header.line}"
                raise InputError(path, number, cause)
