"""Gets from a file's bytes to its text."""

import codecs
import io
import logging
import re

from berth.files.errors import FilePath, InputError
from berth.files.unpack import MAX_BYTES, read_bytes

_log = logging.getLogger(__name__)

_BYTE_ORDER_MARKS = (  # UTF-32's first, since one of them starts with one of UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_OTHER_FORMATS = (
    (b"PK\x03\x04", "a spreadsheet workbook or a zip archive"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook"),
    (b"PAR1", "a Parquet file"),
    (b"%PDF", "a PDF file"),
)
_UTF8_SEQUENCE = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}")


def read_utf8(path: FilePath, limit: int = MAX_BYTES) -> bytes:
    """The file's text, unzipped and in UTF-8."""
    data = read_bytes(path, limit)
    for signature, kind in _OTHER_FORMATS:
        if data.startswith(signature):
            raise InputError(path, None, f"this is {kind}: save it as CSV")
    if not data.isascii() or b"\0" in data:
        # Files that were joined end to end have byte order marks inside too.
        data = _decode(path, data).replace("\ufeff", "").encode()
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise InputError(path, line, "there is a NUL byte: the file is damaged, or is not text")
    return data.rstrip(b"\x1a")  # the end-of-file mark of some Windows tools


def lines_of(utf8: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(utf8), encoding="utf-8", newline="")


def _decode(path: FilePath, data: bytes) -> str:
    declared = _evident_encoding(data)
    try:
        return data.decode(declared or "utf-8")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(declared or "utf-8", "replace").count("\n") + 1
    if not declared and not _UTF8_SEQUENCE.search(data):
        text = data.decode("cp1252", "replace")
        if "\ufffd" not in text and "\0" not in text:
            _log.warning("%s, line %d: not UTF-8, so the file is read as Windows-1252", path, line)
            return text
    raise InputError(path, line, f"not valid {(declared or 'utf-8').upper()}: save it as CSV UTF-8")


def _evident_encoding(data: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    start = data[:200]
    for high_bytes, encoding in ((start[1::2], "utf-16-le"), (start[::2], "utf-16-be")):
        if high_bytes.count(0) > len(high_bytes) / 2:
            return encoding
    return None
