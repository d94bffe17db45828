"""Saves many rows of several tables as one step, though Faust writes them one by one.

Faust puts a row in RocksDB and sends it to the changelog later, with nothing to tie two rows
together, so a kill leaves any mix of old and new. Each row therefore holds its new value, the
value before it, and the save that wrote it. A last row, the mark, is written once Kafka has all
the others, and lists the saves that finished. A row of any other save reads as its old value.
Each run of the process numbers its saves under a name of its own, so an unfinished save never
comes to count as finished.
"""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

import msgspec

Rows = Mapping[bytes, bytes | None]
"""None deletes the row."""

FORMAT = 2
_MARK_KEY = b"mark"
ROWS_IN_FLIGHT = 1000


class NewerFormat(Exception):
    """A later release wrote the tables."""


class Table(Protocol):
    def get(self, key: bytes, /) -> bytes | None: ...
    def items(self) -> Iterable[tuple[bytes, bytes]]: ...
    def __setitem__(self, key: bytes, value: bytes, /) -> None: ...
    def __delitem__(self, key: bytes, /) -> None: ...
    async def acknowledged(self) -> None:
        """Returns once the changelog has every write so far."""


class _Row(msgspec.Struct, array_like=True):
    run: str
    save: int
    new: bytes | None
    old: bytes | None


class _Mark(msgspec.Struct):
    format: int = FORMAT
    saves: dict[str, int] = {}
    """How many saves each run finished."""


_encode = msgspec.msgpack.Encoder().encode
_decode_row = msgspec.msgpack.Decoder(_Row).decode


class Checkpoints:
    def __init__(self, tables: Mapping[str, Table]) -> None:
        self._tables = tables
        self._marked = tables[min(tables)]
        self._run = uuid.uuid4().hex[:12]
        self._mark = self._stored_mark()
        self._litter: set[tuple[str, bytes]] = set()
        """Rows that hold no value."""

    def is_current(self) -> bool:
        """False once another process has saved."""
        return self._stored_mark() == self._mark

    def rows(self, name: str) -> Iterator[tuple[bytes, bytes]]:
        """A table as of the last save that finished."""
        for key, stored in self._tables[name].items():
            if key != _MARK_KEY:
                if (value := self._value(stored)) is None:
                    self._litter.add((name, key))
                else:
                    yield key, value

    async def save(self, changes: Mapping[str, Rows]) -> None:
        save = self._mark.saves.get(self._run, 0) + 1
        for name, rows in changes.items():
            table = self._tables[name]
            for count, (key, new) in enumerate(rows.items(), 1):
                old = self._value(table.get(key))
                if new != old:
                    table[key] = _encode(_Row(self._run, save, new, old))
                    if new is None:
                        self._litter.add((name, key))
                    else:
                        self._litter.discard((name, key))
                if count % ROWS_IN_FLIGHT == 0:
                    await table.acknowledged()
            await table.acknowledged()
        self._mark.format, self._mark.saves[self._run] = FORMAT, save
        self._marked[_MARK_KEY] = _encode(self._mark)
        await self._marked.acknowledged()
        await self._sweep()

    async def _sweep(self) -> None:
        while self._litter:
            name, key = self._litter.pop()
            del self._tables[name][key]
            if len(self._litter) % ROWS_IN_FLIGHT == 0:
                for table in self._tables.values():
                    await table.acknowledged()

    def _value(self, stored: bytes | None) -> bytes | None:
        if stored is None:
            return None
        row = _decode_row(stored)
        return row.new if row.save <= self._mark.saves.get(row.run, 0) else row.old

    def _stored_mark(self) -> _Mark:
        stored = self._marked.get(_MARK_KEY)
        mark = msgspec.msgpack.decode(stored, type=_Mark) if stored else _Mark()
        if mark.format > FORMAT:
            raise NewerFormat(
                f"the observer's tables have format {mark.format}; this reads {FORMAT}"
            )
        return mark
