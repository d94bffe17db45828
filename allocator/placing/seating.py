"""Gives VMs their nodes and devices, once their machines have been chosen."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from allocator.hardware.charging import cores_of
from allocator.hardware.fitting import free_on, part_in_nodes, parts_matter, terms_of
from allocator.model.columns import NODES
from allocator.model.zone import Zone, size_of
from allocator.placing.placer import largest_first
from allocator.table.trial import Trial
from schemas.hardware import devices_of
from schemas.ledger import VmChange
from schemas.model import DeviceRef, Seat


def give_seats(
    zone: Zone, claims: Sequence[VmChange], slots: Sequence[int], victims: Iterable[VmChange] = ()
) -> None:
    """Call it with the zone as it was when the slots were found, so that each has a seat there."""
    if not any(parts_matter(zone.fleet, claim.vm.needs) for claim in claims):
        return
    with Trial(zone.table) as trial:
        for victim in victims:
            trial.take_out(victim)
        for index in largest_first(claims):
            claim, slot = claims[index], slots[index]
            claim.seat = zone.table.seats.choose(slot, size_of(claim), claim.vm.needs)
            if len(claims) > 1:
                trial.add_seated(claim, slot)


def force_seat(zone: Zone, vm: VmChange) -> Seat | None:
    """For a VM that already runs, with no row in the way: the seat that overfills least."""
    slot = zone.fleet.slot_of[vm.machine_id]
    return zone.table.seats.choose(slot, size_of(vm), vm.vm.needs, force=True)


def whole_seat(zone: Zone, vm: VmChange) -> Seat | None:
    """Of its nodes and devices those that still exist, and any that it lacks."""
    has, found = vm.seat or Seat(), force_seat(zone, vm) or Seat()
    nodes, machine = _node_count(zone, vm), zone.fleet.records[zone.fleet.slot_of[vm.machine_id]]
    keeps_nodes = max(has.numa_nodes) < max(nodes, 1) if has.numa_nodes else not nodes
    there = {(device.resource, device.index) for device in devices_of(machine)}
    kept, others = [d for d in _devices_of(has) if d in there], _devices_of(found)
    devices = []
    for name, count in Counter(name for name, _ in others).items():
        devices += [device for device in dict.fromkeys(kept + others) if device[0] == name][:count]
    seat = replace(
        has if keeps_nodes else found,
        gpu_devices=tuple(sorted(index for name, index in devices if name == "gpu")),
        other_devices=tuple(DeviceRef(*device) for device in sorted(devices) if device[0] != "gpu"),
    )
    return None if seat == Seat() else seat


def is_sound_seat(zone: Zone, vm: VmChange, slot: int) -> bool:
    """Whether the machine still has its nodes and devices, in working order and where they were."""
    machine, seat = zone.fleet.records[slot], vm.seat or Seat()
    its_own = [d for d in devices_of(machine) if (d.resource, d.index) in _devices_of(seat)]
    is_bound = vm.vm.needs and vm.vm.needs.numa_nodes and len(machine.numa_nodes) > 1
    if any(d.failed or (is_bound and d.numa_node not in (-1, *seat.numa_nodes)) for d in its_own):
        return False
    if seat.numa_shares:  # what dedicated cores take changes with the machine's overcommit
        demand, (_, is_dedicated) = zone.fleet.demand(size_of(vm)), terms_of(vm.vm.needs)
        cores = cores_of(zone.fleet.machines.facts, slot, demand, is_dedicated)
        if sum(share.cpu_millis for share in seat.numa_shares) != cores:
            return False
    return whole_seat(zone, replace(vm, machine_id=machine.machine_id)) == seat


def keeps_its_seat(zone: Zone, before: VmChange, after: VmChange) -> bool:
    """Whether the VM, resized, still suits its nodes and devices, and overfills none further."""
    slot, seat = zone.fleet.slot_of[before.machine_id], before.seat or Seat()
    with Trial(zone.table) as trial:
        least = np.minimum(free_on(zone.fleet, slot), 0)
        trial.take_out(before)
        other = force_seat(zone, after) or Seat()
        trial.add_seated(replace(after, seat=before.seat), slot)
        is_no_worse = (free_on(zone.fleet, slot) >= least).all()
    is_bound, was_bound = (bool(v.vm.needs and v.vm.needs.numa_nodes) for v in (after, before))
    if is_bound and not (was_bound and len(seat.numa_nodes) == len(other.numa_nodes)):
        return False
    if seat.numa_shares and _in_nodes(before) != _in_nodes(after):
        return False
    return bool(is_no_worse and _devices_in(seat) == _devices_in(other))


def _in_nodes(vm: VmChange) -> object:
    return part_in_nodes(size_of(vm)), terms_of(vm.vm.needs)


def _devices_of(seat: Seat) -> list[tuple[str, int]]:
    gpus = [("gpu", index) for index in seat.gpu_devices]
    return gpus + [(device.resource, device.index) for device in seat.other_devices]


def _devices_in(seat: Seat) -> list[str]:
    return [name for name, _ in _devices_of(seat)]


def _node_count(zone: Zone, vm: VmChange) -> int:
    return int(zone.fleet.machines.facts.item(NODES, zone.fleet.slot_of[vm.machine_id]))
