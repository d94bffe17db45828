"""Snapshots: one stands in for the head of a trimmed ledger, and the others must agree with it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from schemas.hosts import MachineStatus
from schemas.ledger import Remnant, VmChange
from schemas.model import Quota, VmType
from schemas.outputs import Decision
from schemas.reservations import Booking, Earmark
from schemas.snapshots import Checkpoint, Manifest, StateItem, StoredMachine, StoredWaiter
from state.layout import items_in
from streams.audit.promises.bookings import Bookings
from streams.audit.zone import Zone
from streams.kafka.connection import Connection
from streams.ledger.snapshots import read_snapshot


@dataclass
class Start:
    """By default, the start of the ledger."""

    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    zone: Zone = field(default_factory=Zone)
    bookings: Bookings = field(default_factory=Bookings)
    waiters: list[StoredWaiter] = field(default_factory=list)
    answers: list[tuple[int, float, str, str]] = field(default_factory=list)
    """The sequence, time, tenant and id of each remembered decision."""


def read_start(
    connection: Connection, zone: str, manifest: Manifest | None, with_answers: bool = False
) -> Start:
    return start_of(items_in(read_snapshot(connection, zone, manifest), with_answers))


def start_of(items: Iterable[StateItem | Decision]) -> Start:
    """Machines must come before their VMs and remnants."""
    start = Start()
    zone, earmarks = start.zone, []
    for item in items:
        if type(item) is VmChange:
            zone.change_vm(item)
        elif type(item) is Decision:
            start.answers.append((item.sequence, item.time, item.tenant, item.request_id))
        elif type(item) is StoredMachine:
            zone.put_machine(item.machine, item.state)
        elif type(item) is StoredWaiter:
            start.waiters.append(item)
            if item.stranded:
                zone.take_note(item.stranded)
        elif type(item) is Booking:
            start.bookings.put(item)
        elif type(item) is Earmark:
            earmarks.append(item)
        elif type(item) is VmType:
            zone.types[item.name] = item
        elif type(item) is Quota:
            zone.put_quota(item)
        elif isinstance(item, Remnant | MachineStatus):
            zone.take_note(item)
        elif type(item) is Checkpoint:
            start.checkpoint, zone.settings = item, item.settings or zone.settings
            zone.format = item.format
            zone.set_policy(item.policy)
    for earmark in earmarks:
        start.bookings.mark(earmark)
    for vm in zone.vms.values() if start.bookings.all else ():
        start.bookings.follow(vm)
    return start
