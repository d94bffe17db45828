"""One schema of a record type, and how fastavro reads and writes it, a record at a time."""

import io
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import fastavro

from schemas.binary import HEADER_BYTES, header_of, written
from schemas.model import Record, Shared

Maker = Callable[..., Any]
_SHARED_VALUES = 8192
_ATOMS = frozenset((str, int, float, bool, bytes, type(None)))


class Version:
    """With `migrations` it is a released schema. An `open_ended` one ignores what follows it."""

    def __init__(
        self,
        schema: dict[str, Any],
        types: Mapping[str, type[Record]],
        migrations: Mapping[str, Maker] | None = None,
        open_ended: bool = False,
    ) -> None:
        self.name, self.header = schema["name"], header_of(schema)
        self.is_current, self.open_ended = migrations is None, open_ended
        self.fields: dict[str, list[Any]] = {}
        """Of each record in the schema, by its name."""
        self._collect(schema)
        self.makers = {
            name: (migrations or {}).get(name) or _maker(types.get(name), fields)
            for name, fields in self.fields.items()
        }
        """What builds each record from its fields, in the schema's order."""
        self._parsed = fastavro.parse_schema(schema)

    def write(self, record: Record) -> bytes:
        return self.header + written(self._parsed, self._plain(record, self.name))

    def read(self, data: bytes) -> Any:
        """None unless it would be written just so, since fastavro accepts much that is not Avro."""
        body = data[HEADER_BYTES:]
        with suppress(Exception):  # the library raises all kinds
            source = io.BytesIO(body)
            value = fastavro.schemaless_reader(source, self._parsed, None, return_record_name=True)
            if written(self._parsed, value) == body[: source.tell() if self.open_ended else None]:
                return self._built(value, self.name)
        return None

    def _collect(self, schema: Any) -> None:
        for branch in schema if isinstance(schema, list) else ():
            self._collect(branch)
        if isinstance(schema, dict):
            self._collect(schema.get("items"))
            if "fields" in schema:
                self.fields[schema["name"]] = schema["fields"]
                self._collect([field["type"] for field in schema["fields"]])

    def _plain(self, value: Any, schema: Any) -> Any:
        if isinstance(value, tuple | list):
            return [self._plain(item, _items_of(schema)) for item in value]
        if not isinstance(value, Record):
            return value
        name = type(value).__name__
        plain = {
            field["name"]: item
            if type(item := getattr(value, field["name"])) in _ATOMS
            else self._plain(item, field["type"])
            for field in self.fields[name]
        }
        return (f"berth.{name}", plain) if isinstance(schema, list) else plain

    def _built(self, value: Any, schema: Any) -> Any:
        if type(value) is tuple:  # a union's branch, with its name
            schema, value = value[0].removeprefix("berth."), value[1]
        if type(value) is list:
            return tuple([self._built(item, _items_of(schema)) for item in value])
        if type(value) is not dict:
            return value
        name = schema if type(schema) is str else schema["name"]
        parts = zip(value.values(), self.fields[name], strict=True)
        built = [p if type(p) in _ATOMS else self._built(p, field["type"]) for p, field in parts]
        return self.makers[name](*built)


def _items_of(array: Any) -> Any:
    """The array may be in a union with null."""
    return (array[-1] if type(array) is list else array)["items"]


def _maker(record: type[Record] | None, fields: list[Any]) -> Maker:
    """By Avro's rules: a field that is gone is dropped, and one that is new takes its default."""
    if record is None:
        return lambda *_: None
    names, known = tuple(field["name"] for field in fields), record.__struct_fields__

    def by_name(*values: Any) -> Record:
        return record(**{n: value for n, value in zip(names, values, strict=True) if n in known})

    make: Maker = record if names == known[: len(names)] else by_name
    return lru_cache(_SHARED_VALUES)(make) if issubclass(record, Shared) else make
