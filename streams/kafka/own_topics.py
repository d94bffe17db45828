"""The two topics that a tenant or a dispatcher has to itself. A gateway serves them.

Only its principal may write the first, so whatever is found there is its own.
"""

import hashlib
import re
from typing import NamedTuple

from streams.kafka.connection import Connection
from streams.kafka.topics import STAMPED_BY_THE_BROKER, TopicSpec, kept_for

TENANT, DISPATCHER = "tenant", "dispatcher"
QUESTION_KEY = b"question"
_LABEL = re.compile(r"[A-Za-z0-9_-]{1,64}")
_DAY = 86_400_000
# Stored unpacked, a batch cannot be larger than the broker allows, however well it compresses.
_REQUESTS = TopicSpec(
    {**kept_for(7 * _DAY), **STAMPED_BY_THE_BROKER, "compression.type": "uncompressed"}
)


class Owner(NamedTuple):
    kind: str
    label: str
    """Its name, or a hash of one that cannot be part of a topic's."""

    @property
    def is_hashed(self) -> bool:
        return not _LABEL.fullmatch(self.label)

    @property
    def requests(self) -> str:
        return f"{self.kind}.{self.label}.requests"

    @property
    def events(self) -> str:
        return f"{self.kind}.{self.label}.events"

    def topics(self) -> dict[str, TopicSpec]:
        days = 7 if self.kind == TENANT else 30  # as `decisions` and `stops` are kept
        return {self.requests: _REQUESTS, self.events: TopicSpec(kept_for(days * _DAY))}


def owner_named(kind: str, name: str) -> Owner:
    if _LABEL.fullmatch(name):
        return Owner(kind, name)
    # It is longer than any plain label, so that no name can be taken for another's hash.
    return Owner(kind, "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest())


def owners_by_zone(connection: Connection) -> dict[str, set[Owner]]:
    """Those whose two topics exist, and can be seen."""
    topics, found = connection.metadata().topics, dict[str, set[Owner]]()
    start = re.escape(connection.prefix)
    pattern = re.compile(rf"{start}\.([\w-]+)\.({TENANT}|{DISPATCHER})\.([\w-]+)\.requests")
    for match in filter(None, map(pattern.fullmatch, topics)):
        zone, owner = match[1], Owner(match[2], match[3])
        if connection.topic(zone, owner.events) in topics:
            found.setdefault(zone, set()).add(owner)
    return found
