"""A client's link to Kafka, and the zone or region that it speaks to. Its methods block."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

from berth.client.asking import Asker
from berth.client.own_route import OwnRoute, find_own_route
from schemas.inputs import UNNAMED_TENANT, Input
from schemas.keys import split_key
from schemas.outputs import Decision, ZoneSummary
from streams.client import views
from streams.client.exchange import Ticket, encoded
from streams.client.session import Session
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.kafka.topics import create_zone, list_zones

_SUMMARY_SECONDS = 5
# An answer that is on its way is not worth reading the whole of `decisions` for.
_LOOK_BACK_AFTER_SECONDS = 0.5


class Send(NamedTuple):
    records: Sequence[tuple[str, Input]]
    """Each with its zone."""
    request_id: str = ""
    """Of the caller's request, if these are only steps on its way."""


def existing_zone(connection: Connection) -> str:
    """The zone that is meant when none is named."""
    if not list_zones(connection):
        raise StreamError(
            f"there is no zone with the prefix {connection.prefix}, or ACLs hide it; "
            "loading machines makes one"
        )
    return views.only_zone(connection)


class Link:
    def __init__(
        self,
        connection: Connection,
        zone: str | None,
        region: str | None,
        tenant: str = UNNAMED_TENANT,
        timeout: float = 30.0,
        own_topics: bool = False,
    ) -> None:
        if zone and region:
            raise ValueError("give a zone or a region, not both")
        self.connection, self.region, self._zone = connection, region, zone
        self.names_a_zone = bool(zone)
        self._asked_for = tenant, timeout, own_topics
        self._own: OwnRoute | None = None
        self._is_direct = False
        self._session: Session | None = None
        self._asker: Asker | None = None
        self._lock = threading.Lock()
        self._summaries: list[ZoneSummary] = []
        self._summaries_at = -float("inf")

    @property
    def own(self) -> OwnRoute | None:
        """Set if it goes through a gateway. That is settled once it has seen topics to use."""
        with self._lock:
            if not (self._own or self._is_direct):
                tenant, timeout, is_wanted = self._asked_for
                self._is_direct = not is_wanted and bool(list_zones(self.connection))
                if not self._is_direct:
                    self._own = find_own_route(self.connection, tenant, timeout, is_wanted)
            return self._own

    @property
    def session(self) -> Session:
        own = None if self._session else self.own
        with self._lock:
            self._session = self._session or Session(
                self.connection, own.exchange() if own else None
            )
            return self._session

    @property
    def asker(self) -> Asker:
        zone = self.zone()
        with self._lock:
            self._asker = self._asker or Asker(self.connection, zone)
            return self._asker

    def zone(self) -> str:
        if self.region:
            raise ValueError("this needs a client for one zone, not for a region")
        if not self._zone:
            self._zone = self.own.only_zone() if self.own else existing_zone(self.connection)
        return self._zone

    def zones(self) -> list[str]:
        return [summary.zone for summary in self.summaries()] if self.region else [self.zone()]

    def summaries(self) -> list[ZoneSummary]:
        assert self.region
        if time.monotonic() - self._summaries_at > _SUMMARY_SECONDS:
            self._summaries = (
                views.in_region(self.own.summaries(), self.region)
                if self.own
                else views.region_summaries(self.connection, self.region)
            )
            self._summaries_at = time.monotonic()
        return self._summaries

    def make_zone(self) -> None:
        if self.own:
            return
        if not self.region:
            self._zone = self._zone or views.only_zone(self.connection)
        if self.zone() not in list_zones(self.connection):
            create_zone(self.connection, self.zone())

    def is_connected(self) -> bool:
        """Whether `connect` would return at once."""
        return bool(self._session and self._zone and self._session.exchange.listens_to(self._zone))

    def connect(self) -> None:
        for zone in self.zones():
            self.session.listen(zone)

    def send(self, send: Send) -> list[Future[Decision]]:
        """Nothing is sent unless every record is valid."""
        values = [encoded(record) for _, record in send.records]
        session, records = self.session, send.records
        if own := self._own:
            records = [(zone, own.as_its_own(record)) for zone, record in records]
            values = [encoded(record) for _, record in records]
        for zone in {zone for zone, _ in records}:
            session.listen(zone)
        pairs = zip(records, values, strict=True)
        return [session.send(zone, record, value) for (zone, record), value in pairs]

    def look_back(self, ticket: Ticket, future: Future[Decision]) -> Decision | None:
        """The answer, if it has come or came before this client began to listen."""
        try:
            return future.result(_LOOK_BACK_AFTER_SECONDS)
        except TimeoutError:
            if self.own:
                return self.own.questions(ticket[0]).past_decision(split_key(ticket[1])[1])
            return views.past_decision(self.connection, *ticket)

    def close(self) -> None:
        if self._own:
            self._own.close()
        if self._asker:
            self._asker.close()
        if self._session:
            self._session.close()
