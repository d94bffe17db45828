"""The records that users subscribe to.

Outcomes, codes and causes are strings and not enums, so that a new one breaks no reader.
"""

from schemas.model import Pair, Record, Resources, Seat
from schemas.reservations import Resilience
from schemas.settings import Setting


class Assignment(Record):
    """Where one VM of a request is, or was."""

    vm_id: str
    """The VM."""
    machine_id: str
    """Its machine."""


class Decision(Record):
    """The one final answer to an input. A record of `decisions`, keyed by tenant/request.

    `repeats` carries it again each time that its request id is sent again. It also carries the
    refusals that answer no request id: `request_id_reused` and `internal_error`.
    """

    tenant: str
    """Empty for inventory and config changes."""
    request_id: str
    """The id of the input."""
    op: str
    """The op of the input."""
    outcome: str
    """`placed`, `released`, `resized`, `applied`, `cancelled` or `rejected`."""
    code: str = ""
    """For a rejection: the rule that removed the last candidates, or another short cause."""
    reason: str = ""
    """For a rejection: the same in words, with the amount asked and the most on offer."""
    vms: tuple[Assignment, ...] = ()
    """The request's VMs that were placed, resized or released."""
    zones: tuple[str, ...] = ()
    """For a route: the order that holds."""
    policy_version: int = 0
    """How many policies the zone had been given."""
    sequence: int = 0
    """The position of the verdict among the ledger's events."""
    time: float = 0.0
    """Seconds since 1970."""
    zone: str = ""
    """The zone that answers."""
    digest: int = 0
    """Of the content that it answers, or 0 if that is unknown."""
    could_promise: int | None = None
    """For a `reserve` or an `amend` that asks for too much: the count that could be promised."""


class Placement(Record):
    """Where a VM runs. A record of `placements`, keyed by tenant/VM.

    When the VM is gone the value is null, and headers hold cause, previous_machine_id,
    generation, request_id, sequence, time and any reason as text.
    """

    tenant: str
    """The owner."""
    vm_id: str
    """The VM."""
    machine_id: str
    """Where it must run now, or is `moving` to. Empty once it is gone."""
    previous_machine_id: str
    """Where it ran before, if anywhere."""
    cause: str
    """`placed`, `resized`, `moving`, `moved`, `returned`, `restarted`, `adopted` or `changed`;
    once it is gone, `released`, `preempted`, `lost` or `stranded`. A correction is `adopted`."""
    generation: int
    """Grows with each change to this VM id, through a delete and a new create too."""
    size: Resources | None = None
    """Null once it is gone."""
    type: str = ""
    """Its VM type, if it has one."""
    image: str = ""
    """Its boot image, if it has one."""
    priority: int = 0
    """Its priority."""
    request_id: str = ""
    """The request that created it."""
    sequence: int = 0
    """The position of the change among the ledger's events."""
    time: float = 0.0
    """Seconds since 1970."""
    zone: str = ""
    """The machine's zone."""
    stopped: bool = False
    """The host is to keep it, switched off."""
    reason: str = ""
    """Why it is `stranded` or `lost`."""
    seat: Seat | None = None
    """Its NUMA nodes and devices, if it has any."""
    dedicated_cores: bool = False
    """The host is to pin it to cores of its own."""
    metadata: tuple[Pair, ...] = ()
    """The VM's own."""


class DeadLetter(Record):
    """A record of `dead-letters`: an input that could not be read."""

    topic: str
    """Where it came from."""
    partition: int
    """Its partition."""
    offset: int
    """Its offset."""
    cause: str
    """What is wrong with it."""
    first_bytes: bytes
    """Up to 1 KiB of it."""


class Flaw(Record):
    """Something wrong that the zone has been told of, or that departures have left."""

    kind: str
    """`overfull`, `unsuitable`, `broken_group`, `skewed_group` or `soft_group`."""
    subject: str
    """The machine, or tenant/group."""
    detail: str
    """In words."""


class ZoneSummary(Record):
    """A record of `summary`, keyed by zone: enough to choose a zone by room."""

    zone: str
    """The zone."""
    region: str
    """The region of its machines."""
    machines: int
    """Machines in any state."""
    machines_in_use: int
    """Machines that hold a VM."""
    vms: int
    """Running VMs."""
    waiting: int
    """Requests that wait for room."""
    capacity: Resources
    """What enabled machines offer."""
    free: Resources
    """What is left of that."""
    packing_density: float | None
    """Allocated cores over the cores of machines in use."""
    policy_version: int
    """How many policies the zone has been given."""
    sequence: int
    """How many events the ledger holds."""
    time: float
    """Seconds since 1970."""
    held_failovers: int = 0
    """Fenced machines whose VMs wait for an operator to confirm."""
    moves: int = 0
    """Moves in flight."""
    unconfirmed_stops: int = 0
    """Copies of VMs whose room is held until their hosts answer."""
    avoided_machines: int = 0
    """Machines that are avoided because starts failed on them."""
    settings: tuple[Setting, ...] = ()
    """The zone's settings."""
    flaw_count: int = 0
    """Machines that are overfull or do not suit a VM, and groups whose rule does not hold."""
    flaws: tuple[Flaw, ...] = ()
    """The first 100 of those, the gravest first."""
    reservations: int = 0
    """Reservations that have yet to end."""
    reservations_at_risk: int = 0
    """Those of them that lack room."""
    resilience: tuple[Resilience, ...] = ()
    """For machines, and then for racks if `failover_headroom_racks` is set. Empty until a new
    leader has worked it out."""
    reserved: Resources | None = None
    """The room for the VMs that reservations have yet to give, if any. It is not in `free`."""
