"""The ledger and the zone as flat rows. Sizes are in cores, GiB and GPUs."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from heapq import merge
from itertools import chain
from typing import NamedTuple

from msgspec import Struct, structs

from berth.analysis.replay.export import iso
from berth.files.metadata import metadata_cell
from schemas.hosts import MachineStatus
from schemas.inputs import ConfigChange, InventoryChange, Request
from schemas.ledger import Fault, Remnant, Verdict
from schemas.model import Resources, Vm
from schemas.reservations import Booking, Reservation
from schemas.settings import Setting
from schemas.units import GIB
from streams.audit.commits import Commit, Entry
from streams.audit.zone import Zone

_NO_SIZE = (None, None, None, None)
_CHANGE_OF_REMNANT = {"stopping": "stop_ordered", "away": "left_behind"}
# Their verdicts are about the VMs of any tenants, and give a line of the reason to each.
_SHARED_OPS = ("evacuate", "adopt", "correct", "reclaim", "expire")


class EventRow(Struct):
    """A change to a VM, with its verdict. A verdict that waits or changes none has a row for each
    VM that it names, or else one row. So has each copy left on a machine, each machine status, each
    setting that the zone changed by itself, each change of a reservation, and each fault in Berth.
    """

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
    metadata: str
    """The VM's, as a JSON object."""
    proven_actor: str
    reservation: str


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
    stranded_because: str
    """Such a VM has no machine."""
    metadata: str
    reservation: str


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


class _Subject(NamedTuple):
    sequence: int
    verdict: Verdict
    tenant: str
    vm: Vm
    places: tuple[str, str, str]
    """The change, the machine, and the previous machine."""
    priority: int | None = None


def _scaled(cpu: int, memory: int, disk: int, gpu: int) -> tuple[float, float, float, float]:
    return cpu / 1000, memory / GIB, disk / GIB, gpu / 1000


def _size(size: Resources | None) -> tuple[float | None, float | None, float | None, float | None]:
    if size is None:
        return _NO_SIZE
    return _scaled(size.cpu_millis, size.memory_bytes, size.disk_bytes, size.gpu_millis)


def event_rows(commit: Commit, entry: Entry) -> Iterator[EventRow]:
    subjects: Iterator[_Subject] = _changes(entry)
    if not entry.changes or entry.verdict.outcome == "waiting":  # then only its victims change
        subjects = chain(_named_by(entry), subjects)
    if entry.notes:
        subjects = merge(subjects, _notes(entry), key=lambda subject: subject.sequence)
    return _rows(commit, entry, subjects)


def booking_rows(commit: Commit) -> Iterator[EventRow]:
    """A change of a reservation belongs to no verdict, whichever it follows."""
    version = commit.entries[0].verdict.policy_version if commit.entries else 0
    for _, record in commit.records:
        for sequence, event in enumerate(record.events, record.sequence):
            if type(event) is Booking:
                words, vm = _standing_of(event), _one_of(event.reservation)
                verdict = Verdict("", "", "", "applied", None, event.state, words, version)
                subject = _Subject(sequence, verdict, event.tenant, vm, ("reservation", "", ""))
                yield from _rows(commit, Entry(verdict, sequence, record.time), [subject])


def _rows(commit: Commit, entry: Entry, subjects: Iterable[_Subject]) -> Iterator[EventRow]:
    time = moment(entry.time)
    for sequence, verdict, tenant, vm, places, priority in subjects:
        given = verdict.input
        is_proven = isinstance(given, Request | InventoryChange) and given.proven
        yield EventRow(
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
            _own_reason(entry, verdict, tenant, vm, places[0]),
            verdict.policy_version,
            given.actor if given and not is_proven else "",
            given.reason if given else "",
            metadata_cell(vm.metadata),
            given.actor if given and is_proven else "",
            vm.reservation,
        )


def _own_reason(entry: Entry, verdict: Verdict, tenant: str, vm: Vm, change: str) -> str:
    """A VM's row names no VM of another tenant."""
    if verdict is not entry.verdict or not vm.vm_id or verdict.op not in _SHARED_OPS:
        return verdict.reason
    start = f"{tenant}/{vm.vm_id} is {change}: "  # as format 1 wrote a failover's
    lines = (line for line in verdict.reason.split("\n") if line.startswith(start))
    return next(lines, start).removeprefix(start)


def for_its_request(row: EventRow) -> EventRow:
    """A tenant's request shows that another's VM made way for it, but not which."""
    is_foreign = row.request_tenant and row.tenant != row.request_tenant
    return structs.replace(row, tenant="", vm_id="", type="", reservation="") if is_foreign else row


def _changes(entry: Entry) -> Iterator[_Subject]:
    for sequence, change in entry.changes:
        places = change.cause, change.machine_id, change.previous_machine_id
        verdict = entry.verdict
        if change.reason:  # each VM has its own
            verdict = structs.replace(verdict, reason=change.reason)
        yield _Subject(sequence, verdict, change.tenant, change.vm, places, change.priority)


def _notes(entry: Entry) -> Iterator[_Subject]:
    """A move's source, and the end of a remnant, follow from the rows that they come with."""
    for sequence, note in entry.notes:
        if type(note) is Remnant and note.kind in _CHANGE_OF_REMNANT:
            copy, places = note.copy, (_CHANGE_OF_REMNANT[note.kind], note.copy.machine_id, "")
            yield _Subject(sequence, entry.verdict, copy.tenant, copy.vm, places, copy.priority)
        elif type(note) is MachineStatus:
            # A status belongs to no verdict, whichever it follows.
            version = entry.verdict.policy_version
            verdict = Verdict("", "", "", "applied", None, note.state, _words_for(note), version)
            yield _Subject(sequence, verdict, "", Vm(""), ("status", note.machine_id, ""))
        elif type(note) is Setting:
            version, reason = entry.verdict.policy_version, f"{note.name} = {note.value}"
            verdict = Verdict("", "", "", "applied", None, "", reason, version)
            yield _Subject(sequence, verdict, "", Vm(""), ("setting", "", ""))
        elif type(note) is Fault:
            about, version = (note.tenant, note.request_id, note.op), entry.verdict.policy_version
            verdict = Verdict(*about, "rejected", None, "internal_error", note.cause, version)
            yield _Subject(sequence, verdict, note.tenant, Vm(""), ("fault", "", ""))


def _one_of(terms: Reservation) -> Vm:
    return Vm("", terms.size, terms.type, reservation=terms.reservation_id)


def _standing_of(booking: Booking) -> str:
    terms = booking.reservation
    period = f"from {iso(moment(terms.start or 0))} to {iso(moment(terms.end or 0))}"
    lacking = f"; no room for {booking.missing}: {booking.reason}" if booking.missing else ""
    standing = f"{terms.reservation_id} is {booking.state}"
    return f"{standing}: {booking.drawn} of {terms.count} drawn, {period}{lacking}"


def _words_for(status: MachineStatus) -> str:
    facts = {
        status.state: True,
        "failover held": status.failover_held,
        f"failed starts: {status.failed_starts}": status.failed_starts,
        "avoided": status.avoided_until is not None,
        "maintenance due": status.maintenance_due,
        f"VMs left: {status.vms}, of which stuck: {status.stuck}": status.state == "draining",
    }
    return "; ".join(fact for fact, holds in facts.items() if holds)


def _named_by(entry: Entry) -> Iterator[_Subject]:
    verdict, given = entry.verdict, entry.verdict.input
    if not verdict.op:
        return
    tenant, vms, machine_id, priority = verdict.tenant, [Vm("")], "", None
    if isinstance(given, Request) and given.vms and given.op != "route":
        vms, priority = list(given.vms), given.priority if given.op == "create" else None
    elif isinstance(given, Request) and given.reservation:
        vms = [_one_of(given.reservation)]
    elif isinstance(given, InventoryChange) and given.vm:
        tenant, vms, machine_id = given.vm.tenant, [Vm(given.vm.vm_id)], given.machine_id
    elif isinstance(given, InventoryChange):
        machine_id = given.subject
        vms = [Vm("", given.machine.capacity if given.machine else None)]
    elif isinstance(given, ConfigChange):
        if given.vm_type:
            vms = [Vm("", given.vm_type.size, given.vm_type.name)]
        elif given.op == "remove_type":
            vms = [Vm("", None, given.name)]
        elif given.op == "put_setting":
            reason = verdict.reason or f"{given.name} = {given.value}"
            verdict = structs.replace(verdict, reason=reason)
        elif given.rights:
            tenant = given.rights.name
        elif given.token:
            tenant = given.token.tenant
        elif given.op not in ("remove_token", "remove_dispatcher"):
            tenant = given.quota.tenant if given.quota else given.name
    for vm in vms:
        yield _Subject(entry.sequence, verdict, tenant, vm, ("", machine_id, ""), priority)


def machine_rows(zone: Zone) -> Iterator[MachineRow]:
    names = ("cpu", "memory", "disk", "gpu")
    for machine_id, host in sorted(zone.hosts.items()):
        usable = [host.usable.get(name, 0) for name in names]
        used = [host.usable.get(name, 0) - host.free.get(name, 0) for name in names]
        machine = host.machine
        place = machine_id, machine.cluster, machine.rack
        yield MachineRow(*place, host.state, len(host.vms), *_scaled(*used), *_scaled(*usable))


def vm_rows(zone: Zone) -> Iterator[VmRow]:
    stranded = {key: note.vm for key, note in zone.stranded.items()}
    for (tenant, vm_id), vm in sorted((stranded | zone.vms).items()):
        origin = vm.priority, vm.request_id, vm.generation, moment(vm.created)
        yield VmRow(
            tenant,
            vm_id,
            vm.machine_id,
            vm.vm.type,
            *_size(vm.vm.size),
            *origin,
            "" if vm.machine_id else vm.reason or f"it was {vm.cause}",
            metadata_cell(vm.vm.metadata),
            vm.vm.reservation,
        )
