"""Sends a trace's steps through Kafka as fast as they are answered."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any

from allocator.routing import Journey, Sends, route
from berth.analysis.regional import verdict_of
from berth.analysis.trace import Step
from schemas.codec import codec
from schemas.inputs import Input, Request
from schemas.keys import key_of
from schemas.ledger import Verdict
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


@dataclass
class _Trip:
    """A regional request on its way."""

    request: Request
    journey: Journey
    answers: dict[Ticket, Decision | None] = field(default_factory=dict)
    """To what it has sent last."""


def _zone_of_request(step: Step) -> str:
    return step.zone if type(step.record) is Request else ""


class LoadDriver:
    """`watch` is called while waiting, and raises if waiting is pointless."""

    def __init__(
        self,
        connection: Connection,
        zones: Iterable[str],
        watch: Callable[[], None],
        exchange: Exchange | None = None,
    ) -> None:
        self._connection, self._watch = connection, watch
        self._exchange = exchange or Exchange(connection, _LINGER_MS)
        self.on_answer: Callable[[Decision], object] | None = None
        self.passed_on: set[Ticket] = set()
        """Rejections after which a regional request went on to another zone."""
        self.refused: list[Verdict] = []
        """The regional requests that no zone was asked to place."""
        self._trips: dict[Ticket, _Trip] = {}
        self._zone_of_vm: dict[str, str] = {}
        """Once its request is answered, or may be waiting. Empty if it was refused."""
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
            for zone, part in groupby(run, _zone_of_request):
                if zone:
                    requests: list[Any] = [step.record for step in part]
                    self._allow_for(requests)
                    self._exchange.send_requests(zone, requests)
                else:
                    for step in part:
                        self._send_alone(step)
            self._receive_until(lambda: len(awaited) + at_a_time <= unanswered)
        self._receive_until(lambda: not awaited)

    def _send_alone(self, step: Step) -> None:
        if step.zone:
            self._send(step.zone, step.record)
        else:
            self._send_to_region(step)

    def _send(self, zone: str, record: Input) -> None:
        if type(record) is Request:
            self._allow_for([record])
        self._exchange.send(zone, record, codec(type(record)).encode(record))

    def _allow_for(self, requests: list[Request]) -> None:
        longest = max([request.wait_seconds or 0 for request in requests])
        self._patience = max(self._patience, int(longest) + _SILENCE_SECONDS)

    def _send_to_region(self, step: Step) -> None:
        request = step.record
        assert isinstance(request, Request)
        if request.op == "delete":
            key = key_of(request.tenant, request.vms[0].vm_id)
            self._await_zone_of(key)
            if zone := self._zone_of_vm.pop(key):
                self._send(zone, request)
            return
        fetched, summaries = self._summaries.get(step.region, (-_SUMMARY_SECONDS, []))
        if time.monotonic() - fetched > _SUMMARY_SECONDS:
            summaries = region_summaries(self._connection, step.region)
            self._summaries[step.region] = time.monotonic(), summaries
        journey = route(request, summaries, sender=None)
        self._go_on(_Trip(request, journey), next(journey))
        if any(vm.groups for vm in request.vms):  # the next member must find this one
            self._await_zone_of(key_of(request.tenant, request.vms[0].vm_id))

    def _await_zone_of(self, key: str) -> None:
        if key not in self._zone_of_vm:
            self._receive_until(lambda: key in self._zone_of_vm)

    def _go_on(self, trip: _Trip, sends: Sends) -> None:
        trip.answers = dict.fromkeys(ticket_of(*each) for each in sends)
        self._trips.update(dict.fromkeys(trip.answers, trip))
        for zone, record in sends:
            self._send(zone, record)
            if record.op == "create" and record.wait_seconds:
                self._settle(record, zone)

    def _settle(self, request: Request, zone: str) -> None:
        self._zone_of_vm.update({key_of(request.tenant, vm.vm_id): zone for vm in request.vms})

    def _receive_until(self, done: Callable[[], bool]) -> None:
        heard = time.monotonic()
        self._exchange.flush(_LINGER_MS / 1000)
        while not done():
            is_asked = self.on_answer or self._trips
            answers = self._exchange.receive(0.2) if is_asked else []
            if answers or (not is_asked and self._exchange.receive_values(0.2)[0]):
                heard = time.monotonic()
            elif time.monotonic() - heard > self._patience:
                raise StreamError(f"no request has been answered for {self._patience} s")
            else:
                self._watch()
            for ticket, decision in answers:
                if ticket in self._trips:
                    self._continue_trip(ticket, decision)
                elif self.on_answer:
                    self.on_answer(decision)

    def _continue_trip(self, ticket: Ticket, decision: Decision) -> None:
        trip = self._trips.pop(ticket)
        trip.answers[ticket] = decision
        if len(answers := [each for each in trip.answers.values() if each]) < len(trip.answers):
            return
        try:
            self._go_on(trip, trip.journey.send(answers))
            self._exchange.flush(_LINGER_MS / 1000)
            if decision.op == "create":
                self.passed_on.add(ticket)
        except StopIteration as end:
            answer: Decision = end.value
            self._settle(trip.request, answer.zone)
            if not answer.zone:
                self.refused.append(verdict_of(trip.request, answer))
            if self.on_answer:
                self.on_answer(answer)
