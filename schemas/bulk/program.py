"""An Avro schema as a table of steps, which the compiled loops follow in either direction."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from schemas.binary import written
from schemas.columns import Layout
from schemas.versions import Version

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
REST = 16  # the constant is all fields left, at their defaults. A JUMP with their Avro follows.
STOP = 17  # COUNT is 1 if more bytes may follow
COLUMN = 18  # leaves the column of the step at TARGET, writes the constant, and enters its own
MARK = 19  # notes the place in the Avro and in the tokens
CUT = 20  # takes back the tokens since the MARK. With COUNT 1, their Avro becomes one token.
NO_COLUMN = -1  # the last row of the notes, which is no step's

PRIMITIVES = {
    "null": NULL,
    "boolean": BOOLEAN,
    "long": LONG,
    "double": DOUBLE,
    "string": STRING,
    "bytes": BYTES,
}


def _avro_of_default(field: dict[str, Any]) -> bytes:
    """Empty if it has none, or none that is simple."""
    default, schema = field.get("default", ...), field["type"]
    if default in (None, []) or (default == "" and schema in ("string", "bytes")):
        return b"\0"
    is_simple = isinstance(default, int | float | str) and not isinstance(schema, list)
    return written(schema, default) if is_simple else b""


def name_of(schema: Any) -> str:
    return schema if isinstance(schema, str) else str(schema.get("name"))


def default_tails(version: Version, name: str) -> dict[int, bytes]:
    """By the number of fields before them, the Avro of a record's last fields at their defaults."""
    fields, tails, tail = version.fields[name], {}, b""
    # A released schema's defaults need not be today's.
    for count in reversed(range(1, len(fields) if version.is_current else 0)):
        if not (default := _avro_of_default(fields[count])):
            break
        tails[count] = tail = default + tail
    return tails


class Program:
    """Reading and writing need different steps for a record, and the same for all else."""

    def __init__(self, version: Version, reading: bool) -> None:
        self._version, self._reading = version, reading
        self._rows: list[list[int]] = []
        self._constants, self._place = bytearray(), ""
        self.places: list[str] = []
        """For each step, the words that name its field in an error."""
        self._root()
        self._add(STOP, version.open_ended)
        self.steps = np.array(self._rows, np.int64)
        self.constants = np.frombuffer(bytes(self._constants), np.uint8)

    def _root(self) -> None:
        self._value(self._version.name)

    def _add(self, kind: int, count: int = 0, target: int = 0, constant: bytes = b"") -> int:
        start = len(self._constants)
        self._constants += constant
        self._rows.append([kind, count, target, start, len(self._constants)])
        self.places.append(self._place)
        return len(self._rows) - 1

    def _lead_here(self, *rows: int) -> None:
        for row in rows:
            self._rows[row][TARGET] = len(self._rows)

    def _value(self, schema: Any) -> None:
        if isinstance(schema, list):
            self._union(schema, self._value)
        elif isinstance(schema, str) and schema in PRIMITIVES:
            self._add(PRIMITIVES[schema])
        elif isinstance(schema, str):
            (self._record_to_read if self._reading else self._record_to_write)(schema)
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
            self._value(schema["name"])

    def _union(self, branches: list[Any], add_steps: Callable[[Any], None]) -> None:
        self._add(UNION, len(branches))
        entries, exits = [self._add(JUMP) for _ in branches], []
        for entry, branch in zip(entries, branches, strict=True):
            self._lead_here(entry)
            add_steps(branch)
            exits.append(self._add(JUMP))
        self._lead_here(*exits)

    def _record_to_write(self, name: str) -> None:
        fields, tails = self._version.fields[name], default_tails(self._version, name)
        exits, pack = [], msgspec.msgpack.encode
        self._add(RECORD, len(fields))
        for count, field in enumerate(fields):
            if count in tails:
                rest = b"".join(pack(f["name"]) + pack(f["default"]) for f in fields[count:])
                self._add(REST, constant=rest)
                exits.append(self._add(JUMP, constant=tails[count]))
            self._add(FIELD, constant=pack(field["name"]))
            self._value(field["type"])
        self._lead_here(*exits)

    def _record_to_read(self, name: str) -> None:
        fields, tails = self._version.fields[name], default_tails(self._version, name)
        outer, opening = self._place, self._add(TALLY, len(fields)) if tails else 0
        for count, field in enumerate(fields):
            self._place = f", at {name}.{field['name']}"
            if count in tails:
                self._add(DEFAULTS, count, opening, tails[count])
            self._value(field["type"])
        self._place = outer
        if tails:
            self._lead_here(opening)


class ColumnProgram(Program):
    """Writes records from Columns of one layout. All that the layout leaves out is a constant."""

    def __init__(self, version: Version, layout: Layout) -> None:
        self._layout, self._constant = layout, b""
        self.columns: list[int] = []
        """The step that enters each list, and last the one that leaves them."""
        super().__init__(version, reading=False)

    def _root(self) -> None:
        self._within(self._version.name, (self._layout,))
        self._enter_column()

    def _enter_column(self) -> None:
        last = self.columns[-1] if self.columns else NO_COLUMN
        self.columns.append(self._add(COLUMN, target=last, constant=self._constant))
        self._constant = b""

    def _within(self, schema: Any, layouts: tuple[Layout, ...]) -> None:
        if not layouts:
            self._enter_column()
            self._value(schema)
        elif isinstance(schema, dict) and schema["type"] == "array":
            self._constant += written("long", len(layouts))
            for layout in layouts:
                self._within(schema["items"], (layout,))
            self._constant += b"\0"
        else:
            ((name, given),) = layouts
            if isinstance(schema, list):
                self._constant += written("long", [*map(name_of, schema)].index(name))
            self._fields(name, dict(given))

    def _fields(self, name: str, given: dict[str, tuple[Layout, ...]]) -> None:
        for field in self._version.fields[name]:
            if field["name"] in given:
                self._within(field["type"], given[field["name"]])
            elif default := _avro_of_default(field):
                self._constant += default
            else:
                raise TypeError(f"the columns of a {name} lack {field['name']}")
