"""Avro's single-object encoding: two marker bytes, the schema's fingerprint, then the record."""

import json
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, Generic, TypeVar

import avro.schema

from schemas.binary import DecodeError
from schemas.compiler import Compiled, Reader
from schemas.export import Derivation
from schemas.model import Record
from schemas.releases import MIGRATIONS, OPEN_ENDED, released
from schemas.wire import NO_REGISTRY, schema_id_in

R = TypeVar("R", bound=Record)
Item = TypeVar("Item")

MARKER = b"\xc3\x01"
HEADER_BYTES = 10
# Half of a broker's default limit.
MAX_RECORD_BYTES = 512 * 1024


def header_of(schema: dict[str, Any]) -> bytes:
    fingerprint: bytes = avro.schema.parse(json.dumps(schema)).fingerprint()
    return MARKER + fingerprint


class Codec(Generic[R]):
    """Writes a record type's current schema, and reads that and all released ones."""

    def __init__(self, record: type[R]) -> None:
        self._name = record.__name__
        self._derived = Derivation(record)
        self.schema = self._derived.schema
        compiled = self._compiled = Compiled(self.schema, self._derived.types)
        self.header = header_of(self.schema)
        self._write = compiled.write
        self._readers: dict[bytes, Reader] = {self.header: compiled.read}
        self._knows_released = False

    def encode(self, record: R) -> bytes:
        out = bytearray(self.header)
        self._write(out, record)
        return bytes(out)

    def decode(self, data: bytes) -> R:
        """Raises DecodeError, whatever is wrong with the bytes."""
        read = self._readers.get(data[:HEADER_BYTES]) or self._released_reader(data)
        record: R
        try:
            record, end = read(data, HEADER_BYTES)
        except (IndexError, KeyError, struct.error):
            raise DecodeError(f"the {self._name} is cut short, or has an unknown symbol") from None
        except UnicodeDecodeError:
            raise DecodeError(f"the {self._name} holds text that is not UTF-8") from None
        if end != len(data):
            raise DecodeError(f"the {self._name} takes {end} bytes, but the record has {len(data)}")
        return record

    def encode_split(
        self, items: Sequence[Item], build: Callable[[int, int], R], start: int = 0
    ) -> Iterator[bytes]:
        """Encodes `build(first, end)` over runs of the items, halving any run that is too large."""
        encoded = self.encode(build(start, start + len(items)))
        if len(encoded) <= MAX_RECORD_BYTES or len(items) < 2:
            yield encoded
        else:
            half = len(items) // 2
            yield from self.encode_split(items[:half], build, start)
            yield from self.encode_split(items[half:], build, start + half)

    def reads(self, header: bytes) -> bool:
        """Whether it is the header of the current schema or of a released one."""
        if header not in self._readers and not self._knows_released:
            for version, schemas in released().items():
                if (schema := schemas.get(self._name)) and self._name != "Proposals":
                    read = Compiled(schema, self._derived.types, MIGRATIONS[version]).read
                    self._readers.setdefault(header_of(schema), read)
            self._knows_released = True
        return header in self._readers

    def _released_reader(self, data: bytes) -> Reader:
        if schema_id_in(data):
            raise DecodeError(NO_REGISTRY)
        if not data.startswith(MARKER):
            raise DecodeError("it does not start with Avro's single-object marker, C3 01")
        if self.reads(data[:HEADER_BYTES]):
            return self._readers[data[:HEADER_BYTES]]
        if self._name in OPEN_ENDED:
            return self._read_known_fields
        fingerprint = data[len(MARKER) : HEADER_BYTES].hex()
        raise DecodeError(
            f"no known schema of {self._name} has the fingerprint {fingerprint}; "
            "a later release may have written it"
        )

    def _read_known_fields(self, data: bytes, at: int) -> tuple[Any, int]:
        record, end = self._compiled.read(data, at)
        return record, max(end, len(data))


_codec = cache(Codec)


def codec(record: type[R]) -> Codec[R]:
    return _codec(record)
