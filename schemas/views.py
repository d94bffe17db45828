"""What users are shown of VMs and their usage. These are written as JSON, and are in no topic."""

from typing import Literal

import msgspec

from schemas.model import Group, Needs, OnFailure, Resources, Seat
from schemas.reservations import Booking

VmState = Literal["waiting", "starting", "running", "stopped", "moving", "stranded", "gone"]


class VmView(msgspec.Struct, gc=False):
    """A VM as it stands. The fields up to `metadata` are as in its last placement."""

    tenant: str
    vm_id: str
    machine_id: str
    previous_machine_id: str
    cause: str
    generation: int
    size: Resources | None
    type: str
    image: str
    priority: int
    request_id: str
    sequence: int
    time: float
    zone: str
    stopped: bool
    reason: str
    seat: Seat | None
    dedicated_cores: bool
    metadata: dict[str, str]
    state: VmState
    confirmed: bool = False
    """Its host has said that it is in that state."""
    on_failure: OnFailure | None = None
    """Null until it is first placed, as are `migratable` and `created`."""
    migratable: bool | None = None
    created: float | None = None
    needs: Needs | None = None
    groups: tuple[Group, ...] = ()
    reservation: str = ""
    """The one that it draws on."""


class VmPage(msgspec.Struct):
    vms: list[VmView]
    next: str | None = None
    """Where the next page starts, if there is one."""


class ReservationPage(msgspec.Struct):
    reservations: list[Booking]
    next: str | None = None
    """Where the next page starts, if there is one."""


class UsageRow(msgspec.Struct):
    """The room that VMs have held, whether they ran or were stopped."""

    group: dict[str, str]
    """The value of each thing that the report is by."""
    vm_hours: float
    core_hours: float
    memory_gib_hours: float
    gpu_hours: float
    disk_gib_hours: float
    stopped_vm_hours: float
    """The part of `vm_hours` in which they were stopped."""


class UsageReport(msgspec.Struct):
    zone: str
    since: float | None
    until: float
    rows: list[UsageRow]
    known_from: float | None = None
    """Set if some of the period before this time was deleted from the ledger with no totals."""
