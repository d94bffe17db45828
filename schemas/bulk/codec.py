"""A codec whose work is done by msgspec and by two compiled loops, many records to a call.

It takes only the usual case: the current schema, sound values, and arrays in one block. All else
goes to the plain codec, which so decides what is valid and words every error.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
import numpy as np

from schemas.bulk.building import Builder
from schemas.bulk.octets import FAILED
from schemas.bulk.program import Program
from schemas.bulk.reading import NOTES, tokens_of
from schemas.bulk.writing import avro_of
from schemas.codec import Codec, R

# Tokens take a few times the bytes of their Avro. More than this is left to the plain codec.
_GROWTH, _SLACK = 6, 1024
_pack_into = msgspec.msgpack.Encoder().encode_into


class BulkCodec(Codec[R]):
    def __init__(self, record: type[R]) -> None:
        super().__init__(record)
        schema, types = self._derived.schema, self._derived.types
        self._reading, self._writing = (Program(schema, types, way) for way in (True, False))
        self._builder = self._new_builder()
        self._header = np.frombuffer(self.header, np.uint8)
        self._notes = np.zeros((len(self._reading.steps) + len(self._writing.steps), NOTES), int)
        # Both are used again and again, since fresh pages would cost more than the work.
        self._packed, self._out = bytearray(), np.empty(0, np.uint8)
        self._lock = threading.Lock()
        self._run(avro_of, self._writing, ())  # so that no record waits for Numba
        self._run(tokens_of, self._reading, ())

    def encode(self, record: R) -> bytes:
        return self.encode_all([record])[0]

    def encode_all(self, records: Sequence[R]) -> list[bytes]:
        if records:
            with self._lock, suppress(IndexError, OverflowError, TypeError, ValueError):
                return self._run(avro_of, self._writing, records)
        return list(map(super().encode, records))

    def decode(self, data: bytes) -> R:
        return self.decode_usual([data])[0] or super().decode(data)

    def decode_usual(self, values: Sequence[bytes]) -> list[R | None]:
        """None for each value that is left to `decode`. It never raises."""
        if values:
            with self._lock, suppress(IndexError, ValueError):
                tokens = self._run(tokens_of, self._reading, values)
                try:
                    return self._builder.build(tokens, len(values))
                except BaseException:  # such as for a shared record whose text is not UTF-8
                    self._builder = self._new_builder()
                    raise
        return [None] * len(values)

    def _new_builder(self) -> Builder:
        return Builder(self._name, self._reading.records, self._compiled)

    def _run(self, loop: Callable[..., int], program: Program, items: Sequence[Any]) -> list[Any]:
        _pack_into(items, self._packed)
        if len(self._out) < (room := _GROWTH * len(self._packed) + _SLACK):
            self._out = np.empty(2 * room, np.uint8)
        tables = program.steps, program.constants, self._notes, self._header
        length = loop(*tables, np.frombuffer(self._packed, np.uint8), self._out)
        if length == FAILED:
            raise ValueError("the values do not fit the schema")
        results: list[Any] = msgspec.msgpack.decode(self._out.data[:length])
        return results


_bulk_codec = cache(BulkCodec)


def bulk_codec(record: type[R]) -> BulkCodec[R]:
    return _bulk_codec(record)
