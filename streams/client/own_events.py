"""Reads the records of an own `events` topic. Each key starts with the record's kind."""

from typing import Any

import msgspec

from schemas.codec import codec
from schemas.hosts import StopOrder
from schemas.metadata import from_json
from schemas.model import Record
from schemas.outputs import DeadLetter, Decision, Placement
from schemas.questions import Reply
from schemas.reservations import Booking
from streams.kafka.reading import Message

_RECORDS: dict[bytes, type[Record]] = {
    b"decision": Decision,
    b"repeat": Decision,
    b"placement": Placement,
    b"reservation": Booking,
    b"stop": StopOrder,
    b"dead-letter": DeadLetter,
}


def event_in(message: Message) -> Any:
    """The tenant's encoding may have changed since it was written, so it takes both."""
    kind, value = message.key().partition(b"/")[0], message.value()
    if kind == b"reply":
        return msgspec.json.decode(value, type=Reply)
    record = _RECORDS[kind]
    return from_json(value, record) if value.startswith(b"{") else codec(record).decode(value)
