"""Avro's single-object encoding: two marker bytes, the schema's fingerprint, then the record.

Records go through fastavro until they come so fast that loading Numba pays, and
through the compiled loops of `schemas.bulk` from then on. Both give the same. Only the compiled
reader refuses bytes: it gets all that fastavro cannot vouch for, and names the cause.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from schemas.binary import HEADER_BYTES as HEADER_BYTES
from schemas.binary import MARKER, DecodeError, written
from schemas.columns import Columns
from schemas.export import Derivation
from schemas.model import Record, Window
from schemas.releases import MIGRATIONS, OPEN_ENDED, released
from schemas.versions import Version
from schemas.wire import NO_REGISTRY, schema_id_in

if TYPE_CHECKING:
    from schemas.bulk.program import Program
    from schemas.bulk.transcoder import Transcoder

R = TypeVar("R", bound=Record)

# Half of a broker's default limit.
MAX_RECORD_BYTES = 512 * 1024
_USUAL_BYTES = 100
# For a burst, fastavro takes about as long as Numba takes to load. The rate costs 2% of a core.
_RARE_BURST_BYTES, _RARE_BYTES_A_SECOND = 1 << 20, 50_000
_bytes_left, _counted_at = float(_RARE_BURST_BYTES), time.monotonic()


def use_bulk() -> None:
    """For a service: it loads the compiled loops now, so that no record waits for them."""
    global _bytes_left
    _bytes_left = 0
    codec(Window).decode(codec(Window).encode(Window(0.0, 0.0)))


def _is_rare(length: int) -> bool:
    global _bytes_left, _counted_at
    if _bytes_left > 0:
        last, _counted_at = _counted_at, time.monotonic()
        earned = (_counted_at - last) * _RARE_BYTES_A_SECOND
        _bytes_left = min(_bytes_left + earned, _RARE_BURST_BYTES) - length
    return _bytes_left > 0


@cache
def _bulk(version: Version) -> "Transcoder":
    from schemas.bulk.transcoder import Transcoder

    return Transcoder(version)


class Codec(Generic[R]):
    """Writes a record type's current schema, and reads that and all released ones."""

    def __init__(self, record: type[R]) -> None:
        derived = Derivation(record)
        self._name, self._types, self.schema = record.__name__, derived.types, derived.schema
        self.version = Version(self.schema, self._types)
        self.header = self.version.header

    def encode(self, record: R) -> bytes:
        return self.encode_all((record,))[0]

    def encode_all(self, records: Sequence[R]) -> list[bytes]:
        if not records or _is_rare(_USUAL_BYTES * len(records)):
            values = list(map(self.version.write, records))
            _is_rare(max(sum(map(len, values)) - _USUAL_BYTES * len(records), 0))
            return values
        # What the loops do not take, fastavro converts or refuses.
        return _bulk(self.version).write(records) or list(map(self.version.write, records))

    def encode_split(self, items: Sequence[Any], build: Callable[[int, int], R]) -> Iterator[bytes]:
        """Encodes `build(first, end)` over runs of the items, each of which fits a record."""
        return in_parts(lambda first, end: self.encode(build(first, end)), 0, len(items))

    def encode_columns(self, columns: Columns[R], is_bare: bool = False) -> list[bytes]:
        """As `encode_all` would their records. It loads Numba. Bare values have no header."""
        return _bulk(self.version).write_columns(columns, is_bare) or [
            self.version.write(record)[is_bare * HEADER_BYTES :] for record in columns.records
        ]

    def encode_around(self, record: R, name: str, items: Sequence[bytes]) -> bytes:
        """Puts items that are encoded already into an empty array, which follows only numbers."""
        fields = self.version.fields[self._name]
        before = takewhile(lambda field: field["name"] != name, fields)
        cut = HEADER_BYTES + sum(
            len(written(f["type"], getattr(record, f["name"]))) for f in before
        )
        value, count = self.encode(record), written("long", len(items)) if items else b""
        return b"".join([value[:cut], count, *items, value[cut:]])

    def decode(self, data: bytes) -> R:
        """Raises DecodeError, whatever is wrong with the bytes."""
        version = self.version if data.startswith(self.header) else self._version_of(data)
        record: R | None = version.read(data) if _is_rare(len(data)) else None
        return record or _bulk(version).read_one(data)

    def decode_all(self, values: Sequence[bytes]) -> list[R]:
        pairs = zip(self.decode_usual(values), values, strict=True)
        return [record or self.decode(value) for record, value in pairs]

    def decode_usual(self, values: Sequence[bytes]) -> list[R | None]:
        """None for a value that is left to `decode`, as one of another schema is. Never raises."""
        if not values or (_bytes_left > 0 and _is_rare(sum(map(len, values)))):
            return [self.version.read(v) if v.startswith(self.header) else None for v in values]
        return _bulk(self.version).read(values)

    def tokens_by(self, program: "Program", value: bytes) -> list[Any]:
        """Reads it by steps of the caller's. Empty if they refuse it, or its schema is another."""
        return _bulk(self.version).tokens_by(program, value)

    def reads(self, header: bytes) -> bool:
        """Whether it is the header of the current schema or of a released one."""
        return header == self.header or header in self._released

    @cached_property
    def _released(self) -> dict[bytes, Version]:
        versions = (
            Version(schemas[self._name], self._types, MIGRATIONS[release])
            for release, schemas in released().items()
            if self._name in schemas
        )
        return {version.header: version for version in versions}

    @cached_property
    def _later(self) -> Version:
        return Version(self.schema, self._types, open_ended=True)

    def _version_of(self, data: bytes) -> Version:
        if version := self._released.get(data[:HEADER_BYTES]):
            return version
        if schema_id_in(data):
            raise DecodeError(NO_REGISTRY)
        if not data.startswith(MARKER):
            raise DecodeError("it does not start with Avro's single-object marker, C3 01")
        if self._name in OPEN_ENDED:
            return self._later
        fingerprint = data[len(MARKER) : HEADER_BYTES].hex()
        raise DecodeError(
            f"no known schema of {self._name} has the fingerprint {fingerprint}; "
            "a later release may have written it"
        )


def in_parts(encode: Callable[[int, int], bytes], first: int, end: int) -> Iterator[bytes]:
    """Encodes the items from `first` to `end`, halving any run that is too large for a record."""
    encoded = encode(first, end)
    if len(encoded) <= MAX_RECORD_BYTES or end - first < 2:
        yield encoded
    else:
        yield from in_parts(encode, first, (first + end) // 2)
        yield from in_parts(encode, (first + end) // 2, end)


_codec = cache(Codec)


def codec(record: type[R]) -> Codec[R]:
    return _codec(record)
