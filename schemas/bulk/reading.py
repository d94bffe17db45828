"""From Avro to tokens: a flat MessagePack array of the values, and of the choices between them.

| A | Gives |
|---|---|
| Union, array | Its branch or its length, and then its content |
| Record that may end in defaults | How many fields come before those, and then these fields |
"""

from schemas.bulk import octets as o
from schemas.bulk import program as p
from schemas.bulk.octets import FAILED, Octets, Table
from schemas.bulk.program import COUNT, END, KIND, START, TARGET
from schemas.compiled import kernel

# What is noted for a step while its value is read.
_TO, _ITEMS, _LEFT = range(3)
NOTES = 3


@kernel(inline=True, checked=True)
def _record(
    steps: Table,
    constants: Octets,
    notes: Table,
    data: Octets,
    at: int,
    end: int,
    out: Octets,
    to: int,
) -> tuple[int, int]:
    """The place after the record's tokens and how many they are, or else a cause and its step."""
    row = here = tokens = 0
    mark = at, to, tokens
    while 0 <= at <= end:
        kind, here = steps[row, KIND], row
        row += 1
        if kind == p.DEFAULTS:
            if o.stands_at(data, at, constants, steps[here, START], steps[here, END]):
                at += steps[here, END] - steps[here, START]
                out[notes[steps[here, TARGET], _TO]] = steps[here, COUNT]
                row = steps[steps[here, TARGET], TARGET]
        elif kind == p.JUMP:
            row = steps[here, TARGET]
        elif kind == p.TALLY:
            notes[here, _TO] = to
            to, tokens = o.write_integer(out, to, steps[here, COUNT]), tokens + 1
        elif kind == p.ARRAY:
            notes[here, _TO], notes[here, _ITEMS], notes[here, _LEFT] = to, 0, 1
            to, tokens, row = to + 5, tokens + 1, steps[here, TARGET] - 1
        elif kind == p.NEXT:
            array = steps[here, TARGET]
            notes[array, _LEFT] -= 1
            if not notes[array, _LEFT]:
                notes[array, _LEFT], at = o.read_block(data, at, end)
                notes[array, _ITEMS] += notes[array, _LEFT]
            if notes[array, _LEFT]:
                row = array + 1
            else:
                o.write_tagged(out, notes[array, _TO], o.UINT32, notes[array, _ITEMS], 4)
        elif kind == p.STOP:
            return (to, tokens) if at == end or steps[here, COUNT] else (o.TRAILING, here)
        elif kind == p.DOUBLE:
            if at + 8 > end:
                break
            out[to] = o.FLOAT64
            to, at, tokens = o.copy_double(out, to + 1, data, at), at + 8, tokens + 1
        elif kind == p.BOOLEAN:
            if at == end or data[at] > 1:
                return FAILED if at == end else o.BAD_CHOICE, here
            out[to] = o.FALSE + data[at]
            to, at, tokens = to + 1, at + 1, tokens + 1
        elif kind == p.MARK:
            mark = at, to, tokens
        elif kind == p.CUT:
            start, to, tokens = mark
            if steps[here, COUNT]:
                to = o.copy(out, o.write_tagged(out, to, o.BIN32, at - start, 4), data, start, at)
                tokens += 1
        elif kind != p.NULL:
            number, at = o.read_zigzag(data, at, end)
            tokens += 1
            if at < 0:
                break
            if kind in (p.STRING, p.BYTES):
                if not 0 <= number <= end - at:
                    return o.BAD_LENGTH if number < 0 else FAILED, here
                to = o.write_tagged(out, to, o.STR32 if kind == p.STRING else o.BIN32, number, 4)
                to, at = o.copy(out, to, data, at, at + number), at + number
                continue
            to = o.write_integer(out, to, number)
            if kind != p.LONG:
                if not 0 <= number < steps[here, COUNT]:
                    return o.BAD_CHOICE, here
                row = steps[row + number, TARGET] if kind == p.UNION else row + steps[here, COUNT]
    return min(at, FAILED), here


@kernel(checked=True)
def tokens_of(
    steps: Table, constants: Octets, notes: Table, header: Octets, values: Octets, out: Octets
) -> int:
    """`values` is a MessagePack array of bytes. Each gives 1 and its tokens, or else only 0.

    The last row of `notes` is left with the cause and the step of the last value that is refused.
    """
    count, at = o.read_size(values, 0, o.FIXARRAY)
    to, tokens = 5, count
    for _ in range(count):
        length, start = o.read_size(values, at, o.BIN8)
        if start == FAILED:
            return FAILED
        at, after, added = start + length, FAILED, 0
        if o.stands_at(values, start, header, 0, len(header)):
            start += len(header)
            after, added = _record(steps, constants, notes, values, start, at, out, to + 1)
        out[to] = after >= 0
        if after >= 0:
            to, tokens = after, tokens + added
        else:
            to, notes[-1, 0], notes[-1, 1] = to + 1, after, added
    o.write_tagged(out, 0, o.ARRAY32, tokens, 4)
    return to
