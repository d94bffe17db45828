"""The zone's machines, as operators see them."""

from collections.abc import Iterable

from allocator.flaws.overfull import overfull_slots
from allocator.hardware.usage import usage_of_parts
from allocator.model.fleet import Fleet
from allocator.model.zone import Zone
from allocator.table.trial import Trial
from schemas.keys import key_of
from schemas.ledger import Remnant
from schemas.model import Resources
from schemas.units import resources_of
from schemas.zone_questions import ListedMachine, MachineList, MachineReport, MachinesAt, Place


def all_machines(zone: Zone) -> MachineList:
    fleet = zone.fleet
    with Trial(zone.table) as trial:
        overfull = set(overfull_slots(zone, trial).tolist())
    free, usable = (table.clip(0).T.tolist() for table in fleet.machines[:2])

    def size(amounts: list[int]) -> Resources:
        return resources_of(dict(zip(fleet.resources, amounts, strict=True)))

    listed = [
        ListedMachine(
            fleet.records[slot],
            fleet.states[slot],
            zone.statuses.get(machine_id),
            size(usable[slot]),
            size(free[slot]),
            zone.residents.count(slot),
            len(_stops_on(zone, machine_id)),
            slot in overfull,
        )
        for machine_id, slot in sorted(fleet.slot_of.items())
    ]
    return MachineList(fleet.resources, listed)


def one_machine(zone: Zone, machine_id: str) -> MachineReport:
    if (slot := zone.fleet.slot_of.get(machine_id)) is None:
        raise LookupError(f"zone {zone.name} has no machine {machine_id!r}")
    moving = (zone.vms[key] for key in sorted(zone.remnants.sources))
    return MachineReport(
        zone.fleet.records[slot],
        zone.statuses.of(machine_id),
        sorted(zone.residents_of(machine_id), key=lambda vm: key_of(vm.tenant, vm.vm.vm_id)),
        [vm for vm in moving if machine_id in (vm.machine_id, vm.previous_machine_id)],
        _stops_on(zone, machine_id),
        usage_of_parts(zone.fleet, slot),
    )


def machines_at(fleet: Fleet, asked: MachinesAt) -> list[Place]:
    slots_at = fleet.topology.slots_at
    clusters = fleet.cluster_names if asked.cluster is None else [asked.cluster]
    named = [
        [slot for cluster in clusters for slot in slots_at(("rack", cluster, rack))]
        for rack in asked.racks
    ] or [[*slots_at(("cluster", cluster))] for cluster in clusters]
    slots: Iterable[int] = set().union(*named) if all(named) else fleet.records
    machines = ((fleet.records[slot], fleet.states[slot]) for slot in slots)
    return [Place(m.machine_id, m.cluster, m.rack, state) for m, state in machines]


def _stops_on(zone: Zone, machine_id: str) -> list[Remnant]:
    return [remnant for remnant in zone.remnants.on(machine_id) if remnant.kind != "source"]
