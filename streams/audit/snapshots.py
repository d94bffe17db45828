"""A snapshot holds what the ledger held at its offset. Once the ledger is trimmed, it is too late
to ask."""

from collections import Counter
from collections.abc import Iterable

from schemas.deferrals import Deferrals
from schemas.hosts import MachineStatus
from schemas.ledger import Remnant, VmChange
from schemas.model import Quota, VmType
from schemas.reservations import Booking, Earmark
from schemas.settings import Settings, with_safe_defaults
from schemas.snapshots import Checkpoint, StateItem, StoredMachine, StoredWaiter
from streams.audit.ledger import LedgerAudit
from streams.audit.promises.bookings import Promised, key_of_booking
from streams.audit.remnants import key_of_remnant


def difference_from(ledger: LedgerAudit, items: Iterable[object]) -> str:
    counts: Counter[type] = Counter()
    for item in items:
        if isinstance(item, StateItem) and (name := _differing(ledger, item)):
            return f"{name} is not as in the ledger"
        counts[type(item)] += 1
    zone = ledger.zone
    for kind, noun, count in (
        (VmChange, "VMs", len(zone.vms)),
        (StoredMachine, "machines", len(zone.hosts)),
        (StoredWaiter, "waiting requests", len(ledger.answers.waiting)),
        (Remnant, "remnants", len(zone.remnants.all)),
        (MachineStatus, "machine statuses", len(zone.statuses)),
        (Booking, "reservations", len(ledger.bookings.all)),
        (Earmark, "earmarks", sum(map(len, ledger.bookings.on_machine.values()))),
        (VmType, "types", len(zone.types)),
        (Quota, "quotas", len(zone.quotas)),
        (Checkpoint, "checkpoints", 1),
    ):
        if counts[kind] != count:
            return f"it has {counts[kind]} {noun}, where the ledger has {count}"
    return ""


def _differing(ledger: LedgerAudit, item: StateItem) -> str:
    zone = ledger.zone
    if type(item) is VmChange:
        if zone.vms.get((item.tenant, item.vm.vm_id)) != item:
            return f"VM {item.vm.vm_id!r} of tenant {item.tenant!r}"
    elif type(item) is StoredMachine:
        host = zone.hosts.get(item.machine.machine_id)
        if host is None or (host.machine, host.state) != (item.machine, item.state):
            return f"machine {item.machine.machine_id!r}"
    elif type(item) is StoredWaiter:
        waiter = ledger.answers.waiting.get((item.request.tenant, item.request.request_id))
        terms = item.holds, item.until, item.stranded
        if waiter is None or (waiter.holds, waiter.until, waiter.stranded) != terms:
            return f"the waiting request {item.request.request_id!r}"
    elif type(item) is Remnant and zone.remnants.all.get(key_of_remnant(item)) != item:
        return f"the copy of VM {item.copy.vm.vm_id!r} on {item.copy.machine_id!r}"
    elif type(item) is MachineStatus and zone.statuses.get(item.machine_id) != item:
        return f"the status of machine {item.machine_id!r}"
    elif type(item) is Booking:
        promised = ledger.bookings.all.get(key_of_booking(item))
        if promised is None or promised.booking != item:
            return str(Promised(item))
    elif type(item) is Earmark:
        promised = ledger.bookings.all.get((item.tenant, item.reservation_id))
        if promised is None or promised.earmarks.get(item.number) != item:
            return f"earmark {item.number} of reservation {item.reservation_id!r}"
    elif type(item) is VmType and zone.types.get(item.name) != item:
        return f"type {item.name!r}"
    elif type(item) is Quota and zone.quotas.get(item.tenant) != item:
        return f"the quota of {item.tenant!r}"
    elif type(item) is Checkpoint:
        positions = {(p.source, p.partition): p.offset for p in item.positions}
        theirs, ours = item.settings or Settings(), zone.settings
        if zone.format == 1:  # which stored its defaults as if they had been chosen
            theirs, ours = with_safe_defaults(theirs), with_safe_defaults(ours)
        stored: object = item.sequence, item.format, item.policy, theirs, positions
        if stored != (ledger.sequence, zone.format, zone.policy, ours, ledger.positions):
            return "its sequence, its format, its policy, a setting or an input position"
        if Deferrals(item.positions).lanes != ledger.deferrals.lanes:
            return "what it has deferred"
    return ""
