"""Reads records of the output topics. Each must be of this zone, and under its own key."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import numpy as np

from schemas.codec import codec
from schemas.hosts import MachineStatus
from schemas.keys import key_of, split_key
from schemas.outputs import Decision, Placement
from schemas.reservations import Booking
from streams.audit import digests
from streams.audit.skimming.outline import Column, Columns, Joined
from streams.audit.skimming.steps import hash_of
from streams.client.reservations import booking_in
from streams.kafka.reading import Message

Decode = Callable[[bytes], Any]
_HEADERS = ["cause", "previous_machine_id", "generation", "request_id", "sequence", "time"]
"""Of a tombstone, in their usual order."""
_OUTLINES = {Decision: (digests.DECISIONS, "request_id"), Placement: (digests.PLACEMENTS, "vm_id")}


def records_in(kind: Any, zone: str, decode: Decode, messages: list[Message]) -> list[Any]:
    if kind is Booking:
        found = [booking_in(message, zone, decode) for message in messages]
    else:
        found = _decoded(kind, decode, [message.value() for message in messages])
    return _checked(kind, zone, [message.key() for message in messages], found)


def _decoded(kind: Any, decode: Decode, values: list[Any]) -> list[Any]:
    usual = codec(kind).decode_usual([value or b"" for value in values])
    return [record or decode(value) for record, value in zip(usual, values, strict=True)]


def _checked(kind: Any, zone: str, keys: list[Any], found: list[Any]) -> list[Any]:
    if kind is not MachineStatus and (others := {r.zone for r in found} - {zone, ""}):
        raise ValueError(f"it names another zone, {others.pop()!r}")
    if kind is Decision:
        own_keys = [key_of(record.tenant, record.request_id) for record in found]
    elif kind is Placement:
        own_keys = [key_of(record.tenant, record.vm_id) for record in found]
    elif kind is Booking:
        own_keys = [key_of(record.tenant, record.reservation.reservation_id) for record in found]
    else:
        own_keys = [record.machine_id for record in found]
    for key, own in zip(map(bytes.decode, keys), own_keys, strict=True):
        if key != own:
            raise ValueError(f"it does not belong under the key {key!r}")
    return found


def skimmed(kind: Any, zone: str, decode: Decode, keys: list[Any], values: list[Any]) -> Columns:
    """Decisions or placements. They are decoded only if anything is unusual."""
    outline, name = _OUTLINES[kind]
    found, parts = outline.read(values) if all(values) else None, _usual_parts(keys)
    if (
        found is not None
        and parts is not None
        and not found.not_ascii.any()
        and (found["zone"] == hash_of(zone)).all()
        and np.array_equal(parts, (found["tenant"], found[name]))
    ):
        return found
    return outline.of_records(_checked(kind, zone, keys, _decoded(kind, decode, values)))


def tombstones(keys: list[bytes], messages: Iterable[Message]) -> tuple[Column, Column, Column]:
    """The sequence of each, its digest, and the bits of its time."""
    headers = _columns_of([message.headers() or () for message in messages])
    sequences = np.fromiter(map(int, headers["sequence"]), np.int64)
    times = np.fromiter(map(float, headers["time"]), np.float64)
    if (parts := _usual_parts(keys)) is None:
        names = [split_key(key.decode()) for key in keys]
        tenants, vm_ids = (Joined([name[at].encode() for name in names]) for at in (0, 1))
        parts = tenants.hashes(), vm_ids.hashes()
    return sequences, digests.of_tombstones(*parts, headers), times.view(np.int64)


def _columns_of(headers: list[Any]) -> dict[str, list[bytes]]:
    flat, width = list(chain.from_iterable(chain.from_iterable(headers))), len(_HEADERS)
    if flat[::2] == _HEADERS * len(headers) and set(map(len, headers)) == {width}:
        columns = {name: flat[2 * at + 1 :: 2 * width] for at, name in enumerate(_HEADERS)}
        return columns | {"reason": [b""] * len(headers)}
    named = [{"reason": b""} | dict(each) for each in headers]
    return {name: [each[name] for each in named] for name in (*_HEADERS, "reason")}


def _usual_parts(keys: list[bytes]) -> tuple[Column, Column] | None:
    """The hashes of what stands before and after the slash, if each has one and no escape."""
    data = Joined(keys)
    slashes = np.flatnonzero(data.octets == ord("/"))
    if (
        len(slashes) == len(keys)
        and ((data.starts <= slashes) & (slashes < data.ends)).all()
        and data.bytes.isascii()
        and b"%" not in data.bytes
    ):
        return data.hashes(ends=slashes), data.hashes(starts=slashes + 1)
    return None
