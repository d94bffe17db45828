"""From records as msgspec writes them in MessagePack, with the name of each field, to Avro."""

import numpy as np

from schemas.bulk import octets as o
from schemas.bulk import program as p
from schemas.bulk.octets import FAILED, Octets, Table
from schemas.bulk.program import COUNT, END, KIND, START, TARGET
from schemas.compiled import kernel


@kernel(inline=True, checked=True)
def _is_branch(steps: Table, constants: Octets, row: int, data: Octets, at: int) -> bool:
    """A record is known by its number of fields and its first. A wrong guess is taken back."""
    if steps[row, KIND] != p.RECORD:
        return bool((steps[row, KIND] == p.NULL) == (data[at] == o.NIL))
    count, at = o.read_size(data, at, o.FIXMAP)
    return bool(count == steps[row, COUNT]) and o.stands_at(
        data, at, constants, steps[row + 1, START], steps[row + 1, END]
    )


@kernel(inline=True, checked=True)
def _record(
    steps: Table, constants: Octets, left: Table, data: Octets, at: int, out: Octets, to: int
) -> tuple[int, int]:
    """The place after the record or FAILED, and the place after its Avro."""
    row, guess = 0, (0, 0, FAILED, 0)
    while True:
        kind, here = steps[row, KIND], row
        row += 1
        if at == FAILED:  # try the next branches of the last union that has any
            kind, (here, row, at, to), guess = p.UNION, guess, (0, 0, FAILED, 0)
            if at == FAILED:
                return FAILED, to
        if kind == p.COLUMN:
            left[steps[here, TARGET], 0], at, guess = at, left[here, 0], (0, 0, FAILED, 0)
            to = o.copy(out, to, constants, steps[here, START], steps[here, END])
        elif kind == p.FIELD:
            start, end = steps[here, START], steps[here, END]
            at = at + end - start if o.stands_at(data, at, constants, start, end) else FAILED
        elif kind == p.REST:
            start, end = steps[here, START], steps[here, END]
            if o.stands_at(data, at, constants, start, end):
                to = o.copy(out, to, constants, steps[row, START], steps[row, END])
                at, row = at + end - start, steps[row, TARGET]
            else:
                row += 1
        elif kind in (p.STRING, p.BYTES):
            length, at = o.read_size(data, at, o.FIXSTR if kind == p.STRING else o.BIN8)
            if at != FAILED:
                to = o.copy(out, o.write_zigzag(out, to, length), data, at, at + length)
                at += length
        elif kind == p.LONG:
            number, at = o.read_integer(data, at)
            to = o.write_zigzag(out, to, number)
        elif kind == p.JUMP:
            row = steps[here, TARGET]
        elif kind == p.RECORD:
            count, at = o.read_size(data, at, o.FIXMAP)
            at = at if count == steps[here, COUNT] else FAILED
        elif kind == p.UNION:
            last = here + steps[here, COUNT]
            while row <= last and not _is_branch(steps, constants, steps[row, TARGET], data, at):
                row += 1
            if row < last and steps[steps[row, TARGET], KIND] == p.RECORD:
                guess = here, row + 1, at, to
            to, at = o.write_zigzag(out, to, row - here - 1), at if row <= last else FAILED
        elif kind == p.ENUM:
            last = here + steps[here, COUNT]
            while row <= last and not o.stands_at(
                data, at, constants, steps[row, START], steps[row, END]
            ):
                row += 1
            at = at + steps[row, END] - steps[row, START] if row <= last else FAILED
            to, row = o.write_zigzag(out, to, row - here - 1), last + 1
        elif kind == p.ARRAY:
            left[here, 0], at = o.read_size(data, at, o.FIXARRAY)
            to = o.write_zigzag(out, to, left[here, 0])
            row = row if left[here, 0] else steps[here, TARGET]
        elif kind == p.NEXT:
            array = steps[here, TARGET]
            left[array, 0] -= 1
            if left[array, 0]:
                row = array + 1
            else:
                to = o.write_zigzag(out, to, 0)
        elif kind == p.NULL:
            at += 1
        elif kind == p.BOOLEAN and o.FALSE <= data[at] <= o.TRUE:
            out[to] = data[at] - o.FALSE
            to, at = to + 1, at + 1
        elif kind == p.DOUBLE and data[at] == o.FLOAT64:
            to, at = o.copy_double(out, to, data, at + 1), at + 9
        elif kind == p.DOUBLE:  # a whole number
            number, at = o.read_integer(data, at)
            bits = np.float64(number).view(np.int64)
            for n in range(8):
                out[to + n] = bits >> 8 * n & 255
            to += 8
        elif kind == p.STOP:
            return at, to
        else:
            at = FAILED


@kernel(checked=True)
def avro_of(
    steps: Table, constants: Octets, notes: Table, header: Octets, records: Octets, out: Octets
) -> int:
    """Turns an array of records into an array of bytes, and returns its length or FAILED.

    For a program of columns, `records` is one array after another, and the notes of each COLUMN
    step start with the place of its first value.
    """
    count, at = o.read_size(records, 0, o.FIXARRAY)
    to = o.write_tagged(out, 0, o.ARRAY32, count, 4)
    for _ in range(count):
        start = o.copy(out, to + 5, header, 0, len(header))
        at, end = _record(steps, constants, notes, records, at, out, start)
        if at == FAILED:
            return FAILED
        o.write_tagged(out, to, o.BIN32, end - to - 5, 4)
        to = end
    return to
