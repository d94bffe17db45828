"""Reads whatever arrives on an input topic, as Avro or as plain JSON. No record makes it raise."""

import json
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from schemas.binary import MARKER, DecodeError
from schemas.codec import Codec, codec
from schemas.inputs import OPERATOR, ConfigChange, Invalid, InventoryChange, Request, Unreadable
from schemas.metadata import from_builtins, from_json
from schemas.validation import InvalidInput, check, check_name
from schemas.wire import MAGIC

R = TypeVar("R", Request, InventoryChange, ConfigChange)

# Leaves room for the proposal and the ledger record that wrap an input.
MAX_INPUT_BYTES = 400 * 1024
FIRST_BYTES = 1024
_AVRO_STARTS = (MARKER, MAGIC)


class Intake(Generic[R]):
    def __init__(self, record: type[R], decode: Callable[[bytes], R] | None = None) -> None:
        """`decode` reads Avro in place of the codec, where there is a schema registry."""
        self._record: type[R] = record
        self._codec: Codec[R] = codec(record)
        self._decode: Callable[[bytes], R] = decode or self._codec.decode
        self._json: msgspec.json.Decoder[R] = msgspec.json.Decoder(record)

    def read(self, data: bytes | None, default_id: str = "") -> R | Invalid | Unreadable:
        """`default_id` names an inventory or config change that has no id of its own."""
        if not data:
            return Unreadable("the record is empty", b"")
        is_avro = data.startswith(_AVRO_STARTS)
        record: R
        try:
            record = self._decode(data) if is_avro else self._from_json(data)
        except DecodeError as error:
            return _unreadable(str(error), data)
        except (ValueError, RecursionError) as error:
            return self._salvage(data, str(error), default_id)
        record.request_id = record.request_id or default_id
        return self.checked(record, data)

    def checked(self, record: R, data: bytes) -> R | Invalid | Unreadable:
        """For a record that has been decoded from `data`."""
        try:
            check(record)
            # Avro is never twice as long as the JSON, but a foreign schema's defaults may be.
            if len(data) > MAX_INPUT_BYTES // 2 or not data[0]:
                check_length(self._codec.encode(record))
        except InvalidInput as error:
            tenant = record.tenant if isinstance(record, Request) else OPERATOR
            return self._invalid(record.op, tenant, record.request_id, str(error), data)
        return record

    def _from_json(self, data: bytes) -> R:
        try:
            return self._json.decode(data)
        except msgspec.ValidationError:  # as for any metadata that is written as an object
            return from_json(data, self._record)

    def _salvage(self, data: bytes, cause: str, default_id: str) -> Invalid | Unreadable:
        """JSON that does not fit the schema, or holds NaN, may still say whom to answer."""
        try:
            fields = json.loads(data)
        except (ValueError, RecursionError):
            return _unreadable(f"neither single-object Avro nor JSON: {cause}", data)
        if not isinstance(fields, dict):
            return _unreadable("the JSON is not an object", data)
        try:
            from_builtins(fields, self._record)
        except (ValueError, RecursionError) as error:
            cause = str(error)  # unlike a syntax error, this names the field
        tenant = fields.get("tenant", "default") if self._record is Request else OPERATOR
        request_id = fields.get("request_id") or default_id
        if not isinstance(tenant, str) or not isinstance(request_id, str):
            return _unreadable("tenant and request_id must be strings", data)
        return self._invalid(str(fields.get("op", "")), tenant, request_id, cause, data)

    def _invalid(
        self, op: str, tenant: str, request_id: str, cause: str, data: bytes
    ) -> Invalid | Unreadable:
        try:
            check_name("request_id", request_id)
            if self._record is Request:
                check_name("tenant", tenant)
        except InvalidInput as error:
            return _unreadable(f"it cannot be answered: {error}", data)
        return Invalid(_short(op, 32), tenant, request_id, _short(cause))


def check_length(encoded: bytes) -> None:
    if len(encoded) > MAX_INPUT_BYTES:
        raise InvalidInput(f"the record takes {len(encoded)} bytes; the limit is {MAX_INPUT_BYTES}")


def _short(text: str, limit: int = 600) -> str:
    """Causes quote the input, which may be huge, or not valid Unicode."""
    return text[:limit].encode(errors="replace").decode()


def _unreadable(cause: str, data: bytes) -> Unreadable:
    return Unreadable(_short(cause), data[:FIRST_BYTES])
