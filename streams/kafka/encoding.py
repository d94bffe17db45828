"""The one place that decides how a public topic's values are read and written.

With a schema registry, Berth writes the Confluent wire format and reads both encodings. Without
one, each function here returns the codec's own, so that nothing is added for each record.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from schemas import intake
from schemas.binary import DecodeError
from schemas.catalog import TOPIC_RECORDS
from schemas.codec import HEADER_BYTES, codec
from schemas.inputs import ConfigChange, InventoryChange, Request
from schemas.jobs import JobRequest
from schemas.model import Record
from schemas.wire import PREFIX_BYTES, prefix_of, schema_id_in
from streams.kafka.connection import Connection

R = TypeVar("R", bound=Record)
Produce = Callable[..., None]

PUBLIC_INPUTS = ("requests", "inventory", "config", "jobs")
RECONCILER_OUTPUTS = (
    "decisions",
    "repeats",
    "placements",
    "reservations",
    "machines",
    "stops",
    "dead-letters",
    "summary",
)
PUBLIC_OUTPUTS = (*RECONCILER_OUTPUTS, "alerts", "job-state")

# One byte of a foreign record may stand for a whole VM of defaults, so inputs get less room.
MAX_FOREIGN_INPUT_BYTES = 100 * 1024
_INPUT_RECORDS = (Request, InventoryChange, ConfigChange, JobRequest)


def record_of(name: str) -> type[Record]:
    return TOPIC_RECORDS["decisions" if name == "repeats" else name]


def decoder(connection: Connection, record: type[R]) -> Callable[[bytes], R]:
    """It raises DecodeError for a bad value, and RegistryDown if that cannot be told."""
    ours, registry = codec(record), connection.registry
    if registry is None:
        return ours.decode

    def decode(value: bytes) -> R:
        if (schema_id := schema_id_in(value)) is None:
            return ours.decode(value)
        schema, body = registry.schema(schema_id), value[PREFIX_BYTES:]
        if ours.reads(schema.header):
            return ours.decode(schema.header + body)
        if record in _INPUT_RECORDS and len(value) > MAX_FOREIGN_INPUT_BYTES:
            raise DecodeError(
                f"the record takes {len(value)} bytes; in a schema that is not Berth's own, "
                f"the limit is {MAX_FOREIGN_INPUT_BYTES}"
            )
        return ours.decode(ours.header + schema.translate(body, record))

    return decode


def unframer(connection: Connection, record: type[R]) -> Callable[[bytes | None], bytes | None]:
    """Gives a topic's value as the codec would write it, for a store that has no registry."""
    decode, encode = decoder(connection, record), codec(record).encode
    return lambda value: encode(decode(value)) if value and schema_id_in(value) else value


def intake_of(connection: Connection, record: type[intake.R]) -> intake.Intake[intake.R]:
    return intake.Intake(record, decoder(connection, record))


def encoder(connection: Connection, zone: str, name: str) -> Callable[[Any], bytes]:
    """For the public topic of that name. It waits for the registry now, and never later."""
    encode = codec(record_of(name)).encode
    if connection.registry is None:
        return encode
    (prefix,) = register(connection, zone, [name]).values()
    return lambda record: prefix + encode(record)[HEADER_BYTES:]


def publisher(connection: Connection, zone: str, names: Iterable[str], produce: Produce) -> Produce:
    """A `produce` that takes values from the codec, and reframes those of these topics."""
    prefixes = register(connection, zone, names)
    if not prefixes:
        return produce

    def publish(topic: str, value: bytes | None, *arguments: Any, **named: Any) -> None:
        if value and topic in prefixes:
            value = prefixes[topic] + value[HEADER_BYTES:]
        produce(topic, value, *arguments, **named)

    return publish


def register(connection: Connection, zone: str, names: Iterable[str]) -> dict[str, bytes]:
    """What the values of each topic start with, if there is a registry. It is asked only once."""
    if (registry := connection.registry) is None:
        return {}
    records = {connection.topic(zone, name): record_of(name) for name in names}
    return {topic: prefix_of(registry.id_for(topic, record)) for topic, record in records.items()}
