"""The compiled loops. Importing them loads Numba."""

import numpy as np

from schemas.bulk.octets import Octets, Table, copy, read_zigzag
from schemas.compiled import kernel
from streams.audit.skimming import steps as s
from streams.audit.skimming.steps import (
    COLUMN,
    COUNT,
    KIND,
    LENGTH,
    MULTIPLIER,
    NOT_ASCII,
    PAST_ZERO,
    TARGET,
)

REFUSED, NO_ROOM = -1, -2
_index = np.uint64  # which Numba need not test for a negative one


@kernel(inline=True)
def _hash(data: Octets, start: int, end: int) -> int:
    value = 0
    for at in range(np.uint64(start), np.uint64(end)):
        value = (value ^ (int(np.int64(data[at])) + 1)) * MULTIPLIER
    return value


@kernel(inline=True)
def _text(data: Octets, start: int, end: int) -> tuple[int, bool]:
    """Its hash, and whether it is ASCII."""
    value = bits = 0
    for at in range(np.uint64(start), np.uint64(end)):
        byte = int(np.int64(data[at]))
        value, bits = (value ^ (byte + 1)) * MULTIPLIER, bits | byte
    return value, bits < 128


@kernel
def hash_spans(data: Octets, starts: Table, ends: Table, out: Table) -> None:
    """The spans must lie within the data."""
    for n in range(len(out)):
        out[n] = _hash(data, starts[n], ends[n])


@kernel
def copy_spans(data: Octets, starts: Table, ends: Table, gap: int, out: Octets) -> None:
    to = 0
    for n in range(len(starts)):
        to = copy(out, to, data, starts[n], ends[n]) + gap


@kernel(inline=True)
def _record(
    steps: Table, left: Table, data: Octets, at: int, end: int, out: Table, own: int, items: int
) -> int:
    """Fills the row `own`, and the rows from `items` on. Returns how many items there are then.

    The bytes may be anyone's, so each read is first held against `end`.
    """
    step, row = 0, _index(own)
    while True:
        while steps[_index(step), PAST_ZERO] and at < end and not data[_index(at)]:
            step, at = steps[_index(step), PAST_ZERO], at + 1
        here, step = _index(step), step + 1
        kind, column, value = steps[here, KIND], _index(steps[here, COLUMN]), 0
        if kind <= s.ARRAY:  # these start with a number
            value, at = read_zigzag(data, at, end)
            if at < 0 or (value < 0 and kind != s.LONG):
                return REFUSED
            if steps[here, LENGTH]:
                out[steps[here, LENGTH], row] = value
            if kind == s.TEXT:
                if value > end - at:
                    return REFUSED
                start, at = at, at + value
                value, is_ascii = _text(data, start, at)
                if not is_ascii:
                    out[NOT_ASCII, row] = 1
            elif kind == s.ARRAY:
                left[steps[here, TARGET] - 1] = value
            elif kind != s.LONG:
                if value >= steps[here, COUNT]:
                    return REFUSED
                value = steps[_index(step + value), TARGET]
                step = value if kind == s.UNION else step + steps[here, COUNT]
        elif kind == s.JUMP:
            step = steps[here, TARGET]
        elif kind == s.PLACE:
            value = at
        elif kind == s.HASH:
            value = _hash(data, out[column, row], at)
        elif kind == s.NEXT:
            left[here] -= 1
            if left[here]:
                step = steps[here, TARGET] + 1
            elif at < end and not data[at]:
                at += 1
            else:  # such as a second block of items
                return REFUSED
        elif kind == s.ENTER:
            if items == out.shape[1]:
                return NO_ROOM
            row, items = _index(items), items + 1
        elif kind == s.LEAVE:
            row = _index(own)
        elif kind == s.DOUBLE and at + 8 <= end:
            for n in range(8):
                value |= int(np.int64(data[_index(at + n)])) << 8 * n
            at += 8
        elif kind == s.BOOLEAN and at < end and data[at] == 1:
            value, at = 1, at + 1
        else:
            return items if kind == s.STOP and at == end else REFUSED
        if column:
            out[column, row] = value


@kernel
def walk(steps: Table, left: Table, data: Octets, starts: Table, ends: Table, out: Table) -> int:
    """Returns how many items the records have, or why that is not known."""
    items = 0
    for own in range(len(starts)):
        items = _record(steps, left, data, starts[own], ends[own], out, own, items)
        if items < 0:
            break
    return items
