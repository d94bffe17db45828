"""Describes the topics that other programs use. `make schemas` saves it as docs/asyncapi.json."""

import json
from importlib.metadata import version
from typing import Any

from schemas.catalog import TOPIC_RECORDS
from schemas.export import Derivation
from streams.client.reservations import GONE_HEADERS
from streams.client.views import DEFAULT_ZONE, TOMBSTONE_HEADERS
from streams.jobs.topics import job_topics
from streams.kafka.connection import DEFAULT_BOOTSTRAP, DEFAULT_PREFIX
from streams.kafka.encoding import PUBLIC_INPUTS, PUBLIC_OUTPUTS, record_of
from streams.kafka.topics import DEFAULT_PARTITIONS, STAMPED_BY_THE_BROKER, TOPICS, TopicSpec

_ESCAPED = "In the tenant, % and / are written %25 and %2F."
# What each topic holds, and its key.
_MEANINGS = {
    "requests": ("What tenants ask about their VMs and reservations.", "The tenant."),
    "inventory": ("Changes to machines, and their hosts' answers.", "The machine."),
    "config": ("VM types, quotas, settings and the policy.", "The name of what changes."),
    "jobs": ("Batch jobs, submitted and cancelled.", "The job. Its CRC-32 picks the partition."),
    "decisions": ("The one answer to each input.", f"tenant/request_id. {_ESCAPED}"),
    "repeats": ("That answer again, when its id is sent again.", "As in decisions."),
    "placements": ("Where each VM runs; null once it is gone.", f"tenant/vm_id. {_ESCAPED}"),
    "reservations": ("Each reservation; null once it is gone.", f"tenant/its id. {_ESCAPED}"),
    "machines": ("Each machine's state, health and maintenance windows.", "The machine."),
    "stops": ("Orders to stop a copy of a VM.", "The machine."),
    "dead-letters": ("Inputs that could not be read.", ""),
    "summary": ("The zone's region and room.", "The zone."),
    "alerts": ("Commits that break a promise, as the observer found.", "offset/sequence/check."),
    "job-state": ("Batch jobs and their tasks; null once forgotten.", "The item's kind and ids."),
    "ledger": ("Every committed change, in order. It is never in the wire format.", ""),
}
_HEADERS = {"placements": TOMBSTONE_HEADERS, "reservations": GONE_HEADERS}
_ANSWERED = ("requests", "inventory", "config")
_ABOUT = (
    "The topics of a Berth zone. An operation is what Berth does: it receives inputs, and sends "
    "outputs. Read with isolation.level=read_committed. A value is Avro in the single-object "
    "encoding, or in the Confluent wire format if the zone has a schema registry. "
    f"{', '.join(_ANSWERED)} also take plain JSON. topics.md and languages.md give the details."
)


def document() -> dict[str, Any]:
    specs = job_topics(DEFAULT_PARTITIONS) | TOPICS
    names = (*PUBLIC_INPUTS, *PUBLIC_OUTPUTS, "ledger")
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Berth", "version": version("berth"), "description": _ABOUT},
        "defaultContentType": "application/avro",
        "servers": {"local": {"host": DEFAULT_BOOTSTRAP, "protocol": "kafka"}},
        "channels": {name: _channel(name, specs[name]) for name in names},
        "operations": {name: _operation(name) for name in names},
        "components": {
            "parameters": {
                "prefix": {"description": "Starts every topic's name.", "default": DEFAULT_PREFIX},
                "zone": {"description": "Letters, digits, - and _.", "default": DEFAULT_ZONE},
            }
        },
    }


def document_text() -> str:
    return json.dumps(document(), indent=2) + "\n"


def _channel(name: str, spec: TopicSpec) -> dict[str, Any]:
    config = {
        setting: value.split(",") if setting == "cleanup.policy" else int(value)
        for setting, value in spec.config.items()
        if setting not in STAMPED_BY_THE_BROKER  # which AsyncAPI's binding does not know
    }
    return {
        "address": f"{{prefix}}.{{zone}}.{name}",
        "description": _MEANINGS[name][0],
        "parameters": {p: {"$ref": f"#/components/parameters/{p}"} for p in ("prefix", "zone")},
        "messages": {record_of(name).__name__: _message(name)},
        "bindings": {"kafka": {"partitions": spec.partitions, "topicConfiguration": config}},
    }


def _message(name: str) -> dict[str, Any]:
    record = record_of(name)
    file = next(file for file, held in TOPIC_RECORDS.items() if held is record)
    message: dict[str, Any] = {
        "summary": Derivation(record, documented=True).schema["doc"],
        "payload": {
            "schemaFormat": "application/vnd.apache.avro+json;version=1.9.0",
            "schema": {"$ref": f"../schemas/avsc/{file}.avsc"},
        },
    }
    if key := _MEANINGS[name][1]:
        message["bindings"] = {"kafka": {"key": {"type": "string", "description": key}}}
    if name in _HEADERS:
        message["headers"] = {
            "type": "object",
            "description": "Only a null value has these.",
            "properties": {header: {"type": "string"} for header in _HEADERS[name]},
        }
    return message


def _operation(name: str) -> dict[str, Any]:
    operation: dict[str, Any] = {
        "action": "receive" if name in PUBLIC_INPUTS else "send",
        "channel": {"$ref": f"#/channels/{name}"},
    }
    if name in _ANSWERED:
        operation["reply"] = {"channel": {"$ref": "#/channels/decisions"}}
    return operation


if __name__ == "__main__":
    print(document_text(), end="")
