"""Seats VMs that were running before their machine's nodes or devices were known."""

from collections.abc import Iterable

from allocator.placing.placer import largest_first
from allocator.placing.seating import seat_for_resident
from allocator.recorder import Recorder


def seat_residents(recorder: Recorder, machine_ids: Iterable[str]) -> None:
    zone = recorder.zone
    for machine_id in sorted(machine_ids) if zone.fleet.has_parts else ():
        if zone.table.seats.are_needed_on(zone.fleet.slot_of[machine_id], None):
            vms = sorted(zone.residents_of(machine_id), key=lambda vm: vm.generation)
            for index in largest_first(vms):
                if seated := seat_for_resident(zone, vms[index]):
                    recorder.note(seated)
