"""What each call of a client sends, once for the blocking and the asyncio client alike."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Generic, Literal, TypeVar

import msgspec

from allocator.routing import route
from berth.client.connecting import connection_from
from berth.client.hosts import Adoption, Answer
from berth.client.link import Link, Send
from berth.client.queries import Queries
from schemas.inputs import ConfigChange, Input, InventoryChange, Request, StateOp, VmRef
from schemas.model import Machine, Quota, Vm, VmType, Window
from schemas.outputs import Decision
from schemas.validation import check_name
from streams.client.exchange import encoded

One = TypeVar("One")
Many = TypeVar("Many")

Conversation = Generator[Send, list[Decision], list[Decision]]
"""Yields what to send, is sent the answers, and returns those that the caller wants."""

MachineChange = Literal[StateOp, "remove"]
_RECORDS_AT_A_TIME = 4096
# After this long without an answer, a client makes sure that the broker is still there.
CHECK_SECONDS = 3.0


def new_id() -> str:
    return uuid.uuid4().hex


class Operations(ABC, Generic[One, Many]):
    """A rejection is an answer, not an exception. To retry a call, give its `request_id`."""

    def __init__(
        self,
        bootstrap: str | None = None,
        *,
        zone: str | None = None,
        region: str | None = None,
        tenant: str = "default",
        actor: str = "",
        prefix: str | None = None,
        kafka_settings: Mapping[str, str] | None = None,
        schema_registry: str | None = None,
        timeout: float = 30.0,
    ) -> None:
        """With neither zone nor region, it speaks to the only zone. It connects on first use."""
        connection = connection_from(bootstrap, prefix, kafka_settings, schema_registry)
        self._link = Link(connection, zone, region)
        self._queries = Queries(self._link, tenant)
        self._tenant, self._actor, self._timeout = tenant, actor, timeout

    def create(
        self,
        *vms: Vm,
        request_id: str | None = None,
        priority: int = 0,
        wait_seconds: float | None = None,
        reason: str = "",
    ) -> One:
        """Places all of the VMs or none. In a region, zones are tried in order of room."""
        request = self._create_request(vms, request_id, priority, wait_seconds, reason)
        return self._one(
            self._in_region(request) if self._link.region else self._in_zone([request])
        )

    def delete(self, *vm_ids: str, request_id: str | None = None, reason: str = "") -> One:
        request = self._request("delete", tuple(map(Vm, vm_ids)), request_id, reason)
        return self._one(self._where_the_vm_is(request))

    def resize(
        self, vm: Vm, *, allow_move: bool = False, request_id: str | None = None, reason: str = ""
    ) -> One:
        """Gives a running VM the size or type of `vm`."""
        request = self._request("resize", (vm,), request_id, reason)
        request.allow_move = allow_move
        return self._one(self._where_the_vm_is(request))

    def cancel(self, target_id: str, *, request_id: str | None = None, reason: str = "") -> One:
        """Stops the request with that id, or releases its VMs if it has been placed."""
        request = self._request("cancel", (), request_id, reason)
        request.cancels = target_id
        return self._one(self._everywhere(request))

    def load_machines(self, machines: Iterable[Machine]) -> Many:
        """Adds machines or changes them, and makes the zone's topics if it has none."""
        changes = (InventoryChange("put", machine=machine) for machine in machines)
        return self._many(self._signed(changes), makes_zone=True)

    def adopt(self, adoptions: Iterable[Adoption], *, reason: str = "") -> Many:
        """Takes in machines and the VMs on them. What the zone already has is left as it is."""
        changes = (adoption.record() for adoption in adoptions)
        return self._many(self._signed(changes, reason), makes_zone=True)

    def change_machines(self, change: MachineChange, *machine_ids: str, reason: str = "") -> Many:
        changes = (InventoryChange(change, machine_id=m) for m in machine_ids)
        return self._many(self._signed(changes, reason))

    def confirm_failover(self, *machine_ids: str, reason: str = "") -> Many:
        """Lets the held failovers of these machines go. With no machine, it lets all go."""
        for machine_id in machine_ids:
            check_name("machine_id", machine_id)  # an empty one would mean all
        changes = (InventoryChange("confirm_failover", machine_id=m) for m in machine_ids or [""])
        return self._many(self._signed(changes, reason))

    def set_maintenance(self, windows: Mapping[str, Iterable[Window]], *, reason: str = "") -> Many:
        """Replaces the maintenance windows of each machine."""
        changes = (
            InventoryChange("maintenance", machine_id=machine_id, windows=tuple(its_own))
            for machine_id, its_own in windows.items()
        )
        return self._many(self._signed(changes, reason))

    def move(
        self,
        vm_id: str,
        to: str = "",
        *,
        tenant: str | None = None,
        generation: int = 0,
        with_disk: bool = False,
        request_id: str | None = None,
        reason: str = "",
    ) -> One:
        """Starts a move. Berth chooses the machine unless `to` names one."""
        vm = VmRef(tenant or self._tenant, vm_id, generation)
        return self._one(
            self._signed(
                [InventoryChange("move", request_id or "", to, vm=vm, with_disk=with_disk)], reason
            )
        )

    def cancel_move(
        self,
        vm_id: str,
        *,
        tenant: str | None = None,
        generation: int = 0,
        request_id: str | None = None,
        reason: str = "",
    ) -> One:
        vm = VmRef(tenant or self._tenant, vm_id, generation)
        change = InventoryChange("cancel_move", request_id or "", vm=vm)
        return self._one(self._signed([change], reason))

    def answer(self, *answers: Answer) -> Many:
        """Tells the zone what hosts did. One that comes too late is rejected as `stale`."""
        return self._many(self._signed(answer.record() for answer in answers))

    def load_types(self, types: Iterable[VmType]) -> Many:
        return self._many(self._signed(ConfigChange("put_type", vm_type=t) for t in types))

    def remove_type(self, name: str) -> One:
        return self._configure(ConfigChange("remove_type", name=name))

    def set_quota(self, quota: Quota) -> One:
        return self._configure(ConfigChange("put_quota", quota=quota))

    def remove_quota(self, tenant: str) -> One:
        return self._configure(ConfigChange("remove_quota", name=tenant))

    def apply_policy(self, toml: str) -> One:
        return self._configure(ConfigChange("put_policy", policy=toml))

    def set_setting(self, name: str, value: bool | float | str | None) -> One:
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        return self._configure(ConfigChange("put_setting", name=name, value=text))

    @abstractmethod
    def _one(self, conversation: Conversation) -> One: ...

    @abstractmethod
    def _many(self, conversation: Conversation, makes_zone: bool = False) -> Many: ...

    def _patience(self, send: Send) -> float:
        return self._timeout + (getattr(send.records[0], "wait_seconds", None) or 0)

    def _no_answer(self, zone: str, request_id: str) -> TimeoutError:
        return TimeoutError(
            f"zone {zone} has not answered the request {request_id!r} in time. It may yet be "
            "carried out; to learn its answer, send it again with that id. "
            "Do the zone's agent and reconciler run?"
        )

    def _request(
        self,
        op: Literal["create", "delete", "resize", "cancel"],
        vms: tuple[Vm, ...],
        request_id: str | None,
        reason: str,
    ) -> Request:
        return Request(
            op, request_id or new_id(), self._tenant, vms, actor=self._actor, reason=reason
        )

    def _create_request(
        self,
        vms: tuple[Vm, ...],
        request_id: str | None,
        priority: int,
        wait_seconds: float | None,
        reason: str,
    ) -> Request:
        request = self._request("create", vms, request_id, reason)
        request.priority, request.wait_seconds = priority, wait_seconds
        return request

    def _configure(self, change: ConfigChange) -> One:
        return self._one(self._signed([change]))

    def _signed(
        self, changes: Iterable[InventoryChange | ConfigChange], reason: str = ""
    ) -> Conversation:
        records = list(changes)
        for change in records:
            change.request_id = change.request_id or new_id()
            change.actor, change.reason = self._actor, change.reason or reason
        return self._in_zone(records)

    def _in_zone(self, records: Sequence[Input]) -> Conversation:
        decisions: list[Decision] = []
        for record in records[_RECORDS_AT_A_TIME:]:
            encoded(record)  # a bad record late in the list stops all, as an early one does
        for first in range(0, len(records), _RECORDS_AT_A_TIME):
            decisions += yield Send(self._link.zone(), records[first : first + _RECORDS_AT_A_TIME])
        return decisions

    def _in_region(self, request: Request) -> Conversation:
        encoded(request)
        journey = route(request, self._link.summaries())
        try:
            zone, attempt = next(journey)
            while True:
                (decision,) = yield Send(zone, [attempt])
                zone, attempt = journey.send(decision)
        except StopIteration as end:
            return [end.value[1]]

    def _where_the_vm_is(self, request: Request) -> Conversation:
        for zone in self._link.zones():
            decisions = yield Send(zone, [request])
            if decisions[0].code != "unknown_vm":
                break
        return decisions

    def _everywhere(self, request: Request) -> Conversation:
        decisions: list[Decision] = []
        for zone in self._link.zones():
            decisions += yield Send(zone, [request])
        return [max(decisions, key=lambda decision: (bool(decision.vms), bool(decision.code)))]
