"""Schemas that another team might write for `requests`."""

import io

import fastavro

from schemas.wire import prefix_of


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
