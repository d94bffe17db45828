"""Reads the many like records in one array as columns, and builds none of them.

A few fields are *picked*, and give a column each. The *rest* of a record stays Avro. Many records
have the same rest, so it is decoded once for all of them.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from schemas.bulk import program as p
from schemas.bulk.program import Program, name_of
from schemas.versions import Version

_BLANKS = {"string": b"\0", "long": b"\0", "double": bytes(8)}


class PickingProgram(Program):
    """Its tokens are the Avro before the array, its length, its picks and rests, and that after.

    It passes over items of the kinds `skipped`, unless one holds a symbol that is `barred`.
    Any other item that is not of the kind `kind` makes it refuse the whole value.
    """

    def __init__(
        self,
        version: Version,
        array: str,
        kind: str,
        picked: Collection[str],
        skipped: Collection[str],
        barred: Collection[str],
    ) -> None:
        self._array, self._kind, self._picked = array, kind, set(picked)
        self._skipped, self._barred = skipped, set(barred)
        self.tokens: list[str] = []
        """For each token of an item, the path of its field. Empty for a part of the rest."""
        self._blanks: list[bytes] = []
        super().__init__(version, reading=True)

    def blanked(self, rest: Sequence[bytes]) -> bytes:
        """The Avro of an item with that rest, and with zeros and empty text for its picks."""
        parts = iter(rest)
        return b"".join([blank or next(parts) for blank in self._blanks])

    def _root(self) -> None:
        fields = self._version.fields[self._version.name]
        at = [field["name"] for field in fields].index(self._array)
        self._as_avro([field["type"] for field in fields[:at]])
        array = self._add(p.ARRAY)
        self._add(p.MARK)
        self._union(fields[at]["type"]["items"], self._item)
        self._add(p.NEXT, target=array)
        self._lead_here(array)
        self._as_avro([field["type"] for field in fields[at + 1 :]])

    def _as_avro(self, schemas: list[Any]) -> None:
        self._add(p.MARK)
        for schema in schemas:
            self._value(schema)
        self._add(p.CUT, count=1)

    def _item(self, schema: Any) -> None:
        if (name := name_of(schema)) in self._skipped:
            self._value(schema)
        elif name != self._kind:
            self._refuse()
        self._add(p.CUT)
        if name == self._kind:
            for path, run in groupby(self._leaves(name, ""), itemgetter(0)):
                schemas = [schema for _, schema in run]
                self._value(*schemas) if path else self._as_avro(schemas)
                self.tokens.append(path)
                self._blanks.append(_BLANKS[schemas[0]] if path else b"")

    def _leaves(self, name: str, prefix: str) -> Iterator[tuple[str, Any]]:
        """The schema of each field, with its path if it is picked."""
        for field in self._version.fields[name]:
            path = prefix + field["name"]
            if any(each.startswith(path + ".") for each in self._picked):
                yield from self._leaves(name_of(field["type"]), path + ".")
            else:
                yield path if path in self._picked else "", field["type"]

    def _value(self, schema: Any) -> None:
        if isinstance(schema, dict) and self._barred.intersection(schema.get("symbols", ())):
            # An enum is read just as a union of nulls is.
            self._union(schema["symbols"], self._symbol)
        else:
            super()._value(schema)

    def _symbol(self, symbol: str) -> None:
        if symbol in self._barred:
            self._refuse()

    def _refuse(self) -> None:
        self._add(p.UNION, count=0)
