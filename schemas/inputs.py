"""The records of the three input topics."""

from typing import Literal, get_args

from schemas.access import Dispatcher, Tenant, Token
from schemas.hosts import Roll
from schemas.model import (
    Group,
    Machine,
    MachineState,
    OnFailure,
    Pair,
    Quota,
    Record,
    Vm,
    VmType,
    Window,
)
from schemas.reservations import Reservation

ReservationOp = Literal["reserve", "amend", "unreserve"]
RequestOp = Literal[
    "create", "delete", "resize", "cancel", "route", "stop", "start", "change", ReservationOp
]
StateOp = Literal["enable", "cordon", "drain", "unreachable", "fenced"]
HostAnswer = Literal["started", "start_failed", "stopped"]
FleetOp = Literal[
    "confirm_failover", "maintenance", "move", "cancel_move", "adopt", "correct", "roll"
]
InventoryOp = Literal["put", "remove", StateOp, HostAnswer, FleetOp]
AccessOp = Literal[
    "put_tenant",
    "remove_tenant",
    "put_token",
    "remove_token",
    "put_dispatcher",
    "remove_dispatcher",
]
ConfigOp = Literal[
    "put_type", "remove_type", "put_quota", "remove_quota", "put_policy", "put_setting", AccessOp
]
ACCESS_OPS = frozenset(get_args(AccessOp))
RESERVATION_OPS = frozenset(get_args(ReservationOp))

STATE_AFTER: dict[str, MachineState] = {
    "enable": "enabled",
    "cordon": "cordoned",
    "drain": "draining",
    "unreachable": "unreachable",
    "fenced": "fenced",
}

SPOT_PRIORITY = -1
FAILOVER_ID = "failover@"

# Answers to inventory and config changes are filed under a name that no tenant can have.
OPERATOR = ""
# What a request says when its sender has left the tenant out.
UNNAMED_TENANT = "default"


class Change(Record):
    """New terms for a VM that has a machine. A null keeps what it has."""

    metadata: tuple[Pair, ...] = ()
    """Entries to add or to replace."""
    remove_metadata: tuple[str, ...] = ()
    """The keys of entries to remove."""
    priority: int | None = None
    """As for a create."""
    on_failure: OnFailure | None = None
    """As for a create."""
    migratable: bool | None = None
    """As for a create."""
    groups: tuple[Group, ...] = ()
    """Groups to join. Each replaces any of that name that the VM is in."""
    leave_groups: tuple[str, ...] = ()
    """The names of groups to leave."""
    as_flaw: bool = False
    """A hard rule that the VM already breaks is recorded as a flaw, and not refused. No gateway
    lets a tenant say so."""


class Request(Record):
    """A record of `requests`, keyed by tenant."""

    op: RequestOp
    """What is asked. `route` fixes the order in which a regional request tries its zones."""
    request_id: str
    """Unique for the tenant. A repeat changes nothing, and is refused if its content differs."""
    tenant: str = "default"
    """Who owns the request, its VMs and its groups."""
    vms: tuple[Vm, ...] = ()
    """Handled whole or not at all. A delete, a stop, a start and a change read only each vm_id; a
    resize takes one VM."""
    priority: int = 0
    """Orders waiters and failovers. A VM may be preempted for a higher priority, but only if its
    own is below the zone's `evictable_below`."""
    wait_seconds: float | None = None
    """How long a create may wait for room before it is rejected."""
    allow_move: bool = False
    """Whether a resize that does not fit in place may move the VM."""
    cancels: str = ""
    """For a cancel: the id of the request to stop or undo."""
    zones: tuple[str, ...] = ()
    """For a route: the order proposed."""
    actor: str = ""
    """Who asks. Unless `proven`, it is the sender's claim."""
    reason: str = ""
    """Why, as claimed by the sender."""
    change: Change | None = None
    """For a change: what it does to each VM."""
    proven: bool = False
    """A gateway has proven who sent it, and has set `actor` itself."""
    reservation: Reservation | None = None
    """What a `reserve` asks for, an `amend` changes, or an `unreserve` cancels."""


class VmRef(Record):
    """One generation of a VM."""

    tenant: str
    """The owner."""
    vm_id: str
    """The VM."""
    generation: int
    """As in the placement or the stop order. An operator may give 0 for whichever is current."""


class Companion(Record):
    """A further VM of a move."""

    vm: VmRef
    """Which."""
    machine_id: str
    """Where to."""


class Adoptee(Record):
    """A VM that already runs."""

    tenant: str
    """The owner."""
    vm: Vm
    """With a size, a type of the catalog, or both."""
    priority: int = 0
    """As for a request."""


class InventoryChange(Record):
    """A record of `inventory`, keyed by machine."""

    op: InventoryOp
    """`put` adds a machine or changes it, keeping its state. `enable` to `fenced` set its state.
    Hosts answer with `started`, `start_failed` and `stopped`."""
    request_id: str = ""
    """Names the answer. If empty, it is `inventory@PARTITION:OFFSET`."""
    machine_id: str = ""
    """For a host's answer, that host. For `move`, where to; empty lets Berth choose. Not needed
    with `machine` or for `cancel_move`. For `confirm_failover`, empty means every machine."""
    machine: Machine | None = None
    """For `put`. For `adopt`, the machine to add if the zone lacks it."""
    actor: str = ""
    """Who asks. Unless `proven`, it is the sender's claim."""
    reason: str = ""
    """Why, as claimed by the sender."""
    vm: VmRef | None = None
    """For a host's answer, `move` and `cancel_move`."""
    windows: tuple[Window, ...] = ()
    """For `maintenance`: replaces the machine's windows."""
    adoptees: tuple[Adoptee, ...] = ()
    """For `adopt`: VMs on the machine. Those that the zone already has are left as they are. For
    `correct`: VMs of the zone that were found on it, with their size if that differs too."""
    state: MachineState = "enabled"
    """For `adopt`: the state of the machine, if it is added."""
    with_disk: bool = False
    """For `move`: the operator chooses to move a VM that only its local disk keeps in place."""
    proven: bool = False
    """A gateway has proven who sent it, and has set `actor` itself."""
    vm_at_fault: bool = False
    """For `start_failed`: the cause lies with the VM, so it does not count against the machine."""
    roll: Roll | None = None
    """For `roll`: the machine's step in a rolling maintenance. Null takes it out of any."""
    companions: tuple[Companion, ...] = ()
    """For `move`: members of a `together` group of the VM. All start at once, or none does."""

    @property
    def subject(self) -> str:
        """The id of the machine."""
        return self.machine.machine_id if self.machine else self.machine_id


def putting(machine: Machine, state: MachineState | None = None) -> InventoryChange:
    """Give a state only for a machine that is new. It is then never enabled, even for a moment."""
    if state is None or state == "enabled":
        return InventoryChange("put", machine=machine)
    return InventoryChange("adopt", machine=machine, state=state)


class ConfigChange(Record):
    """A record of `config`, keyed by name."""

    op: ConfigOp
    """What to change."""
    request_id: str = ""
    """Names the answer. If empty, it is `config@PARTITION:OFFSET`."""
    name: str = ""
    """What a removal removes; a token goes by its digest. The setting, for `put_setting`."""
    vm_type: VmType | None = None
    """For `put_type`."""
    quota: Quota | None = None
    """For `put_quota`."""
    policy: str = ""
    """For `put_policy`: the text of a policy file."""
    actor: str = ""
    """Who asks, as claimed by the sender."""
    reason: str = ""
    """Why, as claimed by the sender."""
    value: str = ""
    """For `put_setting`: `true`, `false`, a number or `null`."""
    rights: Tenant | None = None
    """For `put_tenant`."""
    token: Token | None = None
    """For `put_token`."""
    dispatcher: Dispatcher | None = None
    """For `put_dispatcher`."""


class Invalid(Record):
    """An input that says who sent it, and so can be answered, but cannot be carried out."""

    op: str
    """Its op, if it had one."""
    tenant: str
    """Its tenant."""
    request_id: str
    """Its id."""
    cause: str
    """What is wrong with it."""


class Unreadable(Record):
    """An input that nobody can be answered for."""

    cause: str
    """What is wrong with it."""
    first_bytes: bytes
    """Up to 1 KiB of it."""


Input = Request | InventoryChange | ConfigChange


def stands_for_a_vm(request: Request) -> bool:
    """Whether it has the form of Berth's own create for a stranded VM."""
    return request.actor == "berth" and request.request_id.startswith(FAILOVER_ID)
