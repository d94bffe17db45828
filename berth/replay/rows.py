"""The ledger and the zone as flat rows. Sizes are in cores, GiB and GPUs."""

from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec import Struct

from schemas.inputs import ConfigChange, InventoryChange, Request
from schemas.model import Resources, Vm
from schemas.units import GIB
from streams.audit.commits import Commit, Entry
from streams.audit.zone import Zone

_NO_SIZE = (None, None, None, None)


class EventRow(Struct):
    """A change to a VM, with its verdict. A verdict that changes none has a row for each VM that it
    names, or else one row."""

    offset: int
    sequence: int
    time: datetime
    request_tenant: str
    request_id: str
    op: str
    outcome: str
    tenant: str
    """The VM's owner, which for a preempted VM may not be the request's."""
    vm_id: str
    change: str
    machine_id: str
    previous_machine_id: str
    type: str
    cpu: float | None
    memory_gib: float | None
    disk_gib: float | None
    gpu: float | None
    priority: int | None
    code: str
    reason: str
    policy_version: int
    claimed_actor: str
    claimed_reason: str


class MachineRow(Struct):
    machine_id: str
    cluster: str
    rack: str
    state: str
    vms: int
    cpu_used: float
    memory_gib_used: float
    disk_gib_used: float
    gpu_used: float
    cpu: float
    memory_gib: float
    disk_gib: float
    gpu: float


class VmRow(Struct):
    tenant: str
    vm_id: str
    machine_id: str
    type: str
    cpu: float | None
    memory_gib: float | None
    disk_gib: float | None
    gpu: float | None
    priority: int
    request_id: str
    generation: int
    created: datetime


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _scaled(cpu: int, memory: int, disk: int, gpu: int) -> tuple[float, float, float, float]:
    return cpu / 1000, memory / GIB, disk / GIB, gpu / 1000


def _size(size: Resources | None) -> tuple[float | None, float | None, float | None, float | None]:
    if size is None:
        return _NO_SIZE
    return _scaled(size.cpu_millis, size.memory_bytes, size.disk_bytes, size.gpu_millis)


def event_rows(commit: Commit, entry: Entry) -> Iterator[EventRow]:
    verdict, given, time = entry.verdict, entry.verdict.input, moment(entry.time)

    def row(
        sequence: int, tenant: str, vm: Vm, places: tuple[str, str, str], priority: int | None
    ) -> EventRow:
        return EventRow(
            commit.offset_of(sequence),
            sequence,
            time,
            verdict.tenant,
            verdict.request_id,
            verdict.op,
            verdict.outcome,
            tenant,
            vm.vm_id,
            *places,
            vm.type,
            *_size(vm.size),
            priority,
            verdict.code,
            verdict.reason,
            verdict.policy_version,
            given.actor if given else "",
            given.reason if given else "",
        )

    for sequence, change in entry.changes:
        places = change.cause, change.machine_id, change.previous_machine_id
        yield row(sequence, change.tenant, change.vm, places, change.priority)
    if entry.changes:
        return
    tenant, vms, machine_id, priority = verdict.tenant, [Vm("")], "", None
    if isinstance(given, Request) and given.vms:
        vms, priority = list(given.vms), given.priority if given.op == "create" else None
    elif isinstance(given, InventoryChange):
        machine_id = given.machine.machine_id if given.machine else given.machine_id
        vms = [Vm("", given.machine.capacity if given.machine else None)]
    elif isinstance(given, ConfigChange):
        if given.vm_type:
            vms = [Vm("", given.vm_type.size, given.vm_type.name)]
        elif given.op == "remove_type":
            vms = [Vm("", None, given.name)]
        else:
            tenant = given.quota.tenant if given.quota else given.name
    for vm in vms:
        yield row(entry.sequence, tenant, vm, ("", machine_id, ""), priority)


def machine_rows(zone: Zone) -> Iterator[MachineRow]:
    names = ("cpu", "memory", "disk", "gpu")
    for machine_id, host in sorted(zone.hosts.items()):
        usable = [host.usable.get(name, 0) for name in names]
        used = [host.usable.get(name, 0) - host.free.get(name, 0) for name in names]
        machine = host.machine
        place = machine_id, machine.cluster, machine.rack
        yield MachineRow(*place, host.state, len(host.vms), *_scaled(*used), *_scaled(*usable))


def vm_rows(zone: Zone) -> Iterator[VmRow]:
    for (tenant, vm_id), vm in sorted(zone.vms.items()):
        origin = vm.priority, vm.request_id, vm.generation, moment(vm.created)
        yield VmRow(tenant, vm_id, vm.machine_id, vm.vm.type, *_size(vm.vm.size), *origin)
