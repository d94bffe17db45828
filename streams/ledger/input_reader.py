"""Reads an input again as the zone read it at the time."""

from functools import cached_property
from typing import Generic

from schemas.inputs import Invalid, Unreadable
from schemas.intake import FIRST_BYTES, Intake, R
from schemas.outputs import DeadLetter
from schemas.wire import NO_REGISTRY, NO_SUCH_SCHEMA, schema_id_in
from streams.kafka.connection import Connection
from streams.kafka.encoding import decoder, intake_of
from streams.kafka.reading import Message, read_all


class InputReader(Generic[R]):
    """A registry gains schemas, and a zone may gain a registry. Neither undoes a dead letter."""

    def __init__(self, connection: Connection, zone: str, record: type[R]) -> None:
        self._connection, self._zone = connection, zone
        self._intake: Intake[R] = intake_of(connection, record)

    def read(self, message: Message, default_id: str = "") -> R | Invalid | Unreadable:
        value = message.value()
        if schema_id_in(value):
            origin = message.topic(), message.partition(), message.offset()
            if cause := self._lacked_a_schema.get(origin):
                return Unreadable(cause, value[:FIRST_BYTES])
        return self._intake.read(value, default_id)

    @cached_property
    def _lacked_a_schema(self) -> dict[tuple[str, int, int], str]:
        decode, found = decoder(self._connection, DeadLetter), {}
        for message in read_all(self._connection, self._zone, "dead-letters"):
            try:
                letter = decode(message.value() or b"")
            except ValueError:
                continue  # it excuses nothing
            if letter.cause.startswith((NO_REGISTRY, NO_SUCH_SCHEMA)):
                found[letter.topic, letter.partition, letter.offset] = letter.cause
        return found
