"""The asyncio client. Whatever would block runs on a thread; waiting for an answer takes none."""

import asyncio
from collections.abc import Collection, Coroutine, Mapping, Sequence
from typing import Any, Generic, Self

from berth.client import subscription
from berth.client.conversations import Conversation
from berth.client.link import Send
from berth.client.operations import CHECK_SECONDS, Operations
from berth.client.reservations import find_reservation, list_reservations
from berth.client.subscription import Event, Subscription
from schemas.explanations import DrainPlan, Explanation
from schemas.hosts import MachineStatus, StopOrder
from schemas.model import Vm
from schemas.outputs import Decision, Placement
from schemas.reservations import Booking
from schemas.settings import Settings
from schemas.views import UsageReport, VmView


class AsyncSubscription(Generic[Event]):
    """A `Subscription`, to be awaited. It is made when `async with` enters it."""

    def __init__(self, opening: Coroutine[Any, Any, Subscription[Event]]) -> None:
        self._opening = opening
        self._fetching: asyncio.Future[int] | None = None
        self._ready = 0

    async def __aenter__(self) -> Self:
        self._subscription = await self._opening
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._rest()
        await asyncio.to_thread(self._subscription.close)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._ready:
            await self._fetch(to_end=False)
        return self._take()

    @property
    def position(self) -> str:
        return self._subscription.position

    async def catch_up(self) -> list[Event]:
        await self._fetch(to_end=True)
        return [self._take() for _ in range(self._ready)]

    def _take(self) -> Event:
        self._ready -= 1
        return next(self._subscription)

    async def _fetch(self, to_end: bool) -> None:
        await self._rest()
        self._fetching = asyncio.ensure_future(asyncio.to_thread(self._subscription.fetch, to_end))
        self._ready = await asyncio.shield(self._fetching)

    async def _rest(self) -> None:
        """A fetch outlives a cancelled task, and a consumer serves one thread at a time."""
        if self._fetching:
            await asyncio.wait([self._fetching])


class AsyncClient(Operations[Coroutine[Any, Any, Decision], Coroutine[Any, Any, list[Decision]]]):
    """The calls of `Client`, to be awaited."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.to_thread(self._queries.views.close)
        await asyncio.to_thread(self._link.close)

    async def wait(self, request_id: str, timeout: float | None = None) -> Decision:
        future, earlier = await asyncio.to_thread(self._queries.find_answer, request_id)
        try:
            async with asyncio.timeout(self._timeout if timeout is None else timeout):
                return earlier or await asyncio.wrap_future(future)
        except TimeoutError:
            raise self._no_answer(self._link.zone(), request_id) from None
        finally:
            future.cancel()

    def placements(
        self, from_start: bool = False, after: str | None = None
    ) -> AsyncSubscription[Placement]:
        return AsyncSubscription(
            asyncio.to_thread(subscription.placements, self._link, from_start, after)
        )

    def stop_orders(
        self, from_start: bool = False, after: str | None = None
    ) -> AsyncSubscription[StopOrder]:
        return AsyncSubscription(
            asyncio.to_thread(subscription.stop_orders, self._link, from_start, after)
        )

    def reservation_events(
        self, from_start: bool = False, after: str | None = None
    ) -> AsyncSubscription[Booking]:
        return AsyncSubscription(
            asyncio.to_thread(subscription.reservations, self._link, from_start, after)
        )

    async def reservations(self, *, all_tenants: bool = False) -> list[Booking]:
        tenant = None if all_tenants else self._tenant
        return await asyncio.to_thread(list_reservations, self._link, tenant)

    async def reservation(self, reservation_id: str) -> Booking | None:
        return await asyncio.to_thread(find_reservation, self._link, self._tenant, reservation_id)

    async def machine_statuses(self) -> list[MachineStatus]:
        return await asyncio.to_thread(self._queries.machine_statuses)

    async def settings(self) -> Settings:
        return await asyncio.to_thread(self._queries.settings)

    async def vms(self, *, stranded: bool = False) -> list[Placement]:
        return await asyncio.to_thread(self._queries.vms, stranded)

    async def vm(self, vm_id: str) -> VmView | None:
        return await asyncio.to_thread(self._queries.views.vm, vm_id)

    async def list_vms(
        self,
        *,
        states: Collection[str] = (),
        metadata: Mapping[str, str] | None = None,
        machine_id: str = "",
        all_tenants: bool = False,
    ) -> list[VmView]:
        return await asyncio.to_thread(
            self._queries.views.list_vms, states, metadata, machine_id, all_tenants
        )

    async def wait_until(
        self, state: str, *vm_ids: str, timeout: float | None = None
    ) -> list[VmView]:
        seconds = self._timeout if timeout is None else timeout
        return await asyncio.to_thread(self._queries.views.wait_until, state, vm_ids, seconds)

    async def usage(
        self,
        since: float | None = None,
        until: float | None = None,
        *,
        by: Sequence[str] = ("tenant",),
        all_tenants: bool = False,
    ) -> UsageReport:
        return await asyncio.to_thread(self._queries.views.usage, since, until, by, all_tenants)

    async def explain(
        self, request_id: str, *, machine_id: str = "", vm_id: str = ""
    ) -> Explanation:
        return await asyncio.to_thread(self._queries.explain, request_id, machine_id, vm_id)

    async def dry_run(
        self, *vms: Vm, priority: int = 0, machine_id: str = "", vm_id: str = ""
    ) -> Explanation:
        request = self._create_request(vms, None, priority, None, "")
        return await asyncio.to_thread(self._queries.dry_run, request, machine_id, vm_id)

    async def dry_run_drain(self, *machine_ids: str) -> DrainPlan:
        return await asyncio.to_thread(self._queries.dry_run_drain, machine_ids)

    async def _one(self, conversation: Conversation, makes_zone: bool = False) -> Decision:
        return (await self._many(conversation, makes_zone))[0]

    async def _many(self, conversation: Conversation, makes_zone: bool = False) -> list[Decision]:
        if makes_zone:
            await asyncio.to_thread(self._link.make_zone)
        if not self._link.is_connected():
            await asyncio.to_thread(self._link.connect)
        try:
            send = next(conversation)
            while True:
                send = conversation.send(await self._answers(send))
        except StopIteration as end:
            decisions: list[Decision] = end.value
            return decisions

    async def _answers(self, send: Send) -> list[Decision]:
        futures = [asyncio.wrap_future(future) for future in self._link.send(send)]
        answers = asyncio.gather(*futures)
        try:
            async with asyncio.timeout(self._patience(send)):
                if not (await asyncio.wait([answers], timeout=CHECK_SECONDS))[0]:
                    await asyncio.to_thread(self._link.connection.metadata)  # says so if it is down
                return await answers
        except TimeoutError:
            unanswered = next(
                (n for n, f in enumerate(futures) if f.cancelled() or not f.done()), 0
            )
            raise self._no_answer_to(send, unanswered) from None
        finally:
            for future in futures:
                future.cancel()
            answers.add_done_callback(lambda done: done.cancelled() or done.exception())
