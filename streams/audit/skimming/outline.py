"""The fields that are wanted of a record type, and their columns for some records."""

from collections.abc import Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from schemas.codec import HEADER_BYTES, codec
from streams.audit.skimming.steps import NOT_ASCII, Steps

Column = NDArray[np.int64]
_USUAL_ITEM_BYTES = 56


class Joined:
    """Runs of bytes, end to end."""

    def __init__(self, values: Sequence[bytes]) -> None:
        self.bytes = b"".join(values)
        self.octets = np.frombuffer(self.bytes, np.uint8)
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        self.ends = lengths.cumsum()
        self.starts = self.ends - lengths

    def hashes(self, starts: Column | None = None, ends: Column | None = None) -> Column:
        """Of each run, or of a part of each."""
        from streams.audit.skimming.walking import hash_spans

        out = np.empty(len(self.ends), np.int64)
        starts = self.starts if starts is None else starts
        ends = self.ends if ends is None else ends
        hash_spans(self.octets, starts, ends, out)
        return out

    def spans(self, starts: Column, ends: Column, after_each: bytes = b"") -> bytes:
        """End to end, or with one byte after each."""
        from streams.audit.skimming.walking import copy_spans

        out = bytearray(after_each or b"\0") * int((ends - starts + len(after_each)).sum())
        copy_spans(self.octets, starts, ends, len(after_each), np.frombuffer(out, np.uint8))
        return bytes(out)


class Columns:
    """By path. Each has a row for each record, or for each item if it leads into those."""

    def __init__(self, data: Joined, steps: Steps, rows: Column, items: str, count: int) -> None:
        self.data, self._columns, self._rows = data, steps.columns, rows
        self._array, self._into_items = items, (f"{items}.", f"{items}*")
        self.records, self.items = len(data.ends), count
        self.not_ascii = rows[NOT_ASCII]

    def __getitem__(self, path: str) -> Column:
        count = self.items if path.startswith(self._into_items) else self.records
        return self._rows[self._columns[path], :count]

    def keep_first(self, records: int) -> None:
        self.records = records
        self.items = int(self[f"{self._array}#"].sum())


class Outline:
    def __init__(self, record: Any, paths: Sequence[str], items: str = "") -> None:
        """`steps` says what a path is."""
        self._record, self._paths, self._items = record, paths, items

    @cached_property
    def _steps(self) -> Steps:
        return Steps(codec(self._record).schema, self._paths, self._items)

    def read(self, values: Sequence[bytes]) -> Columns | None:
        """None unless each is just as the codec writes it today. Text may still not be UTF-8."""
        from streams.audit.skimming.walking import NO_ROOM, walk

        if not all(map(bytes.startswith, values, repeat(codec(self._record).header))):
            return None
        data, steps = Joined(values), self._steps
        guess = len(data.bytes) // _USUAL_ITEM_BYTES if self._items else 0
        room, count = max(len(values), guess), NO_ROOM
        while count == NO_ROOM:
            rows = np.zeros((len(steps.columns) + 1, room), np.int64)
            left, bodies = np.zeros(len(steps.table), np.int64), data.starts + HEADER_BYTES
            count, room = walk(steps.table, left, data.octets, bodies, data.ends, rows), 4 * room
        return Columns(data, steps, rows, self._items, count) if count >= 0 else None

    def of_records(self, records: Sequence[Any]) -> Columns:
        columns = self.read(codec(self._record).encode_all(records))
        assert columns is not None
        return columns
