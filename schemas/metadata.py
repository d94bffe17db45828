"""A VM's metadata is an array of pairs in Avro and in records, and an object in JSON."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import msgspec

from schemas.model import Pair

T = TypeVar("T")

_FIELD = b'"metadata"'


def pairs_of(metadata: Mapping[str, str]) -> tuple[Pair, ...]:
    """In the order of the keys, so that equal metadata makes equal requests."""
    return tuple(Pair(key, metadata[key]) for key in sorted(metadata))


def dict_of(pairs: Iterable[Pair]) -> dict[str, str]:
    return {pair.key: pair.value for pair in pairs}


def from_json(data: bytes, record: type[T]) -> T:
    return from_builtins(msgspec.json.decode(data), record)


def from_builtins(fields: Any, record: type[T]) -> T:
    return msgspec.convert(_rewritten(fields, _as_array), record)


def to_json(value: object) -> bytes:
    if _FIELD not in (plain := msgspec.json.encode(value)):
        return plain
    return msgspec.json.encode(_rewritten(msgspec.to_builtins(value), _as_object))


def _as_array(metadata: Any) -> Any:
    if not isinstance(metadata, dict):
        return metadata
    for key, value in metadata.items():
        if not isinstance(value, str):
            raise msgspec.ValidationError(f"the metadata {key!r} must be text")
    return [{"key": key, "value": metadata[key]} for key in sorted(metadata)]


def _as_object(metadata: Any) -> Any:
    is_array = isinstance(metadata, list | tuple)
    return {pair["key"]: pair["value"] for pair in metadata} if is_array else metadata


def _rewritten(value: Any, rewrite: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {
            name: rewrite(inner) if name == "metadata" else _rewritten(inner, rewrite)
            for name, inner in value.items()
        }
    if isinstance(value, list | tuple):
        return [_rewritten(inner, rewrite) for inner in value]
    return value
