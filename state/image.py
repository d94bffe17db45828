"""Between a zone in memory and its entries."""

from collections.abc import Iterable, Iterator

from allocator.model.columns import SERIAL
from allocator.model.waitlist import Waiter
from allocator.model.zone import Unsaved, Zone
from schemas.access import Dispatcher, Tenant, Token
from schemas.hosts import MachineStatus
from schemas.ledger import Remnant, Tuned, VmChange
from schemas.model import Quota, VmType
from schemas.snapshots import Checkpoint, StateItem, StoredMachine, StoredWaiter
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
                zone.table.follow(vms)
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
            zone.machines_added = item.machines_added
            zone.settings = item.settings or zone.settings
            zone.set_policy(item.policy, item.policy_version)
    zone.table.follow(vms)
    return zone, checkpoint


def take_unsaved(zone: Zone) -> Iterator[tuple[bytes, StateItem | None]]:
    """Each key that has changed since the last call, with its item, or None to delete it."""
    unsaved, zone.unsaved = zone.unsaved, Unsaved()
    assert unsaved is not None
    fleet = zone.fleet
    for key, (was_in, vm) in unsaved.vms.items():
        cluster = fleet.records[fleet.slot_of[vm.machine_id]].cluster if vm.machine_id else None
        if was_in and was_in != cluster:
            yield in_cluster(layout.VMS, was_in) + key.encode(), None
        if cluster:
            yield in_cluster(layout.VMS, cluster) + key.encode(), vm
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
    for name in unsaved.types:
        yield layout.TYPES + name.encode(), zone.types.get(name)
    for tenant in unsaved.quotas:
        yield layout.QUOTAS + tenant.encode(), zone.quotas.records.get(tenant)
    for kind, name in unsaved.access:
        yield layout.ACCESS + f"{kind}/{name}".encode(), zone.access.get(kind, name)
    for name in unsaved.tuning:
        yield layout.TUNING + name.encode(), Tuned(name, zone.packing.tuning[name])
