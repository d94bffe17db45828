"""Between a zone in memory and its entries."""

from collections.abc import Iterable, Iterator

import numpy as np

from allocator.model.columns import SERIAL, Ints
from allocator.model.last_hour import LastHour
from allocator.model.waitlist import Waiter
from allocator.model.zone import Unsaved, Zone, size_of
from allocator.table.changes import running_in
from allocator.table.layout import RUNNING
from schemas.access import Dispatcher, Tenant, Token
from schemas.codec import codec
from schemas.columns import Columns
from schemas.hosts import MachineStatus
from schemas.keys import key_of
from schemas.ledger import Remnant, Tuned, VmChange
from schemas.model import Quota, VmType
from schemas.reservations import Booking, Earmark
from schemas.snapshots import Checkpoint, StateEntry, StateItem, StoredMachine, StoredWaiter
from schemas.units import amounts_of
from state import layout
from state.layout import Entry, in_cluster

_VMS_AT_A_TIME = 4096


def restore(name: str, entries: Iterable[Entry]) -> tuple[Zone, Checkpoint]:
    zone, checkpoint = Zone(name), Checkpoint()
    vms: list[VmChange] = []
    for item in layout.items_in(entries):
        if isinstance(item, VmChange):
            vms.append(item)
            if len(vms) == _VMS_AT_A_TIME:
                _take_up(zone, vms)
                vms.clear()
        elif isinstance(item, StoredMachine):
            zone.put_machine(item.machine, item.state, item.serial)
        elif isinstance(item, StoredWaiter):
            zone.waitlist.add(
                Waiter(
                    item.request, item.since, item.sequence, item.holds, item.until, item.stranded
                )
            )
        elif isinstance(item, Remnant):
            zone.remnants.put(item)
        elif isinstance(item, MachineStatus):
            zone.statuses.put(item)
        elif isinstance(item, Booking):
            zone.bookings.put(item)
        elif isinstance(item, Earmark):
            zone.bookings.mark(item)
        elif isinstance(item, VmType):
            zone.types[item.name] = item
        elif isinstance(item, Quota):
            zone.quotas.put(item)
        elif isinstance(item, Tenant | Token | Dispatcher):
            zone.access.put(item)
        elif isinstance(item, Tuned):
            zone.packing.tune(item)
        elif isinstance(item, Checkpoint):
            checkpoint = item
            zone.sequence, zone.now, zone.format = item.sequence, item.time, item.format
            zone.machines_added, zone.last_hour = item.machines_added, LastHour(item.last_hour)
            zone.settings = item.settings or zone.settings
            zone.set_policy(item.policy, item.policy_version)
    _take_up(zone, vms)
    return zone, checkpoint


def _take_up(zone: Zone, vms: list[VmChange]) -> None:
    """A VM may use a resource that its machine has lost, and that no other has."""
    for size in {size_of(vm) for vm in vms}:
        zone.fleet.learn_resources(name for name, _ in amounts_of(size))
    zone.table.follow(vms)
    if zone.bookings:
        zone.bookings.follow(vms)


def take_unsaved(zone: Zone) -> dict[bytes, bytes | None]:
    """Each key that has changed since the last call, with its value, or None to delete it."""
    unsaved, zone.unsaved = zone.unsaved, Unsaved(zone.sequence)
    assert unsaved is not None
    items = dict(_unsaved_items(zone, unsaved))
    entries: dict[bytes, bytes | None] = dict.fromkeys([*items, *_vm_keys(unsaved.outdated)])
    kept = {key: StateEntry(item) for key, item in items.items() if item is not None}
    entries.update(zip(kept, codec(StateEntry).encode_all([*kept.values()]), strict=True))
    entries.update(_running_vms(zone, np.fromiter(unsaved.rows, np.int64)))
    return entries


def _vm_keys(vms: Iterable[tuple[str, str, str]]) -> list[bytes]:
    return [
        in_cluster(layout.VMS, cluster) + key_of(tenant, vm_id).encode()
        for cluster, tenant, vm_id in vms
    ]


def _running_vms(zone: Zone, rows: Ints) -> Iterable[Entry]:
    columns, records = zone.table.state().rows, zone.fleet.records
    if not len(rows := rows[columns["kind"][rows] == RUNNING]):
        return ()
    vms = running_in(zone.table, rows)
    clusters = [records[slot].cluster for slot in columns["slot"][rows].tolist()]
    keys = _vm_keys(zip(clusters, vms["tenant"], [vm.vm_id for vm in vms["vm"]], strict=True))
    return zip(keys, codec(StateEntry).encode_columns(Columns(StateEntry, item=vms)), strict=True)


def _unsaved_items(zone: Zone, unsaved: Unsaved) -> Iterator[tuple[bytes, StateItem | None]]:
    fleet = zone.fleet
    for machine_id, was_in in unsaved.machines.items():
        if was_in:
            yield in_cluster(layout.MACHINES, was_in) + machine_id.encode(), None
        if (slot := fleet.slot_of.get(machine_id)) is not None:
            machine, serial = fleet.records[slot], fleet.machines.facts.item(SERIAL, slot)
            stored = StoredMachine(machine, fleet.states[slot], serial)
            yield in_cluster(layout.MACHINES, machine.cluster) + machine_id.encode(), stored
    for key in unsaved.waiters:
        w = zone.waitlist.by_request.get(key)
        waits = (
            StoredWaiter(w.request, w.since, w.sequence, w.holds, w.until, w.stranded)
            if w
            else None
        )
        yield layout.WAITERS + key.encode(), waits
    for machine_id, generation in unsaved.remnants:
        remnant = zone.remnants.by_machine.get(machine_id, {}).get(generation)
        yield layout.REMNANTS + generation.to_bytes(8) + machine_id.encode(), remnant
    for machine_id in unsaved.statuses:
        yield layout.STATUSES + machine_id.encode(), zone.statuses.get(machine_id)
    for owned in unsaved.bookings:
        booked = zone.bookings.get(owned)
        yield layout.BOOKINGS + key_of(*owned).encode(), booked.booking if booked else None
    for owned, number in unsaved.earmarks:
        earmark = zone.bookings[owned].earmarks.get(number) if owned in zone.bookings else None
        yield layout.EARMARKS + number.to_bytes(4) + key_of(*owned).encode(), earmark
    for name in unsaved.types:
        yield layout.TYPES + name.encode(), zone.types.get(name)
    for tenant in unsaved.quotas:
        yield layout.QUOTAS + tenant.encode(), zone.quotas.records.get(tenant)
    for kind, name in unsaved.access:
        yield layout.ACCESS + f"{kind}/{name}".encode(), zone.access.get(kind, name)
    for name in unsaved.tuning:
        yield layout.TUNING + name.encode(), Tuned(name, zone.packing.tuning[name])
