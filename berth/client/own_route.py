"""A client's way to its zones through a gateway, by the topics of one tenant or dispatcher."""

import threading

from msgspec.structs import replace

from schemas.inputs import OPERATOR, UNNAMED_TENANT, Input, InventoryChange, Request
from schemas.outputs import ZoneSummary
from schemas.questions import Question
from streams.client.own_exchange import OwnExchange, Questions
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.kafka.own_topics import TENANT, Owner, owner_named, owners_by_zone


class OwnRoute:
    def __init__(self, connection: Connection, owner: Owner, tenant: str, timeout: float) -> None:
        self._connection, self.owner, self.tenant, self._timeout = (
            connection,
            owner,
            tenant,
            timeout,
        )
        self._questions: dict[str, Questions] = {}
        self._lock = threading.Lock()

    def exchange(self) -> OwnExchange:
        return OwnExchange(self._connection, self.owner, self.tenant)

    def questions(self, zone: str) -> Questions:
        with self._lock:
            if zone not in self._questions:
                self._questions[zone] = Questions(self._connection, zone, self.owner, self._timeout)
            return self._questions[zone]

    def as_its_own(self, record: Input) -> Input:
        if self.owner.kind == TENANT and isinstance(record, Request):
            return replace(record, tenant=self.tenant)
        if self.owner.kind != TENANT and isinstance(record, InventoryChange):
            return record
        raise StreamError(
            f"the {self.owner.kind} {self.owner.label} is not authorized to {record.op}"
        )

    def only_zone(self) -> str:
        if len(zones := self._zones()) != 1:
            raise StreamError(f"name a zone: there are {', '.join(zones)}")
        return zones[0]

    def summary(self, zone: str) -> ZoneSummary | None:
        return self.questions(zone).ask(Question("summary"), ZoneSummary | None)  # type: ignore[arg-type]

    def summaries(self) -> list[ZoneSummary]:
        return [summary for zone in self._zones() if (summary := self.summary(zone))]

    def close(self) -> None:
        with self._lock:
            while self._questions:
                self._questions.popitem()[1].close()

    def _zones(self) -> list[str]:
        return sorted(z for z, its in owners_by_zone(self._connection).items() if self.owner in its)


def find_own_route(
    connection: Connection, tenant: str, timeout: float, is_needed: bool
) -> OwnRoute | None:
    """That of the tenant. If none is named, the only one that ACLs let it see."""
    seen = {owner for owners in owners_by_zone(connection).values() for owner in owners}
    if (owner := owner_named(TENANT, tenant)) in seen:
        return OwnRoute(connection, owner, tenant, timeout)
    if tenant in ("", UNNAMED_TENANT) and len(seen) == 1 and not is_needed:
        (owner,) = seen
        if not owner.is_hashed:
            name = owner.label if owner.kind == TENANT else OPERATOR
            return OwnRoute(connection, owner, name, timeout)
    if seen or is_needed:
        others = ", ".join(f"the {each.kind} {each.label}" for each in sorted(seen)[:5]) or "nobody"
        raise StreamError(
            f"the tenant {tenant!r} has no topics that can be seen here; {others} has"
        )
    return None
