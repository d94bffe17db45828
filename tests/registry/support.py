"""Schemas that another team might write for `requests`, and a zone that has a registry."""

import io

import fastavro
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from schemas.ledger import Verdict
from schemas.wire import prefix_of
from streams.kafka.connection import Connection
from streams.kafka.reading import read_all
from tests.registry.server import LOGIN
from tests.streams.live import LiveZone


def record(name, **fields):
    described = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "namespace": "berth", "name": name, "fields": described}


def array(items):
    return {"type": "array", "items": items}


def enum(name, *symbols):
    return {"type": "enum", "name": name, "symbols": list(symbols)}


OP = enum("RequestOp", "delete", "create")
VM = record("Vm", size=record("Resources", memory_bytes="long", cpu_millis="int"), vm_id="string")


def their_request(**more):
    """Fewer fields in another order, narrower types, and one field that Berth does not know."""
    request_id = {"type": "string", "logicalType": "uuid"}
    fields = {"trace": ["null", "string"], "vms": array(VM), "tenant": "string", "op": OP}
    return record("Request", **fields | {"request_id": request_id} | more)


def creating(name, tenant="t"):
    vm = {"vm_id": name, "size": {"cpu_millis": 1000, "memory_bytes": 1 << 30}}
    return {"op": "create", "request_id": name, "tenant": tenant, "vms": [vm], "trace": "abc"}


def framed(schema_id, schema, fields):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, fields)
    return prefix_of(schema_id) + out.getvalue()


class RegisteredZone(LiveZone):
    def __init__(self, kafka, prefix, folder, registry):
        self.registry = registry
        super().__init__(kafka.bootstrap, prefix, folder)
        self.connection = Connection(kafka.bootstrap, prefix, registry.settings)
        self._theirs = SchemaRegistryClient({"url": registry.url, "basic.auth.user.info": LOGIN})

    def client_for(self, tenant):
        login = {"schema.registry.basic.auth.user.info": LOGIN}
        return super().client_for(tenant, schema_registry=self.registry.url, kafka_settings=login)

    def serialized(self, name, schema_text, fields):
        return AvroSerializer(self._theirs, schema_text)(fields, self._context(name))

    def deserialized(self, name):
        read, values = AvroDeserializer(self._theirs), read_all(self.connection, self.name, name)
        return [read(message.value(), self._context(name)) for message in values]

    def _context(self, name):
        return SerializationContext(self.connection.topic(self.name, name), MessageField.VALUE)

    def answered(self):
        return [event.request_id for event in self.events() if isinstance(event, Verdict)]
