"""Whose each pair of own topics is."""

import logging
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

from schemas.access import Dispatcher, Tenant
from schemas.questions import Reply
from streams.gateway.following import Follower
from streams.gateway.replies import Sender
from streams.kafka.connection import Connection
from streams.kafka.errors import BrokerDown, StreamError
from streams.kafka.own_topics import DISPATCHER, TENANT, Owner, owner_named, owners_by_zone
from streams.kafka.reading import Message
from streams.kafka.topics import create_topics

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5


@dataclass(eq=False)
class Route:
    owner: Owner
    requests: str
    events: str
    sender: Sender = None
    backlog: deque[Message] = field(default_factory=deque)
    """Read, and not yet dealt with."""
    resumes_at: int | None = None
    """Set while its topic is not fetched, because of that backlog."""
    reply: Future[Reply] | None = None
    """To the question at the head of the backlog."""

    @property
    def takes_json(self) -> bool:
        return isinstance(self.sender, Tenant) and self.sender.encoding == "json"


class Routes:
    def __init__(self, connection: Connection, follower: Follower) -> None:
        self._connection, self._follower, self._zone = connection, follower, follower.zone.name
        self.by_topic: dict[str, Route] = {}
        self.tenants: dict[str, Route] = {}
        self.dispatchers: dict[str, Route] = {}
        self._by_machine: dict[str, list[Route]] = {}
        self._revision, self._retry_at = -1, float("inf")
        self._trouble = ""

    def of_machine(self, machine_id: str) -> list[Route]:
        if machine_id not in self._by_machine:
            self._by_machine[machine_id] = [
                route
                for route in self.dispatchers.values()
                if isinstance(route.sender, Dispatcher) and route.sender.answers_for(machine_id)
            ]
        return self._by_machine[machine_id]

    def refresh(self) -> list[Route]:
        """Follows changes to the zone's tenants and dispatchers. Returns the new routes."""
        access = self._follower.zone.access
        if access.revision == self._revision and time.monotonic() < self._retry_at:
            return []
        with self._follower.still():
            self._revision = access.revision
            senders: dict[Owner, Sender] = {
                **{owner_named(TENANT, name): each for name, each in access.tenants.items()},
                **{Owner(DISPATCHER, name): each for name, each in access.dispatchers.items()},
            }
        topic, before = self._connection.topic, self.by_topic
        self.by_topic, self.tenants, self.dispatchers, self._by_machine = {}, {}, {}, {}
        for owner in self._with_topics(set(senders)):
            name = topic(self._zone, owner.requests)
            route = before.get(name) or Route(owner, name, topic(self._zone, owner.events))
            self.by_topic[name], route.sender = route, senders.get(owner)
            if route.sender:
                named = self.tenants if owner.kind == TENANT else self.dispatchers
                named[route.sender.name] = route
        if before.keys() - self.by_topic.keys():
            raise StreamError("the topics of a tenant or a dispatcher have been deleted")
        return [route for name, route in self.by_topic.items() if name not in before]

    def _with_topics(self, wanted: set[Owner]) -> set[Owner]:
        """Those that have been removed too, so that what they send is refused, and not kept."""
        found = owners_by_zone(self._connection).get(self._zone, set())
        self._retry_at = float("inf")
        if missing := wanted - found:
            specs = {name: spec for owner in missing for name, spec in owner.topics().items()}
            try:
                create_topics(self._connection, self._zone, specs)
            except BrokerDown:
                raise
            except StreamError as error:
                if str(error) != self._trouble:
                    log.warning("zone %s: %s", self._zone, error)
                self._trouble, self._retry_at = str(error), time.monotonic() + _RETRY_SECONDS
                return found
        return found | wanted
