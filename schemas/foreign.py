"""Reads records that were written with a schema from outside, within fixed bounds.

Such a schema is only ever interpreted, by fastavro. Its shape is checked first, so that the work
of reading a record is at most a small multiple of the record's length.
"""

import io
import json
from collections.abc import Sequence
from functools import cache
from typing import Any

import fastavro
from fastavro.schema import to_parsing_canonical_form

from schemas.binary import DecodeError, header_of, written
from schemas.export import Derivation
from schemas.model import Record

MAX_SCHEMA_CHARACTERS = 256 * 1024
_MAX_DEPTH = 32
_MAX_TYPES = 5000
_MAX_WEIGHTLESS = 16


class ForeignSchema:
    def __init__(self, text: str, references: Sequence[str] = ()) -> None:
        """Each reference comes before its first use. Raises DecodeError for an unusable schema."""
        if len(text) + sum(map(len, references)) > MAX_SCHEMA_CHARACTERS:
            raise DecodeError(f"it is longer than {MAX_SCHEMA_CHARACTERS} characters")
        self._branch = b""
        try:
            schema = json.loads(text)
            if references:  # as the last branch of a union, it may use the names before it
                schema = [*map(json.loads, references), schema]
                self._branch = written("long", len(references))
            # The canonical form has no logical types, which would turn text and numbers to objects.
            schema = json.loads(to_parsing_canonical_form(schema))
            _Shape().takes_bytes(schema, 0)
            self._parsed = fastavro.parse_schema(schema)
            self.header = header_of(schema)
            """What a record of this schema would start with in the single-object encoding."""
        except Exception as error:  # the libraries raise all kinds
            raise DecodeError(str(error) or type(error).__name__) from None

    def translate(self, body: bytes, record: type[Record]) -> bytes:
        """The same record in the schema that Berth writes, by Avro's rules of resolution."""
        source, ours = io.BytesIO(self._branch + body), _parsed(record)
        try:
            fields: Any = fastavro.schemaless_reader(
                source, self._parsed, ours, return_record_name=True
            )
            # A union at the top comes back with its branch's name.
            translated = written(ours, fields[1] if type(fields) is tuple else fields)
        except Exception as error:
            cause = str(error)[:200] or type(error).__name__
            raise DecodeError(f"it cannot be read as Berth's {record.__name__}: {cause}") from None
        if source.read(1):
            raise DecodeError(f"more bytes follow the {record.__name__}")
        return translated


@cache
def _parsed(record: type[Record]) -> Any:
    return fastavro.parse_schema(Derivation(record).schema)


class _Shape:
    """Walks a canonical schema with each name expanded, so one that holds itself is too deep."""

    def __init__(self) -> None:
        self._named: dict[str, Any] = {}
        self._types = self._weightless = 0

    def takes_bytes(self, schema: Any, depth: int) -> bool:
        self._types += 1
        if depth > _MAX_DEPTH:
            raise DecodeError(f"it contains itself, or is nested more than {_MAX_DEPTH} deep")
        if self._types > _MAX_TYPES:
            raise DecodeError(f"it expands to more than {_MAX_TYPES} types")
        if isinstance(schema, str):
            if schema in self._named:
                return self.takes_bytes(self._named[schema], depth)
            return schema != "null"
        if isinstance(schema, list):
            for branch in schema:
                self.takes_bytes(branch, depth + 1)
            return True
        if "name" in schema:
            self._named[schema["name"]] = schema
        if "fields" in schema:
            taking = [self.takes_bytes(field["type"], depth + 1) for field in schema["fields"]]
            self._weightless += taking.count(False)
            if self._weightless > _MAX_WEIGHTLESS:
                raise DecodeError(f"more than {_MAX_WEIGHTLESS} of its fields take no bytes")
            return any(taking)
        if "items" in schema and not self.takes_bytes(schema["items"], depth + 1):
            raise DecodeError("it has an array whose items take no bytes")
        if "values" in schema:
            self.takes_bytes(schema["values"], depth + 1)
        return bool(schema.get("size", 1) > 0)
