"""Gets from a file's bytes to its text."""

import io
import logging

from berth.files.errors import FilePath, InputError
from berth.files.unpack import MAX_BYTES, read_bytes

_log = logging.getLogger(__name__)

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_END_OF_FILE = b"\x1a"  # as some Windows tools mark it


def read_utf8(path: FilePath, limit: int = MAX_BYTES) -> bytes:
    """The file's text, unzipped and in UTF-8."""
    text = _decode(path, read_bytes(path, limit).rstrip(_END_OF_FILE))
    data = text.replace("\ufeff", "").encode()  # joined files have byte order marks inside too
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise InputError(path, line, "there is a NUL byte: the file is damaged, or is not text")
    return data


def lines_of(utf8: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(utf8), encoding="utf-8", newline="")


def _decode(path: FilePath, data: bytes) -> str:
    import chardet  # slow to import, and most commands read no file

    found = chardet.detect(
        data,
        max_bytes=len(data) + 1,
        include_encodings=_ENCODINGS,
        no_match_encoding="utf-8",
        compat_names=False,
    )
    if not (encoding := found["encoding"]):
        cause = f"this is not text, but {found['mime_type']}. If it is a workbook, save it as CSV"
        raise InputError(path, None, cause)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(path, line, f"not valid {encoding.upper()}: save it as UTF-8") from None
    if encoding == "cp1252":
        if not data.decode(errors="ignore").isascii():  # one name would be read as two
            raise InputError(path, None, "only part of it is valid UTF-8: save it as UTF-8")
        _log.warning("%s: not UTF-8, so the file is read as Windows-1252", path)
    return text
