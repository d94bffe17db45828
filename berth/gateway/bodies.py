"""What the routes take. They are the record types, less what a route or a token already says."""

from typing import Literal

import msgspec

from schemas.inputs import Change, Request
from schemas.metadata import from_builtins, pairs_of
from schemas.model import Group, OnFailure, Record, Resources, Vm
from schemas.reservations import Reservation


class NewVm(Vm):
    """One VM of a create."""

    metadata: dict[str, str] = {}  # type: ignore[assignment]  # noqa: RUF012


class Create(Request):
    """A `requests` record. The gateway sets `tenant`, `actor` and `proven`."""

    op: Literal["create"] = "create"
    request_id: str = ""
    vms: tuple[NewVm, ...] = ()
    change: None = None
    reservation: None = None

    def request(self) -> Request:
        return from_builtins(msgspec.to_builtins(self), Request)


class Resize(Record):
    """Give a size or a type."""

    size: Resources | None = None
    type: str = ""
    allow_move: bool = False
    reason: str = ""

    def request(self, vm_id: str) -> Request:
        vms = (Vm(vm_id, self.size, self.type),)
        return Request("resize", "", vms=vms, allow_move=self.allow_move, reason=self.reason)


class Patch(Record):
    """What is left out stays as it is. A null in `metadata` removes that key."""

    metadata: dict[str, str | None] = {}  # noqa: RUF012
    priority: int | None = None
    on_failure: OnFailure | None = None
    migratable: bool | None = None
    groups: tuple[Group, ...] = ()
    leave_groups: tuple[str, ...] = ()
    reason: str = ""

    def request(self, vm_id: str) -> Request:
        change = Change(
            pairs_of({key: text for key, text in self.metadata.items() if text is not None}),
            tuple(sorted(key for key, text in self.metadata.items() if text is None)),
            self.priority,
            self.on_failure,
            self.migratable,
            self.groups,
            self.leave_groups,
        )
        return Request("change", "", vms=(Vm(vm_id),), reason=self.reason, change=change)


class Reserve(Reservation):
    """Give a count, an end, and a size or a type."""

    reason: str = ""

    def request(self) -> Request:
        terms = Reservation(*(getattr(self, name) for name in Reservation.__struct_fields__))
        return Request("reserve", "", reason=self.reason, reservation=terms)


class Amend(Record):
    """What is left out stays as it is. Times are seconds since 1970."""

    count: int | None = None
    start: float | None = None
    end: float | None = None
    reason: str = ""

    def request(self, reservation_id: str) -> Request:
        terms = Reservation(reservation_id, self.count, self.start, self.end)
        return Request("amend", "", reason=self.reason, reservation=terms)


class Waiting(msgspec.Struct):
    """The create waits for room. Its decision will come as an event."""

    request_id: str
    outcome: Literal["waiting"] = "waiting"
