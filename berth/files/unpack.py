"""Reads a file's bytes, gzipped or not, up to a limit."""

import gzip
import io
import zlib
from contextlib import ExitStack
from tempfile import TemporaryFile

from berth.files.errors import FilePath, InputError

MIB = 1 << 20
MAX_BYTES = 1024 * MIB
MAX_DOCUMENT_BYTES = 256 * MIB
"""For JSON and TOML, which take many times their size once they are parsed."""

# A file of up to this size is unpacked once. A larger one is measured before it is kept.
_SMALL = 16 * MIB


def read_bytes(path: FilePath, limit: int) -> bytes:
    """`limit` counts unpacked bytes. The path is opened once, so a pipe will do."""
    try:
        with ExitStack() as stack:
            file: io.BufferedIOBase = stack.enter_context(open(path, "rb"))
            if not file.seekable():
                file = _copy(file, stack.enter_context(TemporaryFile()), limit)
            is_gzip = file.read(2) == b"\x1f\x8b"
            _check_size(path, file, limit, "is")
            if is_gzip:
                file = stack.enter_context(gzip.GzipFile(fileobj=file, mode="rb"))
                if len(data := file.read(min(_SMALL, limit))) < min(_SMALL, limit):
                    return data
                _check_size(path, file, limit, "unpacks to")
            return file.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(path, None, f"the gzip data is damaged or cut short ({error})") from None
    except OSError as error:
        raise InputError(path, None, f"cannot be read: {error.strerror}") from None


def _copy(pipe: io.BufferedIOBase, file: io.BufferedIOBase, limit: int) -> io.BufferedIOBase:
    while file.tell() <= limit and (chunk := pipe.read(MIB)):
        file.write(chunk)
    file.seek(0)
    return file


def _check_size(path: FilePath, file: io.BufferedIOBase, limit: int, verb: str) -> None:
    """Keeps nothing of what it passes over, and leaves the file at its start."""
    file.seek(limit)
    if file.read(1):
        cause = f"the file is too large: it {verb} more than the limit of {limit // MIB} MiB"
        raise InputError(path, None, cause)
    file.seek(0)
