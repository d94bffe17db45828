"""Explains past requests: a rejection at once, and others one at a time in a child process."""

import asyncio
import threading

import msgspec

from berth.dashboard.explainer import Explainer, Question
from schemas.explanations import Explanation
from schemas.zone_questions import AboutRequest
from streams.client.explanations import QuickExplanations
from streams.gateway.answering import Unknown
from streams.gateway.rates import TooFast
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError

_TURN_SECONDS = 20


class PastRequests:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._turn = connection, threading.Lock()
        self._quick = QuickExplanations(connection)

    def explain(self, zone: str, asked: AboutRequest) -> Explanation:
        try:
            return self._quick.find(zone, asked) or self._from_a_child(zone, asked)
        except (LookupError, StreamError) as error:
            if str(error).startswith("the request has no VM"):
                raise Unknown(str(error)) from None
            if "knows no request" in str(error) or "has been trimmed" in str(error):
                known = f"no request {asked.request_id!r} of the tenant's"
                raise Unknown(f"the zone knows {known}") from None
            raise

    def close(self) -> None:
        self._quick.close()

    def _from_a_child(self, zone: str, asked: AboutRequest) -> Explanation:
        if "\0" in asked.request_id + asked.machine_id + asked.vm_id:  # no command line can hold it
            raise LookupError("it knows no request")
        if not self._turn.acquire(timeout=_TURN_SECONDS):
            raise TooFast("the gateway is busy with other explanations", _TURN_SECONDS)
        try:
            question = Question(
                zone, asked.tenant, asked.request_id, asked.machine_id, 0, asked.vm_id
            )
            answer = asyncio.run(Explainer(self._connection).from_a_child(question))
        finally:
            self._turn.release()
        if answer["state"] != "done":
            raise StreamError(answer["error"])
        return msgspec.convert(answer["explanation"], Explanation)
