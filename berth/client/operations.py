"""What each call of a client sends, once for the blocking and the asyncio client alike."""

import getpass
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Generic, Literal, TypeVar

import msgspec

from berth.client.connecting import connection_from
from berth.client.conversations import Conversation, in_region, in_zone
from berth.client.hosts import Adoption, Answer
from berth.client.link import Link, Send
from berth.client.queries import Queries
from schemas.access import Dispatcher, Tenant, Token
from schemas.hosts import Roll
from schemas.inputs import (
    Adoptee,
    Change,
    Companion,
    ConfigChange,
    InventoryChange,
    Request,
    RequestOp,
    ReservationOp,
    StateOp,
    VmRef,
    putting,
)
from schemas.metadata import pairs_of
from schemas.model import Group, Machine, MachineState, OnFailure, Quota, Vm, VmType, Window
from schemas.reservations import Reservation
from schemas.validation import check_name

One = TypeVar("One")
Many = TypeVar("Many")

MachineChange = Literal[StateOp, "remove"]
# After this long without an answer, a client makes sure that the broker is still there.
CHECK_SECONDS = 3.0


def new_id() -> str:
    return uuid.uuid4().hex


def os_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run under a number that has no name
        return f"uid {os.getuid()}"


def _with_pairs(vm: Vm) -> Vm:
    """A caller may give metadata as a dict."""
    metadata: object = vm.metadata
    if isinstance(metadata, dict):
        return msgspec.structs.replace(vm, metadata=pairs_of(metadata))
    return vm


class Operations(ABC, Generic[One, Many]):
    """A rejection is an answer, not an exception. To retry a call, give its `request_id`."""

    def __init__(
        self,
        bootstrap: str | None = None,
        *,
        zone: str | None = None,
        region: str | None = None,
        tenant: str = "default",
        actor: str | None = None,
        prefix: str | None = None,
        kafka_settings: Mapping[str, str] | None = None,
        schema_registry: str | None = None,
        timeout: float = 30.0,
        own_topics: bool = False,
    ) -> None:
        """With neither zone nor region, it speaks to the only zone. It connects on first use.

        It goes through a gateway, by a tenant's own topics, if told to or if it may see no others.
        """
        connection = connection_from(bootstrap, prefix, kafka_settings, schema_registry)
        self._link = Link(connection, zone, region, tenant, timeout, own_topics)
        self._queries = Queries(self._link, tenant)
        self._tenant, self._timeout = tenant, timeout
        self._actor = os_user() if actor is None else actor

    def create(
        self,
        *vms: Vm,
        request_id: str | None = None,
        priority: int = 0,
        wait_seconds: float | None = None,
        reason: str = "",
    ) -> One:
        """Places all of the VMs or none. In a region, all go to one zone."""
        request = self._create_request(vms, request_id, priority, wait_seconds, reason)
        return self._ask(request)

    def delete(self, *vm_ids: str, request_id: str | None = None, reason: str = "") -> One:
        request = self._request("delete", tuple(map(Vm, vm_ids)), request_id, reason)
        return self._ask(request)

    def resize(
        self, vm: Vm, *, allow_move: bool = False, request_id: str | None = None, reason: str = ""
    ) -> One:
        """Gives a running VM the size or type of `vm`."""
        request = self._request("resize", (vm,), request_id, reason)
        request.allow_move = allow_move
        return self._ask(request)

    def stop(self, *vm_ids: str, request_id: str | None = None, reason: str = "") -> One:
        """Has the VMs switched off. They keep their machines, their room and their quota."""
        return self._ask(self._request("stop", tuple(map(Vm, vm_ids)), request_id, reason))

    def start(self, *vm_ids: str, request_id: str | None = None, reason: str = "") -> One:
        return self._ask(self._request("start", tuple(map(Vm, vm_ids)), request_id, reason))

    def change(
        self,
        *vm_ids: str,
        metadata: Mapping[str, str | None] | None = None,
        priority: int | None = None,
        on_failure: OnFailure | None = None,
        migratable: bool | None = None,
        groups: Iterable[Group] = (),
        leave_groups: Iterable[str] = (),
        as_flaw: bool = False,
        request_id: str | None = None,
        reason: str = "",
    ) -> One:
        """Changes what is given, and keeps the rest. A key of `metadata` with None is removed."""
        kept = {key: value for key, value in (metadata or {}).items() if value is not None}
        removed = tuple(sorted((metadata or {}).keys() - kept))
        request = self._request("change", tuple(map(Vm, vm_ids)), request_id, reason)
        of_groups = tuple(groups), tuple(leave_groups), as_flaw
        request.change = Change(
            pairs_of(kept), removed, priority, on_failure, migratable, *of_groups
        )
        return self._ask(request)

    def cancel(self, target_id: str, *, request_id: str | None = None, reason: str = "") -> One:
        """Stops the request with that id, or releases its VMs if it has been placed."""
        request = self._request("cancel", (), request_id, reason)
        request.cancels = target_id
        return self._ask(request)

    def reserve(
        self, reservation: Reservation, *, request_id: str | None = None, reason: str = ""
    ) -> One:
        """If there is too little room or quota, the answer's `could_promise` says for how many
        VMs there is enough."""
        return self._about_reservation("reserve", reservation, request_id, reason)

    def amend(
        self,
        reservation_id: str,
        *,
        count: int | None = None,
        start: float | None = None,
        end: float | None = None,
        request_id: str | None = None,
        reason: str = "",
    ) -> One:
        """Changes what is given of a reservation. If that is rejected, the old terms hold."""
        terms = Reservation(reservation_id, count, start, end)
        return self._about_reservation("amend", terms, request_id, reason)

    def unreserve(
        self, reservation_id: str, *, request_id: str | None = None, reason: str = ""
    ) -> One:
        """Cancels a reservation. Its VMs go on."""
        return self._about_reservation("unreserve", Reservation(reservation_id), request_id, reason)

    def load_machines(
        self, machines: Iterable[Machine], states: Mapping[str, MachineState] | None = None
    ) -> Many:
        """Adds machines or replaces them, and makes the zone's topics if it has none.

        `states` is for new machines that must not be enabled.
        """
        changes = (putting(machine, (states or {}).get(machine.machine_id)) for machine in machines)
        return self._many(self._signed(changes), makes_zone=True)

    def adopt(self, adoptions: Iterable[Adoption], *, reason: str = "") -> Many:
        """Takes in machines and the VMs on them. What the zone already has is left as it is."""
        return self.send_inventory((adoption.record() for adoption in adoptions), reason=reason)

    def send_inventory(self, changes: Iterable[InventoryChange], *, reason: str = "") -> Many:
        """Sends records of `inventory` as they are, and makes the zone's topics if it has none."""
        return self._many(self._signed(changes, reason), makes_zone=True)

    def correct(self, found: Mapping[str, Iterable[Adoptee]], *, reason: str = "") -> Many:
        """Records VMs on the machines where they were found, and at any size that is given."""
        changes = (
            InventoryChange("correct", machine_id=machine_id, adoptees=tuple(vms))
            for machine_id, vms in found.items()
        )
        return self._many(self._signed(changes, reason))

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

    def set_rolls(self, steps: Mapping[str, Roll | None], *, reason: str = "") -> Many:
        """Records each machine's step in a rolling maintenance. None takes it out of any."""
        changes = (InventoryChange("roll", machine_id=m, roll=step) for m, step in steps.items())
        return self._many(self._signed(changes, reason))

    def move(
        self,
        vm_id: str,
        to: str = "",
        *,
        tenant: str | None = None,
        generation: int = 0,
        with_disk: bool = False,
        companions: Iterable[Companion] = (),
        request_id: str | None = None,
        reason: str = "",
    ) -> One:
        """Starts a move. Berth chooses the machine unless `to` names one."""
        vm = VmRef(tenant or self._tenant, vm_id, generation)
        change = InventoryChange("move", request_id or "", to, vm=vm, with_disk=with_disk)
        change.companions = tuple(companions)
        return self._one(self._signed([change], reason))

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
        """Adds types or replaces them, and makes the zone's topics if it has none."""
        changes = (ConfigChange("put_type", vm_type=vm_type) for vm_type in types)
        return self._many(self._signed(changes), makes_zone=True)

    def remove_type(self, name: str) -> One:
        return self._configure(ConfigChange("remove_type", name=name))

    def set_quota(self, quota: Quota) -> One:
        return self._configure(ConfigChange("put_quota", quota=quota))

    def remove_quota(self, tenant: str) -> One:
        return self._configure(ConfigChange("remove_quota", name=tenant))

    def put_tenant(self, tenant: Tenant) -> One:
        """Lets gateways serve it, with these rights."""
        return self._configure(ConfigChange("put_tenant", rights=tenant))

    def remove_tenant(self, name: str) -> One:
        """Its tokens go with it. Its VMs stay."""
        return self._configure(ConfigChange("remove_tenant", name=name))

    def put_token(self, token: Token) -> One:
        return self._configure(ConfigChange("put_token", token=token))

    def remove_token(self, digest: str) -> One:
        return self._configure(ConfigChange("remove_token", name=digest))

    def put_dispatcher(self, dispatcher: Dispatcher) -> One:
        return self._configure(ConfigChange("put_dispatcher", dispatcher=dispatcher))

    def remove_dispatcher(self, name: str) -> One:
        return self._configure(ConfigChange("remove_dispatcher", name=name))

    def apply_policy(self, toml: str) -> One:
        return self._configure(ConfigChange("put_policy", policy=toml))

    def set_setting(self, name: str, value: bool | float | str | None) -> One:
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        return self._configure(ConfigChange("put_setting", name=name, value=text))

    @abstractmethod
    def _one(self, conversation: Conversation, makes_zone: bool = False) -> One: ...

    @abstractmethod
    def _many(self, conversation: Conversation, makes_zone: bool = False) -> Many: ...

    def _patience(self, send: Send) -> float:
        _, first = send.records[0]
        may_wait = isinstance(first, Request) and first.op == "create" and first.wait_seconds
        return self._timeout + (may_wait or 0)

    def _no_answer_to(self, send: Send, position: int) -> TimeoutError:
        zone, record = send.records[position]
        return self._no_answer(zone, send.request_id or record.request_id)

    def _no_answer(self, zone: str, request_id: str) -> TimeoutError:
        return TimeoutError(
            f"zone {zone} has not answered the request {request_id!r} in time. It may yet be "
            "carried out; to learn its answer, send it again with that id. "
            "Do the zone's agent and reconciler run?"
        )

    def _request(
        self,
        op: RequestOp,
        vms: tuple[Vm, ...],
        request_id: str | None,
        reason: str,
    ) -> Request:
        vms = tuple(map(_with_pairs, vms))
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

    def _about_reservation(
        self, op: ReservationOp, terms: Reservation, request_id: str | None, reason: str
    ) -> One:
        if self._link.region:
            raise ValueError("a reservation is one zone's promise: name a zone, not a region")
        request = self._request(op, (), request_id, reason)
        request.reservation = terms
        return self._ask(request)

    def _configure(self, change: ConfigChange) -> One:
        makes_zone = self._link.names_a_zone and change.op.startswith("put_")
        return self._one(self._signed([change]), makes_zone)

    def _ask(self, request: Request) -> One:
        if self._link.region:
            return self._one(in_region(self._link, request))
        return self._one(in_zone(self._link, [request]))

    def _signed(
        self, changes: Iterable[InventoryChange | ConfigChange], reason: str = ""
    ) -> Conversation:
        records = list(changes)
        for change in records:
            change.request_id = change.request_id or new_id()
            change.actor, change.reason = self._actor, change.reason or reason
        return in_zone(self._link, records)
