"""The blocking client."""

import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from typing import Self

from berth.client import subscription
from berth.client.conversations import Conversation
from berth.client.link import Send
from berth.client.operations import CHECK_SECONDS, Operations
from berth.client.reservations import find_reservation, list_reservations
from berth.client.subscription import Subscription
from schemas.explanations import DrainPlan, Explanation
from schemas.hosts import MachineStatus, StopOrder
from schemas.model import Vm
from schemas.outputs import Decision, Placement
from schemas.reservations import Booking
from schemas.settings import Settings
from schemas.views import UsageReport, VmView


class Client(Operations[Decision, list[Decision]]):
    """Asks for VMs and waits for the answers. Threads may share one."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._queries.views.close()
        self._link.close()

    def submit(
        self,
        *vms: Vm,
        request_id: str | None = None,
        priority: int = 0,
        wait_seconds: float | None = None,
        reason: str = "",
    ) -> str:
        """Sends a create to the zone without waiting, and returns its id for `wait` or `cancel`."""
        request = self._create_request(vms, request_id, priority, wait_seconds, reason)
        return self._queries.submit(request)

    def wait(self, request_id: str, timeout: float | None = None) -> Decision:
        """The answer to any request of this tenant, whoever sent it, even if it came earlier."""
        future, earlier = self._queries.find_answer(request_id)
        try:
            return earlier or future.result(self._timeout if timeout is None else timeout)
        except TimeoutError:
            raise self._no_answer(self._link.zone(), request_id) from None
        finally:
            future.cancel()

    def placements(
        self, from_start: bool = False, after: str | None = None
    ) -> Subscription[Placement]:
        """Of every tenant. From the start, they add up to all that runs.

        `after` is the `position` of an earlier subscription. If given, it overrides `from_start`.
        """
        return subscription.placements(self._link, from_start, after)

    def stop_orders(
        self, from_start: bool = False, after: str | None = None
    ) -> Subscription[StopOrder]:
        """For every machine. It starts as `placements` does."""
        return subscription.stop_orders(self._link, from_start, after)

    def reservation_events(
        self, from_start: bool = False, after: str | None = None
    ) -> Subscription[Booking]:
        """Each change of a reservation. It starts, and covers tenants, as `placements` does."""
        return subscription.reservations(self._link, from_start, after)

    def reservations(self, *, all_tenants: bool = False) -> list[Booking]:
        """This tenant's that have not ended."""
        return list_reservations(self._link, None if all_tenants else self._tenant)

    def reservation(self, reservation_id: str) -> Booking | None:
        """Raises LookupError if two zones of a region have one."""
        return find_reservation(self._link, self._tenant, reservation_id)

    def machine_statuses(self) -> list[MachineStatus]:
        """Of the machines whose state, health or windows have ever changed."""
        return self._queries.machine_statuses()

    def settings(self) -> Settings:
        """As of the zone's last summary, which follows a change within about a second."""
        return self._queries.settings()

    def vms(self, *, stranded: bool = False) -> list[Placement]:
        """This tenant's running VMs. With `stranded` also those, which have no `machine_id`."""
        return self._queries.vms(stranded)

    def vm(self, vm_id: str) -> VmView | None:
        """This tenant's VM, in any state. Raises LookupError if two zones of a region have one."""
        return self._queries.views.vm(vm_id)

    def list_vms(
        self,
        *,
        states: Collection[str] = (),
        metadata: Mapping[str, str] | None = None,
        machine_id: str = "",
        all_tenants: bool = False,
    ) -> list[VmView]:
        """With no states, all that are not gone. Each pair of `metadata` must match."""
        return self._queries.views.list_vms(states, metadata, machine_id, all_tenants)

    def wait_until(self, state: str, *vm_ids: str, timeout: float | None = None) -> list[VmView]:
        """Until hosts say that the VMs are `running` or `stopped`. Raises StreamError if one
        never will be."""
        seconds = self._timeout if timeout is None else timeout
        return self._queries.views.wait_until(state, vm_ids, seconds)

    def usage(
        self,
        since: float | None = None,
        until: float | None = None,
        *,
        by: Sequence[str] = ("tenant",),
        all_tenants: bool = False,
    ) -> UsageReport:
        """Between times in seconds since 1970, by tenant, type, state, vm or metadata.KEY."""
        return self._queries.views.usage(since, until, by, all_tenants)

    def explain(self, request_id: str, *, machine_id: str = "", vm_id: str = "") -> Explanation:
        """Why a request got its answer, and why not the given machine. `vm_id` picks one VM."""
        return self._queries.explain(request_id, machine_id, vm_id)

    def dry_run(
        self, *vms: Vm, priority: int = 0, machine_id: str = "", vm_id: str = ""
    ) -> Explanation:
        """What a create would do now, and why. Nothing is sent."""
        return self._queries.dry_run(
            self._create_request(vms, None, priority, None, ""), machine_id, vm_id
        )

    def dry_run_drain(self, *machine_ids: str) -> DrainPlan:
        """What draining these machines together would move and leave. Nothing is sent."""
        return self._queries.dry_run_drain(machine_ids)

    def _one(self, conversation: Conversation, makes_zone: bool = False) -> Decision:
        return self._many(conversation, makes_zone)[0]

    def _many(self, conversation: Conversation, makes_zone: bool = False) -> list[Decision]:
        if makes_zone:
            self._link.make_zone()
        try:
            send = next(conversation)
            while True:
                send = conversation.send(self._answers(send, self._link.send(send)))
        except StopIteration as end:
            decisions: list[Decision] = end.value
            return decisions

    def _answers(self, send: Send, futures: list[Future[Decision]]) -> list[Decision]:
        deadline, decisions = time.monotonic() + self._patience(send), []
        try:
            for future in futures:
                try:
                    decisions.append(future.result(min(self._patience(send), CHECK_SECONDS)))
                except TimeoutError:
                    self._link.connection.metadata()  # says so if the broker is down
                    decisions.append(future.result(deadline - time.monotonic()))
        except TimeoutError:
            raise self._no_answer_to(send, len(decisions)) from None
        finally:
            for future in futures:
                future.cancel()
        return decisions
