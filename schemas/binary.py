"""Avro's single-object encoding: Apache's library makes the header, and fastavro the body."""

import io
import json
from typing import Any

import avro.schema
import fastavro

MARKER = b"\xc3\x01"
HEADER_BYTES = 10


class DecodeError(ValueError):
    """The bytes are not a record of the expected schema."""


def header_of(schema: Any) -> bytes:
    """What a record starts with in the single-object encoding."""
    fingerprint: bytes = avro.schema.parse(json.dumps(schema)).fingerprint()
    return MARKER + fingerprint


def written(schema: Any, value: Any) -> bytes:
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, value)
    return out.getvalue()
