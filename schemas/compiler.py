"""Turns an Avro schema into Python functions that read and write its record types directly.

General libraries interpret the schema for each value and go through dicts. Straight-line code is
several times faster (benchmarks/codec.py), and refuses the malformed input that they accept.
Only schemas shipped in this package are compiled; no text from a record ever reaches `exec`.
"""

import struct
from collections.abc import Callable
from itertools import groupby
from textwrap import indent
from typing import Any

from schemas import binary
from schemas.model import Record, Shared

Reader = Callable[[bytes, int], tuple[Any, int]]
Writer = Callable[[bytearray, Any], None]

SHARED_VALUES = 8192
_SHARED_LENGTHS = 24
_DOUBLE = struct.Struct("<d")

_READ = {
    "null": "{v} = None\n",
    "boolean": "{v} = BOOLEANS[data[at]]; at += 1\n",
    "double": "{v}, = unpack_double(data, at); at += 8\n",
    "bytes": "{v}, at = read_bytes(data, at)\n",
    "long": "if data[at]: {v}, at = read_long(data, at)\nelse: {v} = 0; at += 1\n",
    "string": (
        "n = data[at]\n"
        "if not n: {v} = ''; at += 1\n"
        "elif n & 129: {v}, at = read_bytes(data, at); {v} = {v}.decode()\n"
        "else: n = at + 1 + (n >> 1); {v} = data[at + 1:n].decode(); at = n\n"
    ),
}
_WRITE = {
    "null": "pass\n",
    "boolean": "out.append(1 if {v} else 0)\n",
    "double": "out += pack_double({v})\n",
    "bytes": "write_long(out, len({v})); out += {v}\n",
    "long": "if 0 <= {v} < 64: out.append({v} << 1)\nelse: write_long(out, {v})\n",
    "string": (
        "if {v}:\n"
        "    text = {v}.encode(); n = len(text)\n"
        "    if n < 64: out.append(n << 1)\n"
        "    else: write_long(out, n)\n"
        "    out += text\n"
        "else: out.append(0)\n"
    ),
}


def _block(code: str) -> str:
    return indent(code, "    ")


def default_bytes(field: dict[str, Any]) -> bytes | None:
    """The field's default in Avro, if it has a plain one."""
    default, schema, out = field.get("default", ...), field["type"], bytearray()
    if isinstance(schema, list):
        return b"\0" if default is None else None
    if isinstance(default, bool):
        out.append(default)
    elif schema == "double" and default is not ...:
        out += _DOUBLE.pack(default)
    elif isinstance(default, int):
        binary.write_long(out, default)
    elif isinstance(default, str) and isinstance(schema, dict):
        binary.write_long(out, schema["symbols"].index(default))
    elif isinstance(default, str) and schema == "string":
        binary.write_long(out, len(default.encode()))
        out += default.encode()
    elif default in ([], ()):
        out.append(0)
    return bytes(out) or None


def _skippable(field: dict[str, Any]) -> bool:
    """A tenant or a time has a default too, but is mostly given."""
    return len(default_bytes(field) or b"") == 1


def _remembering_reader(read: Reader) -> Reader:
    """No Avro value starts with another of its schema, so known bytes need no parsing."""
    known: dict[bytes, Any] = {}
    lengths: list[int] = []

    def read_shared(data: bytes, at: int) -> tuple[Any, int]:
        for length in lengths:
            if (value := known.get(data[at : at + length])) is not None:
                return value, at + min(length, len(data) - at)
        value, end = read(data, at)
        if end <= len(data):
            if len(known) >= SHARED_VALUES or len(lengths) > _SHARED_LENGTHS:
                known.clear()
                lengths.clear()
            known[data[at:end]] = value
            if end - at not in lengths:
                lengths.append(end - at)
        return value, end

    return read_shared


def _remembering_writer(write: Writer) -> Writer:
    known: dict[Any, bytearray] = {}

    def write_shared(out: bytearray, value: Any) -> None:
        if (encoded := known.get(value)) is None:
            if len(known) >= SHARED_VALUES:
                known.clear()
            encoded = bytearray()
            write(encoded, value)
            known[value] = encoded
        out += encoded

    return write_shared


class Compiled:
    """`read` and `write` for one schema.

    The schema may be an older version of the types: fields that it lacks take their defaults.
    """

    def __init__(
        self, schema: dict[str, Any], types: dict[str, type[Record]], builders: Any = ()
    ) -> None:
        self.types = types
        self._scope: dict[str, Any] = {
            **vars(binary),
            **types,
            **dict(builders),
            "BOOLEANS": (False, True),
            "pack_double": _DOUBLE.pack,
            "unpack_double": _DOUBLE.unpack_from,
        }
        self._compile_record(schema)
        self.read = self.reader_of(schema["name"])
        self.write: Writer = self._scope[f"write_{schema['name']}"]

    def reader_of(self, name: str) -> Reader:
        """For any record that the schema holds."""
        read: Reader = self._scope[f"read_{name}"]
        return read

    def _compile_record(self, schema: dict[str, Any]) -> None:
        name, reads, writes = schema["name"], "", ""
        fields = [field["name"] for field in schema["fields"]]
        for is_skippable, run in groupby(schema["fields"], _skippable):
            read, write = self._run_of_fields(list(run), is_skippable)
            reads, writes = reads + read, writes + write
        in_order = tuple(fields) == self.types[name].__struct_fields__[: len(fields)]
        arguments = ", ".join(f"_{f}" if in_order else f"{f}=_{f}" for f in fields)
        source = (
            f"def read_{name}(data, at):\n{_block(reads)}    return {name}({arguments}), at\n"
            f"def write_{name}(out, record):\n{_block(writes)}"
        )
        exec(compile(source, f"<avro {name}>", "exec"), self._scope)
        if issubclass(self.types[name], Shared):
            self._scope[f"read_{name}"] = _remembering_reader(self._scope[f"read_{name}"])
            self._scope[f"write_{name}"] = _remembering_writer(self._scope[f"write_{name}"])

    def _run_of_fields(self, fields: list[Any], is_skippable: bool) -> tuple[str, str]:
        """Optional fields are mostly all at their defaults, which one comparison then finds."""
        names = [f"_{field['name']}" for field in fields]
        codes = [self._code(field["type"], v) for field, v in zip(fields, names, strict=True)]
        reads, writes = ("".join(statements) for statements in zip(*codes, strict=True))
        loads = "".join(f"{v} = record.{v[1:]}\n" for v in names)
        if not is_skippable or len(fields) < 3:
            return reads, loads + writes
        avro = b"".join(default_bytes(field) or b"" for field in fields)
        defaults = [() if field["default"] == [] else field["default"] for field in fields]
        pairs = list(zip(names, defaults, strict=True))
        assign = "; ".join(f"{v} = {default!r}" for v, default in pairs)
        given = " or ".join(
            f"{v} is not None" if default is None else f"{v} != {default!r}" if default else v
            for v, default in pairs
        )
        return (
            f"if data[at:at + {len(avro)}] == {avro!r}: {assign}; at += {len(avro)}\n"
            f"else:\n{_block(reads)}",
            f"{loads}if {given}:\n{_block(writes)}else: out += {avro!r}\n",
        )

    def _code(self, schema: Any, v: str) -> tuple[str, str]:
        """The statements that read a value into the variable `v`, and those that write it."""
        if isinstance(schema, list):
            return self._union(schema, v)
        if isinstance(schema, str):
            if schema in _READ:
                return _READ[schema].format(v=v), _WRITE[schema].format(v=v)
            return f"{v}, at = read_{schema}(data, at)\n", f"write_{schema}(out, {v})\n"
        if schema["type"] == "array":
            return self._array(schema["items"], v)
        name = schema["name"]
        if schema["type"] == "enum":
            by_byte = {index << 1: symbol for index, symbol in enumerate(schema["symbols"])}
            self._scope[f"{name}_symbols"] = by_byte
            self._scope[f"{name}_bytes"] = {symbol: byte for byte, symbol in by_byte.items()}
            return f"{v} = {name}_symbols[data[at]]; at += 1\n", f"out.append({name}_bytes[{v}])\n"
        self._compile_record(schema)
        return self._code(name, v)

    def _union(self, branches: list[Any], v: str) -> tuple[str, str]:
        reads, writes = "branch = data[at]; at += 1\n", ""
        for index, branch in enumerate(branches):
            read, write = self._code(branch, v)
            name = branch if isinstance(branch, str) else branch.get("name")
            if name in self.types:
                test = f"type({v}) is {name}"
            else:
                test = f"{v} is None" if name == "null" else f"{v} is not None"
            keyword = "elif" if index else "if"
            reads += f"{keyword} branch == {index << 1}:\n{_block(read)}"
            writes += f"{keyword} {test}:\n    out.append({index << 1})\n{_block(write)}"
        reads += "else: raise DecodeError('a union has no such branch')\n"
        return reads, writes + f"else: raise TypeError(f'{v[1:]} cannot be {{{v}!r}}')\n"

    def _array(self, items: Any, v: str) -> tuple[str, str]:
        read, write = self._code(items, f"{v}_item")
        reads = (
            f"{v} = []\n"
            "while data[at]:\n"
            "    if data[at] == 2: count = 1; at += 1\n"
            "    else: count, at = read_block_count(data, at)\n"
            "    for _ in range(count):\n"
            f"{_block(_block(read))}"
            f"        {v}.append({v}_item)\n"
            f"{v} = tuple({v})\n"
        )
        writes = (
            f"n = len({v})\n{_WRITE['long'].format(v='n')}for {v}_item in {v}:\n{_block(write)}"
        )
        return (
            f"if data[at]:\n{_block(reads)}else: {v} = ()\nat += 1\n",
            f"if {v}:\n{_block(writes)}out.append(0)\n",
        )
