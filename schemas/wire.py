"""The Confluent wire format: a zero byte, a schema's id in a registry, then the Avro record."""

MAGIC = b"\x00"
PREFIX_BYTES = 5

# A dead letter whose cause starts with one of these may name a schema that has since been added.
NO_REGISTRY = "it is in the Confluent wire format, but no schema registry is configured"
NO_SUCH_SCHEMA = "the schema registry has no schema with the id"


def prefix_of(schema_id: int) -> bytes:
    return MAGIC + schema_id.to_bytes(PREFIX_BYTES - 1)


def schema_id_in(value: bytes | None) -> int | None:
    """None if the value is not in the wire format. A registry's ids are positive 32-bit numbers."""
    if not value or value[0] or len(value) < PREFIX_BYTES:
        return None
    schema_id = int.from_bytes(value[1:PREFIX_BYTES], signed=True)
    return schema_id if schema_id > 0 else None
