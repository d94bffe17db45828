"""The things that records talk about. Docstrings here become the `doc` of the .avsc files."""

from typing import Literal

import msgspec

Scope = Literal["machine", "rack", "cluster", "datacenter", "zone"]
GroupRule = Literal["apart", "together", "domains", "spread"]
MachineState = Literal["enabled", "cordoned", "draining", "unreachable", "fenced"]
OnFailure = Literal["restart", "wait", "stay", "lose"]

# States in which a host hears nothing.
OUT_OF_TOUCH = ("unreachable", "fenced")


class Record(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """Base of all records. They form no cycles, so the garbage collector need not track them."""


class Shared(Record, frozen=True, cache_hash=True):  # type: ignore[misc]
    """A record of which few distinct values exist. The codec keeps one object for each."""


class Amount(Shared, frozen=True):  # type: ignore[misc]
    """An amount of a resource that the operator has named."""

    name: str
    """The resource, such as `fpga`."""
    millis: int
    """Thousandths of one unit."""


class Resources(Shared, frozen=True):  # type: ignore[misc]
    """A size or a capacity. Amounts are integers, so that they add up exactly."""

    cpu_millis: int = 0
    """Thousandths of a core."""
    memory_bytes: int = 0
    """Memory, in bytes."""
    disk_bytes: int = 0
    """Local disk, in bytes."""
    gpu_millis: int = 0
    """Thousandths of a GPU."""
    custom: tuple[Amount, ...] = ()
    """Any other resources."""


class Needs(Shared, frozen=True):  # type: ignore[misc]
    """What a VM asks of its machine, apart from room."""

    requires: tuple[str, ...] = ()
    """Labels that the machine must have."""
    forbids: tuple[str, ...] = ()
    """Labels that the machine must not have."""
    min_hardware_generation: int = 0
    """The oldest hardware that can run the VM."""
    image: str = ""
    """The boot image. Machines that have it cached are preferred."""
    machine_id: str = ""
    """Pins the VM to this machine. Every other check still applies."""
    numa_nodes: int = 0
    """Its cores, memory and huge pages are split evenly over this many NUMA nodes, and its devices
    are of those nodes. With 0 it gets as few nodes as hold it."""
    dedicated_cores: bool = False
    """Its cores are never overcommitted."""
    tolerates: tuple[str, ...] = ()
    """Taints that do not keep it off a machine."""
    prefers: tuple[str, ...] = ()
    """Labels that it would rather its machine had."""


class Group(Shared, frozen=True):  # type: ignore[misc]
    """Membership of a group. A group is private to its tenant and spans requests."""

    name: str
    """The group. Its members must agree on rule, scope, hard and max_skew."""
    rule: GroupRule
    """Among the domains of the scope: no two members share one (apart), all share one (together),
    different fault domains never share one (domains), or the counts stay even (spread)."""
    scope: Scope = "machine"
    """The level of the topology that the rule is about."""
    hard: bool = True
    """If false, the rule is a preference, and gives way where it would cause a rejection."""
    fault_domain: str = ""
    """This member's fault domain, with the rule `domains`."""
    max_skew: int = 1
    """With the rule `spread`: how far a domain's count may exceed the least count."""


class Pair(Record, frozen=True):  # type: ignore[misc]
    """An entry of a VM's metadata. In JSON, the entries are written as one object."""

    key: str
    """Unique for the VM."""
    value: str
    """Any text."""


class Vm(Record):
    """One VM of a request."""

    vm_id: str
    """Unique among the tenant's running VMs in the zone."""
    size: Resources | None = None
    """Give this or a type. Always set in the ledger's changes."""
    type: str = ""
    """A VM type of the zone's catalog, which supplies the size and adds its needs."""
    needs: Needs | None = None
    """Hardware and labels."""
    groups: tuple[Group, ...] = ()
    """The groups that the VM joins."""
    lifetime_seconds: float | None = None
    """How long the VM is expected to run. A hint for packing: it never ends the VM."""
    on_failure: OnFailure | None = None
    """If its machine is fenced: place it again, waiting for room if need be (restart or wait),
    keep it for when the machine is back (stay), or give it up (lose). Null takes its type's, or
    else `stay` if it has a local disk and `restart` if not."""
    migratable: bool | None = None
    """Whether a drain, a defragmentation or an operator may move it while it runs. Null takes its
    type's, or else lets only a VM with no local disk move."""
    stopped: bool = False
    """It keeps its room, but hosts leave it switched off."""
    requeue: bool = False
    """If it is preempted, it waits to be placed again."""
    metadata: tuple[Pair, ...] = ()
    """Such as its name, network, volumes and cost centre. It has no part in any decision."""
    reservation: str = ""
    """The tenant's reservation that it draws on, which supplies its size, needs and groups. Berth
    empties it when the reservation is over."""

    @property
    def has_disk(self) -> bool:
        return bool(self.size and self.size.disk_bytes)

    @property
    def failure_action(self) -> OnFailure:
        """For a VM whose type is filled in, as is `may_move`."""
        return self.on_failure or ("stay" if self.has_disk else "restart")

    @property
    def may_move(self) -> bool:
        return not self.has_disk if self.migratable is None else self.migratable


class Window(Record):
    """A time in which a machine is to be maintained."""

    start: float
    """Seconds since 1970."""
    end: float
    """Seconds since 1970."""


class Device(Shared, frozen=True):  # type: ignore[misc]
    """One unit of a machine's resource, which a VM takes whole or takes a share of."""

    resource: str
    """`gpu`, or any other resource, such as `sriov`."""
    index: int
    """Counts from 0 among the machine's devices of that resource."""
    numa_node: int = -1
    """The node that it belongs to, or -1."""
    failed: bool = False
    """It takes no new VM."""


class DeviceRef(Shared, frozen=True):  # type: ignore[misc]
    """A device of a VM's machine."""

    resource: str
    """Its resource."""
    index: int
    """Its index."""


class Seat(Shared, frozen=True):  # type: ignore[misc]
    """Where on its machine a VM runs. Of a device it takes its amount if below 1, or else all."""

    numa_nodes: tuple[int, ...] = ()
    """In order, from 0."""
    numa_shares: tuple[Resources, ...] = ()
    """What it takes of each of those nodes. Empty if it is split evenly."""
    gpu_devices: tuple[int, ...] = ()
    """In order, from 0."""
    other_devices: tuple[DeviceRef, ...] = ()
    """Those of other resources."""


class Machine(Record):
    """A host."""

    machine_id: str
    """Unique in the zone."""
    capacity: Resources
    """The hardware. VMs may use (capacity - reserve) x overcommit."""
    cluster: str = "default"
    """Unique in the zone, and inside one datacenter."""
    rack: str = ""
    """Counts within its cluster. If empty, the machine is a rack of its own."""
    datacenter: str = ""
    """Unique in the zone."""
    region: str = ""
    """The same for all machines of a zone."""
    hardware_generation: int = 0
    """Higher is newer."""
    labels: tuple[str, ...] = ()
    """Free text, such as `ssd` or `os=linux`."""
    reserved_for: str = ""
    """If set, only this tenant's VMs are placed here."""
    reserve: Resources | None = None
    """What the host keeps for itself."""
    cpu_overcommit_percent: int = 100
    """400 offers each core four times."""
    memory_overcommit_percent: int = 100
    """As for CPU."""
    disk_overcommit_percent: int = 100
    """As for CPU."""
    images: tuple[str, ...] = ()
    """Boot images that the machine has cached."""
    maintenance_due: bool = False
    """New VMs go elsewhere if they can."""
    numa_nodes: tuple[Resources, ...] = ()
    """Each node's cores, memory and `huge_pages`, which add up to the capacity's. Empty for one."""
    devices: tuple[Device, ...] = ()
    """Each GPU is a device, and needs listing only to give it a node or to mark it as failed. Any
    other resource that is named here has a device for each unit of its capacity."""
    taints: tuple[str, ...] = ()
    """Only a VM that tolerates each of them is placed here."""


class VmType(Record):
    """An entry of the catalog."""

    name: str
    """What requests call it."""
    size: Resources
    """The size of VMs of this type."""
    needs: Needs | None = None
    """Added to the needs of each VM of this type."""
    on_failure: OnFailure | None = None
    """For VMs of this type that do not say."""
    migratable: bool | None = None
    """For VMs of this type that do not say."""


class Quota(Record):
    """The most that a tenant may have running in the zone. A null means no limit."""

    tenant: str
    """A tenant, or `*` for each tenant that has no quota of its own."""
    vms: int | None = None
    """The number of VMs."""
    cpu_millis: int | None = None
    """Thousandths of a core."""
    memory_bytes: int | None = None
    """Memory, in bytes."""
    disk_bytes: int | None = None
    """Local disk, in bytes."""
    gpu_millis: int | None = None
    """Thousandths of a GPU."""
    custom: tuple[Amount, ...] = ()
    """Limits on any other resources."""
