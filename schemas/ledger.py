"""The ledger: every committed change of a zone, in order."""

from typing import Literal

from schemas.hosts import MachineStatus
from schemas.inputs import ConfigChange, InventoryChange, Request
from schemas.model import Record, Resources, Seat, Vm
from schemas.reservations import Booking, Earmark
from schemas.settings import Setting

Source = Literal["requests", "inventory", "config", "proposals"]
Outcome = Literal["placed", "released", "resized", "applied", "cancelled", "rejected", "waiting"]
Running = Literal[
    "placed",
    "resized",
    "moving",
    "moved",
    "returned",
    "restarted",
    "adopted",
    "changed",
    "corrected",
]
Gone = Literal["released", "preempted", "lost", "stranded"]
Cause = Literal[Running, Gone]

# A leader's clock is within half of this of the broker's, so two leaders differ by no more.
MAX_SKEW_SECONDS = 60


class Verdict(Record):
    """What became of one input. The changes that follow it, up to the next verdict, are its own.

    An inventory or config change takes effect at its verdict, if that is `applied`. The op
    `evacuate` has no input and no id: it heads the moves off drained and fenced machines. So
    `consolidate` heads the moves that the zone makes by itself, `reclaim` the evictions of spot VMs
    from reserved room, and `expire` what becomes of a reservation's VMs when it is over.
    A create that waits with the code `failover` has no input record either: it is Berth's own, for
    a VM that was `stranded`, and a `Stranded` event follows it.
    """

    tenant: str
    """Empty for inventory and config changes."""
    request_id: str
    """The id of the input."""
    op: str
    """The op of the input."""
    outcome: Outcome
    """All but `waiting` are final. A request that waits gets another verdict later, and a further
    `waiting` each time that it preempts."""
    input: Request | InventoryChange | ConfigChange | None = None
    """Null if it was invalid, or cancelled before it arrived."""
    code: str = ""
    """For a rejection: the rule that removed the last candidates, or another short cause."""
    reason: str = ""
    """The same in words."""
    policy_version: int = 0
    """How many policies the zone had been given before this verdict."""
    contested: bool = False
    """The agent's choice was no longer valid, and the reconciler chose again."""
    moves: int = 0
    """For `consolidate`: how many moves it starts."""
    could_promise: int | None = None
    """For a `reserve` or an `amend` that asks for too much: the count that could be promised."""
    findings: str = ""
    """For a create that no machine could take: what each rule removed, and the nearest misses.
    It is JSON, from which the rejection is explained without the zone as it was."""


class VmChange(Record):
    """A VM came, changed or went. The last change of a running VM is all that is known of it."""

    cause: Cause
    """From `released` on, the VM is gone."""
    tenant: str
    """The owner."""
    vm: Vm
    """With its type's size and needs filled in."""
    machine_id: str
    """Where it runs now, or is `moving` to. Empty once it is gone."""
    previous_machine_id: str
    """Where it ran before, if anywhere. Empty for a VM that was stranded until now."""
    request_id: str
    """The request that created it."""
    priority: int
    """The priority of that request."""
    generation: int
    """Grows with each change to this VM id."""
    created: float
    """When it was first placed, in seconds since 1970."""
    forecast: int = 0
    """What the packing rules expected of its lifetime then."""
    failed_on: tuple[str, ...] = ()
    """Machines on which it has just failed to start, or to which it has just failed to move."""
    reason: str = ""
    """Why it is `stranded` or `lost`."""
    unstarted: bool = False
    """It has a local disk, which is still empty: no host has said `started` since it was created.
    That report ends it, with no new generation."""
    ganged: bool = False
    """It was created with other VMs in one request, so lone VMs are preempted before it."""
    seat: Seat | None = None
    """Its nodes and devices. Null if it takes no device, and no nodes are asked for or there."""
    confirmed: bool = False
    """Its host has answered `started` since it last had anything to do for it. That report sets
    it, with no new generation."""

    @property
    def cause_for_hosts(self) -> str:
        """A dispatcher acts on every cause but `adopted`, so a correction is published as that."""
        return "adopted" if self.cause == "corrected" else self.cause

    @property
    def is_confirmed(self) -> bool:
        """Some changes only record what a host has done, and need no answer."""
        return self.confirmed or self.cause in ("adopted", "corrected", "moved", "returned")


class Remnant(Record):
    """A copy of a VM on a machine that is no longer the VM's own.

    It replaces any remnant of the same machine and generation.
    """

    copy: VmChange
    """The VM as it was on that machine."""
    generation: int
    """Of the change that left it behind."""
    cause: str
    """Of that change."""
    kind: Literal["source", "stopping", "away"]
    """The `source` of a move in flight holds its room, and counts in its `apart` and `domains`
    groups. One that is `stopping` holds its room, and its host is sent a stop order. One that is
    `away`, on an unreachable or fenced machine, holds nothing until the machine is back."""
    stop_at: float = 0.0
    """When its notice ends, in seconds since 1970."""
    destination: str = ""
    """For a source: where the VM is moving to."""


class Cleared(Record):
    """A remnant is gone."""

    machine_id: str
    """Its machine."""
    generation: int
    """Its generation."""


class Hold(Record):
    """Room set aside on one machine. It may exceed what is free, and then claims what frees up."""

    machine_id: str
    """The machine."""
    size: Resources
    """The room."""
    seat: Seat | None = None
    """The nodes and devices on which it is held."""


class Held(Record):
    """The room now held for a waiting request. Its final verdict ends the holds."""

    tenant: str
    """The owner of the request."""
    request_id: str
    """The request."""
    holds: tuple[Hold, ...]
    """Replaces any earlier holds."""
    until: float | None = None
    """If set, the request waits for hosts to stop VMs, and does so at least until then."""


class Stranded(Record):
    """Makes a waiting request stand for a VM that has lost its machine.

    One that is `stranded` stays in its quota. One that is `preempted` must fit its quota again.
    """

    request_id: str
    """The request."""
    vm: VmChange
    """The change that took its machine. It is not placed on the machines of `failed_on`."""
    deadline: float | None = None
    """When it is given up. Null for never."""
    retry_at: float | None = None
    """When `failed_on` is forgotten. After `start_attempts` failures it is not tried until then."""


class Seated(Record):
    """Seats a running VM, once its machine's nodes or devices are known or have changed.

    No host is told.
    """

    tenant: str
    """The owner."""
    vm_id: str
    """The VM."""
    seat: Seat | None
    """It may overfill a node or a device, which is then an inherited flaw."""


class Fault(Record):
    """Berth failed on an input, and decided nothing. Its id stays free, so it can be sent again."""

    tenant: str
    """Empty for inventory and config changes."""
    request_id: str
    """The id of the input."""
    op: str
    """The op of the input."""
    cause: str
    """What went wrong."""


class Tuned(Record):
    """A step in a zone-wide parameter that preferences read, such as the scarcity weights."""

    name: str
    """The parameter."""
    values: tuple[int, ...]
    """Its new value."""


Note = (
    Held
    | Tuned
    | Remnant
    | Cleared
    | MachineStatus
    | Stranded
    | Setting
    | Fault
    | Seated
    | Booking
    | Earmark
)
Event = Verdict | VmChange | Note


class Deferred(Record):
    """Requests of one tenant that are passed over until its turn, as unbroken spans of offsets."""

    tenant: str
    """The sender."""
    firsts: tuple[int, ...]
    """The first offset of each span."""
    lasts: tuple[int, ...]
    """The last offset of each span."""


class Resumed(Record):
    """A tenant's deferred requests have been handled up to an offset."""

    tenant: str
    """The sender."""
    offset: int
    """The last offset handled."""


class Position(Record):
    """How far an input partition has been handled."""

    source: Source
    """The topic, less the zone's prefix."""
    partition: int
    """The partition."""
    offset: int
    """The last offset that is handled or deferred."""
    deferred: tuple[Deferred, ...] = ()
    """What this commit defers. In a checkpoint, all that is still deferred."""
    resumed: tuple[Resumed, ...] = ()
    """What this commit handles of that."""


class LedgerRecord(Record):
    """A record of `ledger`. One commit is one or more of these, in one transaction."""

    sequence: int
    """How many events came before this record."""
    time: float
    """The zone's clock for these events, in seconds since 1970. It runs backwards only to
    undo the jump of a wrong clock."""
    events: tuple[Event, ...]
    """In order. A verdict's changes may run on into the next record of the commit."""
    positions: tuple[Position, ...] = ()
    """The input positions that moved, on the last record of a commit."""
    ends_commit: bool = True
    """Whether this is the last record of its commit."""
    format: int = 1
    """The format, and so the rules and the defaults, under which the events were decided."""

    @property
    def event_count(self) -> int:
        return len(self.events)
