"""What operators and services may ask about a whole zone, and the answers. They travel as JSON."""

import msgspec

from schemas.explanations import Explanation
from schemas.hosts import MachineStatus
from schemas.inputs import Request
from schemas.ledger import Remnant, VmChange
from schemas.model import Machine, MachineState, Resources
from schemas.outputs import Decision


class _Tagged(msgspec.Struct, tag=True, forbid_unknown_fields=True):
    pass


class DryRun(_Tagged):
    """The answer is an `Explanation`."""

    request: Request
    machine_id: str = ""
    vm_id: str = ""


class AboutRequest(_Tagged):
    """The answer is a `Fate`."""

    tenant: str
    request_id: str
    machine_id: str = ""
    vm_id: str = ""


class DrainDryRun(_Tagged):
    """The answer is a `DrainPlan`."""

    machine_ids: tuple[str, ...]
    out_of_reach: tuple[str, ...] = ()
    """Machines that are not drained, and whose VMs count as left."""


class AllMachines(_Tagged):
    """The answer is a `MachineList`."""


class OneMachine(_Tagged):
    """The answer is a `MachineReport`."""

    machine_id: str


class MachinesAt(_Tagged):
    """The answer is a list of `Place`: those of these racks, in any cluster, or of this cluster.

    If a name is unknown it has every machine, so that the asker can suggest another.
    """

    racks: tuple[str, ...] = ()
    cluster: str | None = None


ZoneQuestion = DryRun | AboutRequest | DrainDryRun | AllMachines | OneMachine | MachinesAt


class Fate(msgspec.Struct):
    """It has neither if the zone does not remember the request."""

    decision: Decision | None = None
    waiting: Explanation | None = None


class Place(msgspec.Struct, array_like=True):
    machine_id: str
    cluster: str
    rack: str
    state: MachineState


class ListedMachine(msgspec.Struct, array_like=True):
    machine: Machine
    state: MachineState
    status: MachineStatus | None
    """None if it has nothing to report."""
    usable: Resources
    free: Resources
    vms: int
    stops: int
    """How many copies of VMs it must stop."""
    is_overfull: bool


class MachineList(msgspec.Struct):
    resources: list[str]
    machines: list[ListedMachine]
    """By id."""


class PartUsage(msgspec.Struct):
    """One node's amount of a resource, or one device. Amounts are in the records' units."""

    name: str
    """Such as `node:0` or `gpu:3`."""
    resource: str
    numa_node: int
    usable: int
    used: int
    failed: bool


class MachineReport(msgspec.Struct):
    machine: Machine
    status: MachineStatus
    vms: list[VmChange]
    moves: list[VmChange]
    """In flight, from it or to it."""
    stops: list[Remnant]
    """The copies that it must stop, now or when it is back."""
    parts: list[PartUsage]


class ReplyPart(msgspec.Struct, array_like=True):
    """A record of `replies`, in MessagePack, under its question's key. The parts make a `Reply`."""

    sender: str
    """Two may answer while the lead changes hands."""
    index: int = 0
    count: int = 0
    """0 only says that the question is being worked on."""
    data: bytes = b""
