"""How a route reaches a zone: it sends a request and waits, or asks a question."""

import asyncio
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from berth.gateway.callers import Caller, not_signed_in
from berth.gateway.problems import Refused
from schemas.digests import digest_of
from schemas.inputs import Request
from schemas.keys import key_of
from schemas.outputs import Decision
from schemas.validation import InvalidInput
from streams.client.exchange import encoded
from streams.client.session import Session
from streams.gateway.privacy import private_reason
from streams.gateway.rates import cost_of_reserving
from streams.gateway.rights import admit_request
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError

T = TypeVar("T")

ANSWER_SECONDS = 30
# A create whose wait ends within this time is answered with its decision.
_SHORT_WAIT_SECONDS = 10
_LOOK_SECONDS = 0.1
_THREADS, _THREADS_OF_A_TENANT = 64, 4


class Zones:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._connecting = connection, threading.Lock()
        self._session: Session | None = None
        self._heard_at = 0.0
        self._threads = ThreadPoolExecutor(_THREADS)
        self._turns: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_THREADS_OF_A_TENANT)
        )

    async def ask(self, caller: Caller, question: Callable[..., T], *arguments: Any) -> T:
        """`question` blocks, and takes the tenant first."""
        async with self._turns[caller.tenant.name]:
            try:
                asked = self._threads.submit(question, caller.tenant, *arguments)
                return await asyncio.wrap_future(asked)
            finally:
                if caller.gateway.loaded is caller.loaded and not caller.still_holds():
                    raise not_signed_in()  # in catching up, the gateway has learned of it

    async def send(self, caller: Caller, request: Request, key: str | None) -> Decision | None:
        """None if it waits for room. Once it returns, every gateway's reads show its effect."""
        if key and request.request_id not in ("", key):
            raise InvalidInput("Idempotency-Key and request_id differ; give one of them")
        request.request_id = key or request.request_id or uuid.uuid4().hex
        settings = caller.loaded.follower.zone.settings
        admit_request(request, caller.tenant, caller.actor, settings.evictable_below)
        caller.gateway.budgets[caller.tenant.name].requests.spent += cost_of_reserving(request)
        value, zone, session = encoded(request), caller.gateway.zone, self._session
        if session is None or not session.exchange.listens_to(zone):
            session = await asyncio.wrap_future(self._threads.submit(self._listening_to, zone))
        answer = asyncio.wrap_future(session.send(zone, request, value))
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                while not (await asyncio.wait([answer], timeout=_LOOK_SECONDS))[0]:
                    if _waits_long(caller, request):
                        return None
                decision, self._heard_at = answer.result(), time.monotonic()
        except (TimeoutError, StreamError):
            if self._session is session and time.monotonic() - self._heard_at > ANSWER_SECONDS:
                self._session, self._heard_at = None, time.monotonic()
                self._threads.submit(session.close)  # its clients may never connect again
            detail = "the zone has not answered; send it again with this id as Idempotency-Key"
            raise Refused(503, detail, request_id=request.request_id) from None
        finally:
            answer.cancel()
        if decision.outcome != "rejected":
            # Kafka may show a commit in `decisions` a moment before it does in the ledger.
            held = caller.loaded.follower.when_it_holds(decision.sequence + 1)
            with suppress(TimeoutError):
                if not held.done():
                    await asyncio.wait_for(asyncio.wrap_future(held), _SHORT_WAIT_SECONDS)
        return replace(decision, reason=private_reason(decision.reason))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with suppress(StreamError):  # their senders have been told to try again
            if self._session:
                self._session.close()

    def _listening_to(self, zone: str) -> Session:
        with self._connecting:
            session = self._session = self._session or Session(self._connection)
        session.listen(zone)
        return session


def _waits_long(caller: Caller, request: Request) -> bool:
    waitlist = caller.loaded.follower.zone.waitlist
    waiter = waitlist.by_request.get(key_of(request.tenant, request.request_id))
    if waiter is None or digest_of(waiter.request) != digest_of(request):
        return False
    return waiter.deadline - time.time() > _SHORT_WAIT_SECONDS
