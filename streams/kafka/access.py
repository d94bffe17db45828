"""The least that each kind of client must be allowed to do in a zone."""

from collections.abc import Iterator
from typing import NamedTuple

from streams.jobs.topics import JOBS, LOAD, ORDERS, REPORTS, STATE, WORKER, vm_load_topic
from streams.kafka.connection import Connection
from streams.kafka.own_topics import DISPATCHER, TENANT, Owner
from streams.kafka.topics import TOPICS


class Role(NamedTuple):
    """All are names within a zone."""

    reads: tuple[str, ...]
    writes: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    """Topics whose settings it reads."""
    creates: tuple[str, ...] = ()
    trims: tuple[str, ...] = ()
    joins: tuple[str, ...] = ()
    watches: tuple[str, ...] = ()
    """Groups whose members it lists."""
    transacts: tuple[str, ...] = ()


class Grant(NamedTuple):
    role: str
    resource: str
    """`topic`, `group` or `transactional-id`."""
    name: str
    prefixed: bool
    """Whether it covers every name that starts so."""
    operations: tuple[str, ...]


_ALL = tuple(TOPICS)
_INPUTS = ("requests", "inventory", "config")
_SNAPSHOTS = ("snapshots", "manifests")
_RECORD = ("ledger", *_SNAPSHOTS)
_OUTPUTS = ("decisions", "repeats", "placements", "reservations", "summary")
_OBSERVED = ("alerts", "observer-clusters", "observer-windows")
_STATUS = (*_INPUTS, "summary", "heartbeats")
_SHOWN = (*_STATUS, "decisions", STATE)
_GROUPS = ("agents",)
_OWN = (f"{TENANT}.*", f"{DISPATCHER}.*")

# A name that ends in * is a prefix.
ROLES = {
    "trusted-client": Role(_OUTPUTS, ("requests",)),
    "gateway": Role(
        (*_RECORD, *_OUTPUTS, "stops", "config", "usage", "replies", *_OWN),
        ("requests", "inventory", "questions", *_OWN),
        checks=_ALL,
        creates=_OWN,
        joins=("gateways", "gateway-positions"),
        transacts=("gateway",),
    ),
    "operator": Role(_ALL, (*_INPUTS, "questions"), checks=_ALL, watches=_GROUPS),
    "auditor": Role(_ALL, ("questions",), checks=_ALL, watches=_GROUPS),
    "trimmer": Role(
        (*_RECORD, *_INPUTS, "usage", "summary"),
        (*_SNAPSHOTS, "usage"),
        trims=("ledger", "snapshots", *_INPUTS),
    ),
    "agent": Role(("requests", *_RECORD), ("proposals",), checks=_ALL, joins=("agents",)),
    "reconciler": Role(
        (*_STATUS, "proposals", "decisions", "questions", *_RECORD),
        (*_RECORD, *_OUTPUTS, "machines", "stops", "dead-letters", "heartbeats", "replies"),
        checks=_ALL,
        watches=_GROUPS,
        transacts=("reconciler",),
    ),
    "observer": Role(
        (*_RECORD, *_OBSERVED, *_SHOWN, "replies", "usage"),
        (*_OBSERVED, "questions"),
        joins=("observer*",),
        watches=_GROUPS,
    ),
    "job-client": Role((JOBS, STATE, LOAD), (JOBS,)),
    "job-scheduler": Role(
        (JOBS, STATE, REPORTS, LOAD, "placements", *_RECORD),
        (STATE, ORDERS, f"{WORKER}.*"),
        joins=("job-schedulers",),
        transacts=("job-scheduler-*",),
    ),
    "job-worker": Role((ORDERS,), (REPORTS, LOAD)),
}


def grants_for(connection: Connection, zone: str, role_name: str) -> Iterator[Grant]:
    role = ROLES[role_name]
    # Zones are found by their `requests`, and a topic that cannot be described seems missing.
    seen = ("requests", JOBS, STATE, ORDERS, REPORTS, LOAD)
    allowed: dict[tuple[str, str], list[str]] = {}
    for resource, operation, names in (
        ("topic", "Describe", (*role.checks, *(seen if role_name.startswith("job") else seen[:1]))),
        ("topic", "Read", role.reads),
        ("topic", "Write", role.writes),
        ("topic", "DescribeConfigs", role.checks),
        ("topic", "Create", role.creates),
        ("topic", "Delete", role.trims),
        ("group", "Read", role.joins),
        ("group", "Describe", role.watches),
        ("transactional-id", "Write", role.transacts),
    ):
        for name in dict.fromkeys(names):
            allowed.setdefault((resource, connection.topic(zone, name)), []).append(operation)
    # librdkafka looks up a group's coordinator even for a reader that never joins it.
    allowed["group", connection.readers_group] = ["Describe"]
    for (resource, name), operations in allowed.items():
        if {"Read", "Write"}.intersection(operations) and "Describe" in operations:
            operations.remove("Describe")  # they imply it
        yield Grant(role_name, resource, name.rstrip("*"), name.endswith("*"), tuple(operations))


def worker_grants(connection: Connection, zone: str, server: str) -> Iterator[Grant]:
    """The role, and the one topic that tells of this machine's VMs."""
    yield from grants_for(connection, zone, "job-worker")
    yield Grant(
        "job-worker", "topic", connection.topic(zone, vm_load_topic(server)), False, ("Read",)
    )


def own_grants(connection: Connection, zone: str, owner: Owner) -> Iterator[Grant]:
    """A tenant's or a dispatcher's. They cover no topic that anyone else uses."""
    role, own_names = owner.kind, connection.topic(zone, f"{owner.kind}.{owner.label}.")
    yield Grant(role, "topic", connection.topic(zone, owner.requests), False, ("Write",))
    yield Grant(role, "topic", connection.topic(zone, owner.events), False, ("Read",))
    yield Grant(role, "group", connection.readers_group, False, ("Describe",))
    yield Grant(role, "group", own_names, True, ("Read",))
    yield Grant(role, "transactional-id", own_names, True, ("Write",))
