"""Derives documented Avro schemas from the record types. `python -m schemas.export` saves them."""

import ast
import inspect
import json
import types
import typing
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from schemas.model import Record

AVSC = Path(__file__).parent / "avsc"
_PRIMITIVES = {str: "string", int: "long", float: "double", bool: "boolean", bytes: "bytes"}


class Derivation:
    """The schema of one record type, and the Python type behind each record named in it."""

    def __init__(self, root: type[Record], documented: bool = False) -> None:
        self._documented = documented
        self.types: dict[str, type[Record]] = {}
        self.schema: dict[str, Any] = {"namespace": "berth", **self._record(root)}

    def _record(self, record: type[Record]) -> dict[str, Any]:
        self.types[record.__name__] = record
        fields = [self._field(record, field) for field in msgspec.structs.fields(record)]
        doc = {"doc": _one_line(record.__doc__ or "")} if self._documented else {}
        return {"type": "record", "name": record.__name__, **doc, "fields": fields}

    def _field(self, record: type[Record], field: msgspec.structs.FieldInfo) -> dict[str, Any]:
        enum_name = record.__name__ + field.name.title().replace("_", "")
        described = {"name": field.name, "type": self._type(field.type, enum_name)}
        if not field.required:
            described["default"] = json.loads(msgspec.json.encode(field.default))
        if self._documented:
            described["doc"] = _field_docs(record)[field.name]
        return described

    def _type(self, hint: Any, enum_name: str) -> Any:
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if hint in _PRIMITIVES:
            return _PRIMITIVES[hint]
        if origin is typing.Literal:
            return {"type": "enum", "name": enum_name, "symbols": list(arguments)}
        if origin is tuple:
            return {"type": "array", "items": self._type(arguments[0], enum_name)}
        if origin in (types.UnionType, typing.Union):
            branches = [self._type(a, enum_name) for a in arguments if a is not types.NoneType]
            return ["null", *branches] if types.NoneType in arguments else branches
        return hint.__name__ if hint.__name__ in self.types else self._record(hint)


def _one_line(text: str) -> str:
    return " ".join(text.split())


@cache
def _field_docs(record: type) -> dict[str, str]:
    definition = ast.parse(inspect.getsource(record)).body[0]
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): _one_line(ast.literal_eval(doc.value))
        for field, doc in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(doc, ast.Expr)
    }


def avsc_text(record: type[Record]) -> str:
    return json.dumps(Derivation(record, documented=True).schema, indent=2) + "\n"


if __name__ == "__main__":
    from schemas.catalog import TOPIC_RECORDS

    for name, record in TOPIC_RECORDS.items():
        (AVSC / f"{name}.avsc").write_text(avsc_text(record))
