"""Runs the two loops, which turn Avro into MessagePack and back. msgspec does the rest, in C."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from schemas.binary import HEADER_BYTES, DecodeError
from schemas.bulk.building import Builder
from schemas.bulk.octets import CAUSES, FAILED, Octets, Table, array_header_bytes
from schemas.bulk.program import ColumnProgram, Program
from schemas.bulk.reading import NOTES, tokens_of
from schemas.bulk.writing import avro_of
from schemas.columns import Columns, Layout
from schemas.compiled import direct
from schemas.versions import Version

# No byte gives more than this many.
_GROWTH, _SLACK = 16, 1024
_pack_into, _unpack = msgspec.msgpack.Encoder().encode_into, msgspec.msgpack.Decoder().decode
_read, _write = direct(tokens_of), direct(avro_of)
_UNFIT = (IndexError, OverflowError, TypeError, ValueError)
_BAD_TEXT = (UnicodeDecodeError, msgspec.DecodeError)  # by the version of msgspec


class Transcoder:
    def __init__(self, version: Version) -> None:
        self._version, self._builder = version, Builder(version)
        self._reading, self._writing = Program(version, True), Program(version, False)
        self._by_layout: dict[Layout, ColumnProgram] = {}
        self._header = np.frombuffer(version.header, np.uint8)
        self._notes = np.zeros((len(self._reading.steps) + len(self._writing.steps), NOTES), int)
        # Both are used again and again, since fresh pages would cost more than the work.
        self._packed, self._out = bytearray(), np.empty(0, np.uint8)
        self._lock = threading.RLock()

    def write(self, records: Sequence[Any]) -> list[bytes]:
        """Empty if any value is not of its field's very type."""
        with self._lock:
            try:
                return self._run(_write, self._writing, records)
            except _UNFIT:
                return []

    def write_columns(self, columns: Columns[Any], is_bare: bool) -> list[bytes]:
        """The same, without making the records. Bare values have no header."""
        layout, lists, starts = columns.layout(), list(columns.lists()), {}
        if len(set(map(len, lists))) != 1:
            raise ValueError("the columns differ in length")
        with self._lock:
            if (program := self._by_layout.get(layout)) is None:
                program = self._by_layout[layout] = ColumnProgram(self._version, layout)
            notes = np.zeros((len(program.steps) + 1, NOTES), int)
            count, end = len(lists[0]), 0
            try:
                for values in {id(values): values for values in lists}.values():
                    self._pack(values, end)
                    starts[id(values)], end = end + array_header_bytes(count), len(self._packed)
                notes[program.columns[:-1], 0] = [starts[id(values)] for values in lists]
                header = self._header[: 0 if is_bare else None]
                spare = count * (len(program.constants) + HEADER_BYTES)
                return self._loop(_write, program, notes, header, spare)
            except _UNFIT:
                return []

    def read(self, values: Sequence[bytes]) -> list[Any]:
        """None for each value that is refused, and for all if one has text that is not UTF-8."""
        with self._lock, suppress(*_BAD_TEXT):
            return self._records(values)
        return [None] * len(values)

    def read_one(self, data: bytes) -> Any:
        """Whatever its header says."""
        version = self._version
        with self._lock:
            try:
                (record,) = self._records((version.header + data[HEADER_BYTES:],))
            except _BAD_TEXT:
                raise DecodeError(f"the {version.name} holds text that is not UTF-8") from None
            if record is None:
                cause, row = self._notes[-1, :2]
                raise DecodeError(f"the {version.name} {CAUSES[cause]}{self._reading.places[row]}")
        return record

    def tokens_by(self, program: Program, value: bytes) -> list[Any]:
        """By steps of the caller's. Empty if they refuse the value."""
        with self._lock, suppress(*_BAD_TEXT):
            self._pack((value,))
            notes = np.zeros((len(program.steps) + 1, NOTES), int)
            return self._loop(_read, program, notes, self._header, 0)[1:]
        return []

    def _records(self, values: Sequence[bytes]) -> list[Any]:
        tokens = self._run(_read, self._reading, values)
        try:
            return self._builder.build(tokens, len(values))
        except BaseException:  # such as Ctrl-C
            self._builder = Builder(self._version)
            raise

    def _run(self, loop: Callable[..., int], program: Program, items: Sequence[Any]) -> list[Any]:
        self._pack(items)
        return self._loop(loop, program, self._notes, self._header, 0)

    def _pack(self, items: Sequence[Any], start: int = 0) -> None:
        try:
            _pack_into(items, self._packed, start)
        except BufferError:  # a traceback, as the compiler leaves them, holds a view of it
            self._packed = self._packed[:start]
            _pack_into(items, self._packed, start)

    def _loop(
        self, loop: Callable[..., int], program: Program, notes: Table, header: Octets, spare: int
    ) -> list[Any]:
        if len(self._out) < (room := _GROWTH * len(self._packed) + spare + _SLACK):
            self._out = np.empty(room, np.uint8)
        tables = program.steps, program.constants, notes, header
        length = loop(*tables, np.frombuffer(self._packed, np.uint8), self._out)
        if length == FAILED:
            raise ValueError("the values do not fit the schema")
        results: list[Any] = _unpack(self._out.data[:length])
        return results
