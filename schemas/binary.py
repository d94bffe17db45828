"""Avro's binary encoding, as fastavro writes it."""

import io
from typing import Any

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

MARKER = b"\xc3\x01"
HEADER_BYTES = 10


class DecodeError(ValueError):
    """The bytes are not a record of the expected schema."""


def header_of(schema: Any) -> bytes:
    """What a record starts with in the single-object encoding."""
    return MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


def written(schema: Any, value: Any) -> bytes:
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, value)
    return out.getvalue()
