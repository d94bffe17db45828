"""Makes the own topics of a new tenant or dispatcher."""

import shlex
from contextlib import suppress

from berth.cli.common.output import say
from streams.kafka.connection import Connection
from streams.kafka.errors import FatalError
from streams.kafka.own_topics import owner_named
from streams.kafka.topics import create_topics


def make_own_topics(connection: Connection, zone: str, kind: str, name: str) -> None:
    owner = owner_named(kind, name)
    with suppress(FatalError):  # an operator may have no right to, and the gateway then does it
        create_topics(connection, zone, owner.topics())
    requests, events = (connection.topic(zone, topic) for topic in owner.topics())
    say(f"Over Kafka it writes {requests} and reads {events}. For its ACLs:")
    say(f"  berth topics --zone {zone} --print --{kind} {shlex.quote(name)}")
