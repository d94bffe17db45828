"""Gives VMs their nodes and devices, once their machines have been chosen."""

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from allocator.hardware.fitting import part_in_nodes, parts_matter, parts_on, terms_of
from allocator.hardware.parts import FREE
from allocator.model.columns import NODES, Ints
from allocator.model.zone import Zone, size_of
from allocator.placing.placer import largest_first
from allocator.table.trial import Trial
from schemas.ledger import Seated, VmChange
from schemas.model import Seat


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


def seat_for_resident(zone: Zone, vm: VmChange) -> Seated | None:
    """For a VM that came before its machine's nodes or devices were known."""
    with Trial(zone.table) as trial:
        trial.take_out(vm)
        seat = whole_seat(zone, vm)
    return Seated(vm.tenant, vm.vm.vm_id, seat) if seat and seat != vm.seat else None


def whole_seat(zone: Zone, vm: VmChange) -> Seat | None:
    """The nodes and devices that it has, and any that it lacks."""
    has, found = vm.seat or Seat(), force_seat(zone, vm) or Seat()
    known = {device.resource for device in has.other_devices}
    others = (*has.other_devices, *(d for d in found.other_devices if d.resource not in known))
    seat = replace(
        has if has.numa_nodes or not _node_count(zone, vm) else found,
        gpu_devices=has.gpu_devices or found.gpu_devices,
        other_devices=tuple(sorted(others, key=lambda device: (device.resource, device.index))),
    )
    return None if seat == Seat() else seat


def keeps_its_seat(zone: Zone, before: VmChange, after: VmChange) -> bool:
    """Whether the VM, resized, still suits its nodes and devices, and overfills none further."""
    slot, seat = zone.fleet.slot_of[before.machine_id], before.seat or Seat()
    with Trial(zone.table) as trial:
        least = np.minimum(_free_on(zone, slot), 0)
        trial.take_out(before)
        other = force_seat(zone, after) or Seat()
        trial.add_seated(replace(after, seat=before.seat), slot)
        is_no_worse = (_free_on(zone, slot) >= least).all()
    is_bound, was_bound = (bool(v.vm.needs and v.vm.needs.numa_nodes) for v in (after, before))
    if is_bound and not (was_bound and len(seat.numa_nodes) == len(other.numa_nodes)):
        return False
    if seat.numa_shares and _in_nodes(before) != _in_nodes(after):
        return False
    return bool(is_no_worse and _devices_in(seat) == _devices_in(other))


def _in_nodes(vm: VmChange) -> object:
    return part_in_nodes(size_of(vm)), terms_of(vm.vm.needs)


def _devices_in(seat: Seat) -> list[str]:
    return ["gpu"] * len(seat.gpu_devices) + [device.resource for device in seat.other_devices]


def _free_on(zone: Zone, slot: int) -> Ints:
    return np.append(zone.fleet.machines.free[:, slot], parts_on(zone.fleet, slot)[:, FREE])


def _node_count(zone: Zone, vm: VmChange) -> int:
    return int(zone.fleet.machines.facts.item(NODES, zone.fleet.slot_of[vm.machine_id]))
