"""Gives each tenant and dispatcher its own part of the zone's outputs, exactly once.

The events and the positions of all that the gateway has read are committed in one transaction.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from confluent_kafka import Consumer, TopicPartition

from schemas.codec import codec
from schemas.hosts import StopOrder
from schemas.inputs import OPERATOR
from schemas.metadata import to_json
from schemas.outputs import DeadLetter, Decision, Placement
from schemas.questions import Reply
from schemas.reservations import Booking
from streams.client.reservations import booking_in
from streams.client.views import placement_in
from streams.gateway.privacy import for_dispatcher, private_booking, private_reason
from streams.gateway.rights import dispatcher_and_id
from streams.gateway.routes import Route, Routes
from streams.kafka.connection import Connection
from streams.kafka.encoding import decoder, record_of
from streams.kafka.reading import Message

log = logging.getLogger(__name__)

OUTPUTS = ("placements", "reservations", "stops", "decisions", "repeats")
_TRANSACTION_SECONDS = 30


class Outbound:
    def __init__(self, connection: Connection, zone: str, routes: Routes) -> None:
        self._zone, self._routes = zone, routes
        self._decoders = {name: decoder(connection, record_of(name)) for name in OUTPUTS}
        self._producer = connection.producer(
            transactional_id=connection.topic(zone, "gateway"),
            transaction_timeout_ms=_TRANSACTION_SECONDS * 1000,
            linger_ms=50,  # the commit flushes
        )
        self.is_open = False

    def fence(self) -> None:
        """After it, no earlier leader can commit."""
        self._producer.init_transactions(_TRANSACTION_SECONDS)

    def read(self, name: str, messages: Sequence[Message]) -> list[Any]:
        """The records of one of OUTPUTS."""
        usual = codec(record_of(name)).decode_usual([m.value() or b"" for m in messages])
        records = [r or self._unusual(name, m) for r, m in zip(usual, messages, strict=True)]
        return [record for record in records if record]

    def pass_on(self, name: str, records: Sequence[Any]) -> None:
        if name == "stops":
            self._write("stop", self._orders(records))
        elif name == "placements":
            self._write("placement", self._placements(records))
        elif name == "reservations":
            self._write("reservation", self._bookings(records))
        else:
            self._write(name.removesuffix("s"), self._decisions(records))

    def refuse(self, route: Route, refusal: Decision) -> None:
        """It is no decision of the zone's, and leaves the request id free."""
        self._write("repeat", [(route, refusal.request_id, refusal)])

    def give_back(self, route: Route, letter: DeadLetter) -> None:
        self._write("dead-letter", [(route, str(letter.offset), letter)])

    def reply(self, route: Route, reply: Reply) -> None:
        self._begin()
        value = msgspec.json.encode(reply)
        self._producer.produce(route.events, value, f"reply/{reply.question_id}", 0)

    def commit(self, consumer: Consumer, positions: Mapping[tuple[str, int], int]) -> None:
        """After an error it is unknown whether it did, so the caller must start over."""
        self._begin()
        offsets = [TopicPartition(*place, offset) for place, offset in positions.items()]
        group = consumer.consumer_group_metadata()
        self._producer.send_offsets_to_transaction(offsets, group, _TRANSACTION_SECONDS)
        self._producer.commit_transaction(_TRANSACTION_SECONDS)
        self.is_open = False

    def _begin(self) -> None:
        if not self.is_open:
            self._producer.begin_transaction()
            self.is_open = True

    def _unusual(self, name: str, message: Message) -> Any:
        decode: Any = self._decoders[name]
        try:
            if name == "placements":
                return placement_in(message, self._zone, decode)
            if name == "reservations":
                return booking_in(message, self._zone, decode)
            return decode(message.value() or b"")
        except (ValueError, KeyError, AttributeError) as error:
            log.warning("passing over %s, offset %d: %s", message.topic(), message.offset(), error)
            return None

    def _decisions(self, decisions: Sequence[Decision]) -> Iterable[tuple[Route, str, Decision]]:
        tenants, dispatchers = self._routes.tenants, self._routes.dispatchers
        for decision in decisions:
            if route := tenants.get(decision.tenant):
                if decision.reason:
                    decision.reason = private_reason(decision.reason)
                yield route, decision.request_id, decision
            elif decision.tenant == OPERATOR:
                name, request_id = dispatcher_and_id(decision.request_id) or ("", "")
                if route := dispatchers.get(name):
                    yield route, request_id, for_dispatcher(decision, request_id)

    def _placements(self, events: Sequence[Placement]) -> Iterable[tuple[Route, str, Placement]]:
        tenants, of_machine = self._routes.tenants, self._routes.of_machine
        for event in events:
            if event.reason:
                event.reason = private_reason(event.reason)
            if route := tenants.get(event.tenant):
                yield route, event.vm_id, event
            if self._routes.dispatchers:
                for host in {*of_machine(event.machine_id), *of_machine(event.previous_machine_id)}:
                    yield host, event.vm_id, event

    def _bookings(self, bookings: Sequence[Booking]) -> Iterable[tuple[Route, str, Booking]]:
        for booking in bookings:
            if route := self._routes.tenants.get(booking.tenant):
                yield route, booking.reservation.reservation_id, private_booking(booking)

    def _orders(self, orders: Sequence[StopOrder]) -> Iterable[tuple[Route, str, StopOrder]]:
        for order in orders:
            for route in self._routes.of_machine(order.machine_id):
                yield route, order.vm_id, order

    def _write(self, kind: str, events: Iterable[tuple[Route, str, Any]]) -> None:
        if not (listed := list(events)):
            return
        self._begin()
        values = codec(type(listed[0][2])).encode_all([record for _, _, record in listed])
        produce = self._producer.produce
        for (route, name, record), value in zip(listed, values, strict=True):
            produce(
                route.events, to_json(record) if route.takes_json else value, f"{kind}/{name}", 0
            )
