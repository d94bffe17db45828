"""Numbers and runs of bytes in Avro and in MessagePack, for the compiled loops."""

import numpy as np
from numpy.typing import NDArray

from schemas.compiled import kernel

Octets = NDArray[np.uint8]
Table = NDArray[np.int64]

# In place of a place: why there is none.
FAILED, PADDED, TOO_LONG, BAD_LENGTH, BAD_CHOICE, TRAILING = range(-1, -7, -1)
CAUSES = {
    FAILED: "is cut short",
    PADDED: "has a number that is padded with zeros",
    TOO_LONG: "has a number that is longer than 64 bits",
    BAD_LENGTH: "has a negative length",
    BAD_CHOICE: "has an unknown symbol, branch or truth value",
    TRAILING: "is followed by more bytes",
}
_LOW_BITS = 2**63 - 1
# MessagePack's first bytes.
FIXMAP, FIXARRAY, FIXSTR, NIL, FALSE, TRUE = 0x80, 0x90, 0xA0, 0xC0, 0xC2, 0xC3
BIN8, BIN32, FLOAT64, UINT8, UINT32, INT8, INT64 = 0xC4, 0xC6, 0xCB, 0xCC, 0xCE, 0xD0, 0xD3
STR8, STR32, ARRAY16, ARRAY32, MAP16, NEGATIVE = 0xD9, 0xDB, 0xDC, 0xDD, 0xDE, 0xE0


def array_header_bytes(count: int) -> int:
    """In MessagePack."""
    return 1 if count < 16 else 3 if count < 1 << 16 else 5


@kernel(inline=True)
def copy(out: Octets, to: int, data: Octets, start: int, end: int) -> int:
    """Like all that write, it returns the place after what it wrote. It checks bounds once."""
    if min(to, start, end - start, len(data) - end, len(out) - to - (end - start)) < 0:
        raise IndexError
    for n in range(end - start):
        out[np.uint64(to + n)] = data[np.uint64(start + n)]
    return to + end - start


@kernel(inline=True)
def stands_at(data: Octets, at: int, constants: Octets, start: int, end: int) -> bool:
    if at < 0 or at + end - start > len(data):
        return False
    differing = np.uint8(0)
    for n in range(end - start):  # with no early exit, it compares many bytes at a time
        differing = np.uint8(differing | data[np.uint64(at + n)] ^ constants[np.uint64(start + n)])
    return not differing


@kernel(inline=True, checked=True)
def read_big_endian(data: Octets, at: int, width: int) -> tuple[int, int]:
    value = 0
    for place in range(at, at + width):
        value = value << 8 | data[place]
    return value, at + width


@kernel(inline=True, checked=True)
def write_tagged(out: Octets, to: int, tag: int, value: int, width: int) -> int:
    out[to] = tag
    for n in range(width):
        out[to + width - n] = value >> 8 * n & 255
    return to + 1 + width


@kernel(inline=True, checked=True)
def write_integer(out: Octets, to: int, value: int) -> int:
    if 0 <= value < FIXMAP:
        return write_tagged(out, to, value, 0, 0)
    return write_tagged(out, to, INT64, value, 8)


@kernel(inline=True, checked=True)
def read_integer(data: Octets, at: int) -> tuple[int, int]:
    """Like all that read, it returns FAILED as the place if something else stands there."""
    tag = int(np.int64(data[at]))
    if tag < FIXMAP or tag >= NEGATIVE:
        return tag if tag < FIXMAP else tag - 256, at + 1
    if not UINT8 <= tag <= INT64:
        return 0, FAILED
    width = 1 << (tag & 3)
    value, at = read_big_endian(data, at + 1, width)
    if tag >= INT8:
        return value << 64 - 8 * width >> 64 - 8 * width, at
    return value, at if value >= 0 else FAILED


@kernel(inline=True, checked=True)
def read_size(data: Octets, at: int, kind: int) -> tuple[int, int]:
    """Of a value of the kind FIXSTR, BIN8, FIXARRAY or FIXMAP, in any of its widths."""
    tag = int(np.int64(data[at]))
    if kind != BIN8 and kind <= tag < kind + (32 if kind == FIXSTR else 16):
        return tag - kind, at + 1
    if kind in (FIXSTR, BIN8):
        step = tag - (STR8 if kind == FIXSTR else BIN8)
        return read_big_endian(data, at + 1, 1 << step) if 0 <= step < 3 else (0, FAILED)
    step = tag - (ARRAY16 if kind == FIXARRAY else MAP16)
    return read_big_endian(data, at + 1, 2 << step) if 0 <= step < 2 else (0, FAILED)


@kernel(inline=True, checked=True)
def read_zigzag(data: Octets, at: int, end: int) -> tuple[int, int]:
    if at < end and data[at] < 128:
        byte = int(np.int64(data[at]))
        return byte >> 1 ^ -(byte & 1), at + 1
    value = 0
    for n in range(min(end - at, 10)):
        byte = int(np.int64(data[at + n]))
        if n == 9 and byte > 1:
            return 0, TOO_LONG
        value |= (byte & 127) << 7 * n
        if byte < 128:
            return (value >> 1 & _LOW_BITS) ^ -(value & 1), at + n + 1 if byte else PADDED
    return 0, FAILED


@kernel(inline=True, checked=True)
def read_block(data: Octets, at: int, end: int) -> tuple[int, int]:
    """How many items follow. A negative count is followed by their size, which is of no use."""
    count, at = read_zigzag(data, at, end)
    if count < 0 <= at:
        size, at = read_zigzag(data, at, end)
        count, at = -count, at if size >= 0 else BAD_LENGTH
    return count, at if at < 0 or 0 <= count <= end - at else FAILED


@kernel(inline=True, checked=True)
def write_zigzag(out: Octets, to: int, value: int) -> int:
    rest = np.uint64(value << 1 ^ value >> 63)
    while rest > np.uint64(127):
        out[to] = rest & np.uint64(127) | np.uint64(128)
        rest >>= np.uint64(7)
        to += 1
    out[to] = rest
    return to + 1


@kernel(inline=True, checked=True)
def copy_double(out: Octets, to: int, data: Octets, at: int) -> int:
    """Avro and MessagePack have its bytes in opposite orders."""
    for n in range(8):
        out[to + n] = data[at + 7 - n]
    return to + 8
