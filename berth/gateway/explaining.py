"""Explains past requests, one at a time, in a child process that rebuilds the zone as it was."""

import asyncio
import threading

import msgspec

from allocator.placing.explain import Explanation
from berth.dashboard.explainer import Explainer, Question
from streams.gateway.answering import Unknown
from streams.gateway.rates import TooFast
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError

_TURN_SECONDS = 20


class PastRequests:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._turn = connection, threading.Lock()

    def explain(self, zone: str, tenant: str, request_id: str, machine_id: str) -> Explanation:
        unknown = Unknown(f"the zone knows no request {request_id!r} of the tenant's")
        if "\0" in request_id + machine_id:  # no command line can hold it
            raise unknown
        if not self._turn.acquire(timeout=_TURN_SECONDS):
            raise TooFast("the gateway is busy with other explanations", _TURN_SECONDS)
        try:
            question = Question(zone, tenant, request_id, machine_id, 0)
            answer = asyncio.run(Explainer(self._connection).answer(question))
        finally:
            self._turn.release()
        if answer["state"] == "done":
            return msgspec.convert(answer["explanation"], Explanation)
        if "knows no request" in answer["error"] or "has been trimmed" in answer["error"]:
            raise unknown
        raise StreamError(answer["error"])
