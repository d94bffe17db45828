"""A vms.csv that is still being written, to a file or a pipe."""

import logging
import os
import stat
import time
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from berth.files.errors import FilePath, InputError
from berth.files.header_line import MAX_LINE_BYTES
from berth.files.vm_table import VmTable
from berth.files.vms import read_vm_rows
from schemas.model import VmType

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2
_CHUNK_BYTES = 1 << 20


def follow_vms(path: FilePath, stream: BinaryIO, types: Sequence[VmType]) -> Iterator[VmTable]:
    """The rows as they come. The first line must be the header. A bad row is logged and skipped."""
    header, lines_read = b"", 1
    for lines in _whole_lines(path, stream):
        if not header:
            header = lines.pop(0).removeprefix(b"\xef\xbb\xbf")
            _check_header(path, header, types)
        if lines:
            yield from _tables(path, header, lines, lines_read, types)
            lines_read += len(lines)


def _check_header(path: FilePath, header: bytes, types: Sequence[VmType]) -> None:
    if b"\0" in header or header.decode(errors="ignore").encode() != header:
        raise InputError(path, 1, "a file that is followed must be in UTF-8, and not gzipped")
    read_vm_rows(path, header, types)


def _tables(
    path: FilePath, header: bytes, lines: list[bytes], lines_read: int, types: Sequence[VmType]
) -> Iterator[VmTable]:
    """Halves the lines until a bad one stands alone."""
    table_log = logging.getLogger("berth.files.table")
    table_log.disabled = True  # it has said what it has to say about the header
    try:
        table, cause = read_vm_rows(path, b"".join([header, *lines]), types), ""
    except InputError as error:
        table, cause = None, error.cause
    except UnicodeDecodeError:
        table, cause = None, "not valid UTF-8"
    finally:
        table_log.disabled = False
    if table is not None:
        yield table
    elif half := len(lines) // 2:
        yield from _tables(path, header, lines[:half], lines_read, types)
        yield from _tables(path, header, lines[half:], lines_read + half, types)
    else:
        log.warning("%s; the row is skipped", InputError(path, lines_read + 1, cause))


def _whole_lines(path: FilePath, stream: BinaryIO) -> Iterator[list[bytes]]:
    """A pipe ends when it is closed. A file is followed for as long as it keeps its name."""
    descriptor, rest = stream.fileno(), b""
    is_file = stat.S_ISREG(os.fstat(descriptor).st_mode) and path != "-"
    while True:
        is_last = is_file and _was_replaced(path, descriptor)
        if data := os.read(descriptor, _CHUNK_BYTES):
            whole, newline, rest = (rest + data).rpartition(b"\n")
            if newline:
                yield (whole + newline).splitlines(keepends=True)
            if len(rest) > MAX_LINE_BYTES:
                raise InputError(path, None, "a line is longer than the limit of 1 MiB")
        elif is_file and not is_last:
            time.sleep(POLL_SECONDS)
        else:
            break
    if rest:
        yield (rest + b"\n").splitlines(keepends=True)
    if is_file:
        log.warning("%s was removed, replaced or cut short, so it is followed no further", path)


def _was_replaced(path: FilePath, descriptor: int) -> bool:
    try:
        now = os.stat(path)
    except FileNotFoundError:
        return True
    read = os.lseek(descriptor, 0, os.SEEK_CUR)
    return not os.path.samestat(now, os.fstat(descriptor)) or now.st_size < read
