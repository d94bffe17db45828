"""Between a zone in memory and its entries."""

from collections.abc import Iterable, Iterator

from allocator.model.columns import SERIAL
from allocator.model.last_hour import LastHour
from allocator.model.waitlist import Waiter
from allocator.model.zone import Unsaved, Zone, size_of
from schemas.access import Dispatcher, Tenant, Token
from schemas.hosts import MachineStatus
from schemas.ledger import Remnant, Tuned, VmChange
from schemas.model import Quota, VmType
from schemas.snapshots import Checkpoint, StateItem, StoredMachine, StoredWaiter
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
