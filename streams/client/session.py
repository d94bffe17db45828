"""An exchange with a thread that turns answers into futures."""

import threading
from concurrent.futures import Future

from schemas import digests
from schemas.codec import codec
from schemas.inputs import Input
from schemas.outputs import Decision
from streams.client.exchange import Exchange, Ticket, ticket_of
from streams.kafka.connection import Connection
from streams.kafka.errors import BrokerDown, StreamError


def _is_for(decision: Decision, sent: Input | None) -> bool:
    """Two senders may use one id for different content, and each must get its own answer."""
    if sent is None or (decision.code == "invalid" and not decision.digest):
        return decision.code != digests.REUSED
    return digests.answers(decision, sent)


class Session:
    def __init__(self, connection: Connection) -> None:
        connection.metadata()
        self.exchange = Exchange(connection)
        self._futures: dict[Ticket, dict[Future[Decision], Input | None]] = {}
        self._lock, self._listening = threading.Lock(), threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._receive, name="berth-answers", daemon=True)
        self._thread.start()

    def listen(self, zone: str) -> None:
        """Blocks the first time for each zone."""
        with self._listening:
            if not self.exchange.listens_to(zone):
                self.exchange.listen(zone)

    def expect(self, ticket: Ticket, sent: Input | None = None) -> Future[Decision]:
        """Cancelling the future stops the waiting, not the request."""
        future: Future[Decision] = Future()
        with self._lock:
            self._futures.setdefault(ticket, {})[future] = sent
            self.exchange.awaited.add(ticket)
        future.add_done_callback(lambda _: self._forget(ticket, future))
        return future

    def send(self, zone: str, record: Input, value: bytes) -> Future[Decision]:
        if self._closing.is_set():
            raise StreamError("the client is closed")
        future = self.expect(ticket_of(zone, record), codec(type(record)).decode(value))
        self.exchange.send(zone, record, value)
        return future

    def close(self) -> None:
        if self._closing.is_set():
            return
        self._closing.set()
        self._thread.join()
        awaited = bool(self._futures)
        unsent = self.exchange.close(5 if awaited else 0)
        self._fail_all(StreamError("the client was closed before the answer came"))
        if unsent and awaited:
            raise BrokerDown(f"{unsent} requests could not be sent before the client closed")

    def _forget(self, ticket: Ticket, future: Future[Decision]) -> None:
        with self._lock:
            others = self._futures.get(ticket, {})
            others.pop(future, None)
            if not others:
                self._futures.pop(ticket, None)
                self.exchange.awaited.discard(ticket)

    def _receive(self) -> None:
        while not self._closing.is_set():
            try:
                answers = self.exchange.receive(0.1, once=False)
            except Exception as error:
                self._fail_all(error)
                continue
            for ticket, decision in answers:
                with self._lock:
                    futures = list(self._futures.get(ticket, {}).items())
                for future, sent in futures:
                    if _is_for(decision, sent) and future.set_running_or_notify_cancel():
                        future.set_result(decision)

    def _fail_all(self, error: Exception) -> None:
        with self._lock:
            failed, self._futures = self._futures, {}
            self.exchange.awaited.clear()
        for future in (future for futures in failed.values() for future in futures):
            if future.set_running_or_notify_cancel():
                future.set_exception(error)
