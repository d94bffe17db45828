"""A schema as a table of steps, which say how to get past each value and which ones to keep.

A field is named by its path, such as `events.VmChange.vm.size`. A union of several records adds the
record's name to the path, and `*` after an array is its last item.

| The path of | Gives |
|---|---|
| A whole number, a truth value or a double | Its 64 bits |
| Text, bytes or a symbol | Their hash, which is 0 if they are empty |
| A record, an array or a union | The hash of its Avro, which is 0 for null or no items |
| Text or an array, and then `#` | Its length |
| Anything, and then `<` or `>` | Where its Avro starts or ends |

A field of a record that is not there is 0.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

KIND, COUNT, TARGET, COLUMN, LENGTH, PAST_ZERO = range(6)
"""The parts of a step. It keeps its value in COLUMN and its length in LENGTH, unless they are 0.
Most values are one zero byte, which leaves nothing to keep: PAST_ZERO, if set, is the step then."""

LONG, TEXT = 0, 1
ENUM = 2  # COUNT steps of SYMBOL follow
UNION = 3  # COUNT steps of JUMP follow, one for each branch
ARRAY = 4  # TARGET follows its NEXT
NEXT = 5  # ends an item of the ARRAY at TARGET
SYMBOL = 6  # TARGET is its hash
JUMP = 7
PLACE = 8  # keeps how far the bytes have been read
HASH = 9  # replaces that place by the hash of the bytes since
ENTER, LEAVE = 10, 11  # the row of the next item, and then that of its record again
BOOLEAN, DOUBLE, STOP = 12, 13, 14

NOT_ASCII = 0
"""This column is set in each row that has other text, and may be set in others."""
MULTIPLIER = 0x2545F4914F6CDD1D
_KINDS = {"long": LONG, "string": TEXT, "bytes": TEXT, "boolean": BOOLEAN, "double": DOUBLE}


def hash_of(text: str) -> int:
    """As the compiled loop works it out."""
    value = 0
    for byte in text.encode():
        value = (value ^ (byte + 1)) * MULTIPLIER % 2**64
    return value - (value >> 63 << 64)


def _may_be_zero(schema: Any) -> bool:
    """Whether a zero byte is a whole value, and one that gives 0."""
    if isinstance(schema, str):
        return schema not in ("null", "double")
    return bool(schema[0] == "null" if isinstance(schema, list) else schema["type"] == "array")


class Steps:
    def __init__(self, schema: dict[str, Any], paths: Sequence[str], items: str) -> None:
        """Each item of the array `items` has a row of its own, for the paths that lead into it."""
        self.columns = {path: at for at, path in enumerate(dict.fromkeys(paths), NOT_ASCII + 1)}
        self._unmet, self._items = dict(self.columns), items
        self._named: dict[str, Any] = {}
        self._rows: list[list[int]] = []
        self._value(schema, "")
        self._add(STOP)
        assert not self._unmet, f"{schema['name']} has no {list(self._unmet)}"
        self.table = np.array(self._rows, np.int64)

    def _add(self, kind: int, count: int = 0, target: int = 0, column: int = 0) -> int:
        self._rows.append([kind, count, target, column, 0, 0])
        return len(self._rows) - 1

    def _lead_here(self, *steps: int) -> None:
        for step in steps:
            self._rows[step][TARGET] = len(self._rows)

    def _keep_place(self, path: str) -> None:
        if column := self._unmet.pop(path, 0):
            self._add(PLACE, column=column)

    def _value(self, schema: Any, path: str, within: str | None = None) -> None:
        """The paths of its parts start with `within`, which by default is its own."""
        within = path if within is None else within
        if isinstance(schema, str) and schema not in ("null", *_KINDS):
            schema = self._named[schema]
        elif isinstance(schema, dict) and "name" in schema:
            self._named[schema["name"]] = schema
        self._keep_place(f"{path}<")
        column, length = self._unmet.pop(path, 0), self._unmet.pop(f"{path}#", 0)
        first = len(self._rows)
        if isinstance(schema, str):
            if schema != "null":
                self._rows[self._add(_KINDS[schema], column=column)][LENGTH] = length
        elif isinstance(schema, dict) and schema["type"] == "enum":
            self._add(ENUM, len(schema["symbols"]), column=column)
            for symbol in schema["symbols"]:
                self._add(SYMBOL, target=hash_of(symbol))
        else:
            if column:
                self._add(PLACE, column=column)
            self._parts(schema, within, length)
            if column:
                self._add(HASH, column=column)
        if _may_be_zero(schema):
            self._rows[first][PAST_ZERO] = len(self._rows)
        self._keep_place(f"{path}>")

    def _parts(self, schema: Any, path: str, length: int) -> None:
        if isinstance(schema, list):
            self._union(schema, path)
        elif schema["type"] == "array":
            self._array(schema["items"], path, length)
        else:
            for field in schema["fields"]:
                self._value(field["type"], f"{path}.{field['name']}".removeprefix("."))

    def _union(self, branches: list[Any], path: str) -> None:
        self._add(UNION, len(branches))
        entries, exits = [self._add(JUMP) for _ in branches], []
        is_choice = sum(branch != "null" for branch in branches) > 1
        for entry, branch in zip(entries, branches, strict=True):
            self._lead_here(entry)
            if is_choice:
                self._value(branch, f"{path}.{branch if type(branch) is str else branch['name']}")
            else:
                self._value(branch, f"{path}.", path)
            exits.append(self._add(JUMP))
        self._lead_here(*exits)

    def _array(self, items: Any, path: str, length: int) -> None:
        array = self._add(ARRAY)
        self._rows[array][LENGTH] = length
        if path == self._items:
            self._add(ENTER)
        self._value(items, f"{path}*", path)
        if path == self._items:
            self._add(LEAVE)
        self._add(NEXT, target=array)
        self._lead_here(array)
