"""An exchange with a thread that sends inputs, and one that turns answers into futures."""

import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from schemas import digests
from schemas.codec import codec
from schemas.inputs import Input, Request
from schemas.outputs import Decision
from streams.client.exchange import Exchange, Ticket, ticket_of
from streams.client.outbox import Outbox, fail
from streams.kafka.connection import Connection
from streams.kafka.errors import BrokerDown, StreamError


def _is_for(decision: Decision, sent: Input | None) -> bool:
    """Two senders may use one id for different content, and each must get its own answer."""
    if sent is None or (decision.code == "invalid" and not decision.digest):
        return decision.code != digests.REUSED
    return digests.answers(decision, sent)


class _Answer(Future[Decision]):
    """A flood keeps thousands, so it holds few objects for the garbage collector to visit."""

    ticket: Ticket
    kind: type[Input]
    sent = b""
    """The input's value, if this session sent it."""


class Session:
    def __init__(self, connection: Connection, exchange: Exchange | None = None) -> None:
        connection.metadata()
        self.exchange = exchange or Exchange(connection)
        self._futures: dict[Ticket, tuple[_Answer, ...]] = {}
        self._on_done = self._forget  # bound once, for all futures
        self._outbox = Outbox(self.exchange)
        self._lock, self._listening = threading.Lock(), threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._receive, name="berth-answers", daemon=True)
        self._thread.start()

    def listen(self, zone: str) -> None:
        """Blocks the first time for each zone."""
        with self._listening:
            if not self.exchange.listens_to(zone):
                self.exchange.listen(zone)

    def expect(self, ticket: Ticket) -> Future[Decision]:
        """Cancelling the future stops the waiting, not the request."""
        return self._await(_Answer(), ticket)

    def send(self, zone: str, record: Input, value: bytes) -> Future[Decision]:
        if self._closing.is_set():
            raise StreamError("the client is closed")
        future = _Answer()
        future.kind, future.sent = type(record), value
        self._outbox.put(zone, record, value, self._await(future, ticket_of(zone, record)))
        return future

    def close(self) -> None:
        if self._closing.is_set():
            return
        self._closing.set()
        self._outbox.close()
        self._thread.join()
        awaited = bool(self._futures)
        unsent = self.exchange.close(5 if awaited else 0)
        self._fail_all(StreamError("the client was closed before the answer came"))
        if unsent and awaited:
            raise BrokerDown(f"{unsent} requests could not be sent before the client closed")

    def _await(self, future: _Answer, ticket: Ticket) -> _Answer:
        future.ticket = ticket
        future.add_done_callback(self._on_done)
        with self._lock:
            self._futures[ticket] = (*self._futures.get(ticket, ()), future)
            self.exchange.awaited.add(ticket)
        return future

    def _forget(self, future: Any) -> None:
        with self._lock:
            futures = self._futures.pop(future.ticket, ())
            if others := tuple([other for other in futures if other is not future]):
                self._futures[future.ticket] = others
            else:
                self.exchange.awaited.discard(future.ticket)

    def _receive(self) -> None:
        while not self._closing.is_set():
            try:
                answers = self.exchange.receive(0.1, once=False)
            except Exception as error:
                self._fail_all(error)
                continue
            if answers:
                self._resolve(answers)

    def _resolve(self, answers: list[tuple[Ticket, Decision]]) -> None:
        with self._lock:
            found = [
                (f, answer) for ticket, answer in answers for f in self._futures.get(ticket, ())
            ]
        # A digest is of the input as the zone decodes it.
        requests = codec(Request).decode_usual([future.sent for future, _ in found])
        for (future, decision), request in zip(found, requests, strict=True):
            sent = request or (codec(future.kind).decode(future.sent) if future.sent else None)
            if _is_for(decision, sent):
                with suppress(InvalidStateError):  # it is cancelled, or answered twice
                    future.set_result(decision)

    def _fail_all(self, error: Exception) -> None:
        with self._lock:
            failed, self._futures = self._futures, {}
            self.exchange.awaited.clear()
        for future in (future for futures in failed.values() for future in futures):
            fail(future, error)
