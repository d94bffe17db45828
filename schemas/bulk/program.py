"""An Avro schema as a table of steps, which the compiled loops follow in either direction."""

from typing import Any

import msgspec
import numpy as np

from schemas.compiler import default_bytes
from schemas.model import Record, Shared

# A step is a row: its kind, a count, the row that it refers to, and the bounds of a constant.
KIND, COUNT, TARGET, START, END = range(5)

NULL, BOOLEAN, LONG, DOUBLE, STRING, BYTES = range(6)
RECORD = 6  # of COUNT fields
FIELD = 7  # the constant is its name, in MessagePack
TALLY = 8  # opens a record of COUNT fields that may end in defaults. TARGET follows it.
DEFAULTS = 9  # the constant is the Avro of all defaults after COUNT fields of the TALLY at TARGET
ENUM = 10  # COUNT rows of SYMBOL follow
SYMBOL = 11  # the constant is the symbol, in MessagePack
UNION = 12  # COUNT rows of JUMP follow, one for each branch
JUMP = 13
ARRAY = 14  # an item's steps follow. TARGET follows its NEXT.
NEXT = 15  # ends an item of the ARRAY at TARGET
SHARE = 16  # opens a `Shared` record
SHARED = 17  # ends that of the SHARE at TARGET
STOP = 18

PRIMITIVES = {
    "null": NULL,
    "boolean": BOOLEAN,
    "long": LONG,
    "double": DOUBLE,
    "string": STRING,
    "bytes": BYTES,
}


def default_tails(fields: list[Any]) -> dict[int, bytes]:
    """By the number of fields before them, the Avro of a record's last fields at their defaults."""
    tails, tail = {}, b""
    for count in reversed(range(1, len(fields))):
        if (default := default_bytes(fields[count])) is None:
            break
        tail = tails[count] = default + tail
    return tails


class Program:
    """Reading and writing need different steps for a record, and the same for all else."""

    def __init__(
        self, schema: dict[str, Any], types: dict[str, type[Record]], reading: bool
    ) -> None:
        self._types, self._reading = types, reading
        self._rows: list[list[int]] = []
        self._constants = bytearray()
        self.records: dict[str, Any] = {}
        """The schema of each record, by name."""
        self._value(schema)
        self._add(STOP)
        self.steps = np.array(self._rows, np.int64)
        self.constants = np.frombuffer(bytes(self._constants), np.uint8)

    def _add(self, kind: int, count: int = 0, target: int = 0, constant: bytes = b"") -> int:
        start = len(self._constants)
        self._constants += constant
        self._rows.append([kind, count, target, start, len(self._constants)])
        return len(self._rows) - 1

    def _lead_here(self, *rows: int) -> None:
        for row in rows:
            self._rows[row][TARGET] = len(self._rows)

    def _value(self, schema: Any) -> None:
        if isinstance(schema, list):
            self._union(schema)
        elif isinstance(schema, str) and schema in PRIMITIVES:
            self._add(PRIMITIVES[schema])
        elif isinstance(schema, str):
            self._value(self.records[schema])
        elif schema["type"] == "enum":
            self._add(ENUM, len(schema["symbols"]))
            for symbol in schema["symbols"]:
                self._add(SYMBOL, constant=msgspec.msgpack.encode(symbol))
        elif schema["type"] == "array":
            array = self._add(ARRAY)
            self._value(schema["items"])
            self._add(NEXT, target=array)
            self._lead_here(array)
        else:
            self.records[schema["name"]] = schema
            (self._record_to_read if self._reading else self._record_to_write)(schema)

    def _union(self, branches: list[Any]) -> None:
        self._add(UNION, len(branches))
        entries, exits = [self._add(JUMP) for _ in branches], []
        for entry, branch in zip(entries, branches, strict=True):
            self._lead_here(entry)
            self._value(branch)
            exits.append(self._add(JUMP))
        self._lead_here(*exits)

    def _record_to_write(self, schema: dict[str, Any]) -> None:
        self._add(RECORD, len(schema["fields"]))
        for field in schema["fields"]:
            self._add(FIELD, constant=msgspec.msgpack.encode(field["name"]))
            self._value(field["type"])

    def _record_to_read(self, schema: dict[str, Any]) -> None:
        fields, is_shared = schema["fields"], issubclass(self._types[schema["name"]], Shared)
        tails = {} if is_shared else default_tails(fields)
        opening = self._add(SHARE if is_shared else TALLY, len(fields)) if is_shared or tails else 0
        for count, field in enumerate(fields):
            if count in tails:
                self._add(DEFAULTS, count, opening, tails[count])
            self._value(field["type"])
        if is_shared:
            self._add(SHARED, target=opening)
        elif tails:
            self._lead_here(opening)
