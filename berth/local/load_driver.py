"""Sends a trace's steps through Kafka as fast as they are answered."""

import time
from collections.abc import Callable, Iterable
from itertools import islice

from allocator.routing import Route, route
from berth.analysis.trace import Step
from schemas.bulk.codec import bulk_codec
from schemas.codec import codec
from schemas.inputs import Input, Request
from schemas.keys import key_of
from schemas.outputs import Decision, ZoneSummary
from streams.client.exchange import Exchange, Ticket, ticket_of
from streams.client.views import region_summaries
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError

MAX_UNANSWERED = 12_000
_STEPS_AT_A_TIME = 2048
# A run of steps is flushed whole, which takes the broker one request for each partition.
_LINGER_MS = 200
_SILENCE_SECONDS = 120
_SUMMARY_SECONDS = 1.0


class LoadDriver:
    """`watch` is called while waiting, and raises if waiting is pointless."""

    def __init__(
        self, connection: Connection, zones: Iterable[str], watch: Callable[[], None]
    ) -> None:
        self._connection, self._watch = connection, watch
        self._exchange = Exchange(connection, bulk_codec(Decision).decode_usual, _LINGER_MS)
        self.on_answer: Callable[[Decision], object] = lambda _: None
        self.passed_on: set[Ticket] = set()
        """Rejections after which a regional request went on to another zone."""
        self._journeys: dict[Ticket, tuple[Route, Request]] = {}
        self._zone_of_vm: dict[str, str] = {}
        self._summaries: dict[str, tuple[float, list[ZoneSummary]]] = {}
        self._patience = _SILENCE_SECONDS
        for zone in zones:
            self._exchange.listen(zone)

    def close(self) -> None:
        self._exchange.close(0)

    def play(self, steps: Iterable[Step], unanswered: int = MAX_UNANSWERED) -> None:
        """Returns once every step is answered. The steps must be valid, as a trace's are."""
        awaited, steps = self._exchange.awaited, iter(steps)
        at_a_time = min(_STEPS_AT_A_TIME, max(unanswered // 4, 1))
        while run := list(islice(steps, at_a_time)):
            requests = [step.record for step in run if type(step.record) is Request]
            values = iter(bulk_codec(Request).encode_all(requests))
            for step in run:
                value = next(values) if type(step.record) is Request else None
                if step.zone:
                    self._send(step.zone, step.record, value)
                else:
                    self._send_to_region(step)
            self._receive_until(lambda: len(awaited) + at_a_time <= unanswered)
        self._receive_until(lambda: not awaited)

    def _send(self, zone: str, record: Input, value: bytes | None = None) -> None:
        if type(record) is Request and record.wait_seconds:
            self._patience = max(self._patience, int(record.wait_seconds) + _SILENCE_SECONDS)
        self._exchange.send(zone, record, value or codec(type(record)).encode(record))

    def _send_to_region(self, step: Step) -> None:
        request = step.record
        assert isinstance(request, Request)
        if request.op == "delete":
            key = key_of(request.tenant, request.vms[0].vm_id)
            if key not in self._zone_of_vm:
                self._receive_until(lambda: key in self._zone_of_vm)
            self._send(self._zone_of_vm.pop(key), request)
            return
        fetched, summaries = self._summaries.get(step.region, (-_SUMMARY_SECONDS, []))
        if time.monotonic() - fetched > _SUMMARY_SECONDS:
            summaries = region_summaries(self._connection, step.region)
            self._summaries[step.region] = time.monotonic(), summaries
        journey = route(request, summaries)
        self._go_on(journey, request, *next(journey))

    def _go_on(self, journey: Route, request: Request, zone: str, attempt: Request) -> None:
        self._journeys[ticket_of(zone, attempt)] = journey, request
        self._send(zone, attempt)

    def _receive_until(self, done: Callable[[], bool]) -> None:
        heard = time.monotonic()
        self._exchange.flush(_LINGER_MS / 1000)
        while not done():
            if answers := self._exchange.receive(0.2):
                heard = time.monotonic()
            elif time.monotonic() - heard > self._patience:
                raise StreamError(f"no request has been answered for {self._patience} s")
            else:
                self._watch()
            for ticket, decision in answers:
                if ticket in self._journeys:
                    self._continue_journey(ticket, decision)
                else:
                    self.on_answer(decision)

    def _continue_journey(self, ticket: Ticket, decision: Decision) -> None:
        journey, request = self._journeys.pop(ticket)
        try:
            self._go_on(journey, request, *journey.send(decision))
            self._exchange.flush(_LINGER_MS / 1000)
            self.passed_on.add(ticket)
        except StopIteration:
            self._zone_of_vm.update(
                {key_of(request.tenant, vm.vm_id): ticket[0] for vm in request.vms}
            )
            self.on_answer(decision)
