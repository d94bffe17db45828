"""Passes on what tenants and dispatchers write to their own topics, if it is within their rights.

It uses no transaction, since one left open would hold up all of `requests`. After a crash some
records are passed on again, and the zone knows each of them by its request id.
"""

import logging
import time
from collections.abc import Sequence
from operator import add
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException

from schemas.access import Dispatcher, Tenant
from schemas.codec import Codec, codec
from schemas.digests import digest_of
from schemas.inputs import OPERATOR, UNNAMED_TENANT, Invalid, InventoryChange, Request, Unreadable
from schemas.intake import Intake
from schemas.outputs import DeadLetter, Decision
from schemas.validation import MAX_NAME_BYTES, InvalidInput, check_name
from streams.gateway.following import Follower
from streams.gateway.outbound import Outbound
from streams.gateway.rates import cost_of_reserving
from streams.gateway.rights import Forbidden, admit_answer, admit_request
from streams.gateway.routes import Route
from streams.kafka.connection import Connection
from streams.kafka.encoding import publisher
from streams.kafka.errors import StreamError
from streams.kafka.own_topics import TENANT
from streams.kafka.reading import Message

log = logging.getLogger(__name__)

_SEND_SECONDS = 30


class Passed(NamedTuple):
    handled: int
    admitted: int
    cost: int
    """What the reservations among them add to the sender's rate."""


class Inbound:
    def __init__(self, connection: Connection, follower: Follower, outbound: Outbound) -> None:
        self._zone, self._outbound = follower.zone, outbound
        self._producer = connection.producer(
            on_delivery=self._failed,
            delivery_report_only_error=True,
            message_timeout_ms=_SEND_SECONDS * 1000,
            linger_ms=50,  # each step flushes
        )
        names = ("requests", "inventory")
        self._requests, self._inventory = (connection.topic(self._zone.name, n) for n in names)
        self._publish = publisher(connection, self._zone.name, names, self._producer.produce)
        self._intakes: dict[bool, Intake[Any]] = {
            True: Intake(Request),
            False: Intake(InventoryChange),
        }
        self._failure = ""

    def pass_on(self, route: Route, messages: Sequence[Message], allowance: float) -> Passed:
        """It stops once reservations have cost the allowance. Each that is not admitted until then
        gets its refusal."""
        try:
            return self._pass_on(route, messages, allowance)
        except (KafkaException, StreamError, BufferError):
            raise
        except Exception:  # no record may stop the route, which all tenants share
            if len(messages) > 1:
                return self._one_by_one(route, messages, allowance)
            origin = route.requests, 0, messages[0].offset()
            log.exception("a fault on %s, partition %d, offset %d", *origin)
            self._outbound.give_back(route, DeadLetter(*origin, "a fault in Berth", b""))
            return Passed(1, 0, 0)

    def _one_by_one(self, route: Route, messages: Sequence[Message], allowance: float) -> Passed:
        total = Passed(0, 0, 0)
        for message in messages:
            total = Passed(*map(add, total, self.pass_on(route, [message], allowance)))
            if total.cost >= allowance:
                break
        return total

    def _pass_on(self, route: Route, messages: Sequence[Message], allowance: float) -> Passed:
        is_tenant = route.owner.kind == TENANT
        intake = self._intakes[is_tenant]
        avro: Codec[Any] = codec(Request if is_tenant else InventoryChange)
        values = [message.value() or b"" for message in messages]
        actor, admitted = f"kafka:{route.owner.kind}.{route.owner.label}", []
        too_old, handled, cost = self._too_old(messages), 0, 0
        for message, value, record in zip(messages, values, avro.decode_usual(values), strict=True):
            # The zone checks each again. Only what it could not answer must be caught here.
            if (
                record is None
                or len(value) > MAX_NAME_BYTES
                or not (is_tenant and record.request_id)
            ):
                record = intake.read(value, "" if is_tenant else f"@{message.offset()}")
            handled += 1
            if self._admit(route, message, record, actor, message.offset() in too_old):
                admitted.append(record)
                if type(record) is Request and record.reservation:
                    cost += cost_of_reserving(record)
                    if cost >= allowance:
                        break
        publish, encoded = self._publish, avro.encode_all(admitted)
        for each, value in zip(admitted, encoded, strict=True):
            if type(each) is Request:
                publish(self._requests, value, each.tenant)
            elif type(each) is InventoryChange:
                publish(self._inventory, value, each.machine_id)
        return Passed(handled, len(admitted), cost)

    def flush(self) -> None:
        """Raises unless all that was passed on is stored."""
        if self._producer.flush(_SEND_SECONDS) or self._failure:
            raise StreamError(self._failure or "Kafka has not stored the requests")

    def abandon(self) -> None:
        self._producer.purge(blocking=False)
        self._producer.poll(0)

    def _too_old(self, messages: Sequence[Message]) -> set[int]:
        """The zone may have forgotten their ids, and would then carry them out a second time."""
        oldest = (time.time() - self._zone.policy.request_id_seconds) * 1000
        if messages[0].timestamp()[1] >= oldest:
            return set()
        return {message.offset() for message in messages if message.timestamp()[1] < oldest}

    def _admit(self, route: Route, message: Message, record: Any, actor: str, is_old: bool) -> bool:
        sender = route.sender
        if type(record) is Unreadable:
            origin = route.requests, 0, message.offset()
            self._outbound.give_back(route, DeadLetter(*origin, record.cause, record.first_bytes))
        elif type(record) is Invalid:
            self._refuse(route, record, "invalid", record.cause)
        elif is_old:
            reason = "it is older than the zone remembers ids; it may have been carried out before"
            self._refuse(route, record, "expired", reason)
        else:
            try:
                if type(sender) is Tenant:
                    admit_request(record, sender, actor, self._zone.settings.evictable_below)
                elif type(sender) is Dispatcher:
                    check_name("request_id", f"dispatcher/{sender.name}/{record.request_id}")
                    admit_answer(record, sender, actor)
                else:
                    raise Forbidden(f"the zone has no {route.owner.kind} with these topics")
                return True
            except (Forbidden, InvalidInput) as error:
                code = "forbidden" if isinstance(error, Forbidden) else "invalid"
                self._refuse(route, record, code, str(error))
        return False

    def _refuse(self, route: Route, record: Any, code: str, reason: str) -> None:
        tenant = getattr(record, "tenant", OPERATOR)
        if tenant == UNNAMED_TENANT and route.sender:
            tenant = route.sender.name
        refusal = Decision(tenant, record.request_id, record.op, "rejected", code, reason)
        refusal.time, refusal.zone, refusal.digest = time.time(), self._zone.name, digest_of(record)
        self._outbound.refuse(route, refusal)

    def _failed(self, error: KafkaError | None, message: Message) -> None:
        if error:
            self._failure = f"cannot write to {message.topic()}: {error.str()}"
