"""Writes CSV in which no text can become a spreadsheet formula."""

import csv
import gzip
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from io import TextIOWrapper
from os import PathLike
from typing import TextIO

from berth.files.errors import FilePath

# A spreadsheet that splits at semicolons or tabs starts a new cell after each of them.
_CELL_START = r"(?:^|(?<=[;\t\r\n]))"
# Apostrophes that are already there get one more, so that the escape can be undone exactly.
_FORMULA = r"""(?=['" ]*[=+\-@\uff1d\uff0b\uff0d\uff20])"""
_NEEDS_ESCAPE = re.compile(_CELL_START + _FORMULA)
_ESCAPE = re.compile(_CELL_START + "'" + _FORMULA)


def escape(text: str) -> str:
    return text if text.isalnum() else _NEEDS_ESCAPE.sub("'", text)


def unescape(text: str) -> str:
    return _ESCAPE.sub("", text) if "'" in text else text


def _cell(value: object) -> object:
    if isinstance(value, str):
        return escape(value)
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, bool):
        return "true" if value else "false"
    return value if value is None or isinstance(value, int) else escape(str(value))


class _UnixLines:
    """The csv module quotes a carriage return only if its own line ending has one."""

    def __init__(self, stream: TextIO) -> None:
        self._write = stream.write

    def write(self, line: str) -> None:
        self._write(f"{line[:-2]}\n")


@contextmanager
def csv_writer(
    target: FilePath | TextIO, header: Sequence[str]
) -> Iterator[Callable[[Iterable[object]], None]]:
    """Yields a function that writes one row. A path that ends in .gz is gzipped.

    Pass numbers as numbers: the text "-1" would be escaped. None is an empty cell.
    """
    with ExitStack() as stack:
        if not isinstance(target, str | PathLike):
            stream = target
        elif str(target).endswith(".gz"):
            zipped = gzip.GzipFile(target, "wb", compresslevel=4, mtime=0)
            stream = stack.enter_context(TextIOWrapper(zipped, encoding="utf-8", newline=""))
        else:
            stream = stack.enter_context(open(target, "w", encoding="utf-8", newline=""))
        writer = csv.writer(_UnixLines(stream))

        def write(row: Iterable[object]) -> None:
            writer.writerow(map(_cell, row))

        write(header)
        yield write


def write_rows(path: FilePath, header: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    with csv_writer(path, header) as write:
        for row in rows:
            write(map(row.get, header))
