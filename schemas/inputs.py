"""The records of the three input topics."""

from typing import Literal

from schemas.model import Machine, Quota, Record, Vm, VmType

RequestOp = Literal["create", "delete", "resize", "cancel", "route"]
InventoryOp = Literal["put", "remove", "enable", "cordon", "drain", "unreachable", "fenced"]
ConfigOp = Literal["put_type", "remove_type", "put_quota", "remove_quota", "put_policy"]

# Answers to inventory and config changes are filed under a name that no tenant can have.
OPERATOR = ""


class Request(Record):
    """A record of `requests`, keyed by tenant."""

    op: RequestOp
    """What is asked. `route` fixes the order in which a regional request tries its zones."""
    request_id: str
    """Unique for the tenant. A repeat changes nothing."""
    tenant: str = "default"
    """Who owns the request, its VMs and its groups."""
    vms: tuple[Vm, ...] = ()
    """Handled whole or not at all. A delete reads only each vm_id; a resize takes one VM."""
    priority: int = 0
    """A create may preempt VMs of lower priority."""
    wait_seconds: float | None = None
    """How long a create may wait for room before it is rejected."""
    allow_move: bool = False
    """Whether a resize that does not fit in place may move the VM."""
    cancels: str = ""
    """For a cancel: the id of the request to stop or undo."""
    zones: tuple[str, ...] = ()
    """For a route: the order proposed."""
    actor: str = ""
    """Who asks, as claimed by the sender."""
    reason: str = ""
    """Why, as claimed by the sender."""


class InventoryChange(Record):
    """A record of `inventory`, keyed by machine."""

    op: InventoryOp
    """`put` adds a machine or changes it, keeping its state. The last five set its state."""
    request_id: str = ""
    """Names the answer. If empty, it is `inventory@PARTITION:OFFSET`."""
    machine_id: str = ""
    """For every op but `put`."""
    machine: Machine | None = None
    """For `put`."""
    actor: str = ""
    """Who asks, as claimed by the sender."""
    reason: str = ""
    """Why, as claimed by the sender."""


class ConfigChange(Record):
    """A record of `config`, keyed by name."""

    op: ConfigOp
    """What to change."""
    request_id: str = ""
    """Names the answer. If empty, it is `config@PARTITION:OFFSET`."""
    name: str = ""
    """The type or the tenant, for the two removals."""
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
