"""The uncommon cases of Avro's binary encoding. Compiled codecs inline the common ones."""


class DecodeError(ValueError):
    """The bytes are not a record of the expected schema."""


def write_long(out: bytearray, value: int) -> None:
    if 0 <= value < 1 << 63:
        value <<= 1
    elif -(1 << 63) <= value < 0:
        value = ~value << 1 | 1
    else:
        raise OverflowError(f"{value} does not fit in 64 bits")
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    out.append(value)


def read_long(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) > 127:
        value |= (byte & 127) << shift
        shift += 7
        at += 1
        if shift > 63:
            raise DecodeError("a number is longer than 64 bits")
    if shift and not byte:
        raise DecodeError("a number is padded with zeros")
    value |= byte << shift
    if value >> 64:
        raise DecodeError("a number is longer than 64 bits")
    return (value >> 1) ^ -(value & 1), at + 1


def read_bytes(data: bytes, at: int) -> tuple[bytes, int]:
    length, at = read_long(data, at)
    if not 0 <= length <= len(data) - at:
        raise DecodeError(f"a length of {length} is outside the record")
    return data[at : at + length], at + length


def read_block_count(data: bytes, at: int) -> tuple[int, int]:
    """A negative count is followed by the block's size in bytes, which is of no use here."""
    count, at = read_long(data, at)
    if count < 0:
        return -count, read_long(data, at)[1]
    return count, at
