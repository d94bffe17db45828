"""Seats VMs that were running before their machine's nodes or devices were known, or changed."""

from collections.abc import Sequence

from allocator.placing.placer import largest_first
from allocator.placing.seating import whole_seat
from allocator.recorder import Recorder
from allocator.table.trial import Trial
from schemas.ledger import Seated, VmChange


def seat_all_residents(recorder: Recorder) -> None:
    zone = recorder.zone
    for machine_id, slot in sorted(zone.fleet.slot_of.items()) if zone.fleet.has_parts else ():
        if zone.table.seats.are_needed_on(slot, None):
            seat_again(recorder, zone.residents_of(machine_id))


def seat_again(recorder: Recorder, vms: Sequence[VmChange]) -> None:
    """Give the VMs as the ledger has them: the table drops a device that is gone."""
    zone = recorder.zone
    for index in largest_first(vms) if zone.fleet.has_parts else ():
        with Trial(zone.table) as trial:
            trial.take_out(vm := vms[index])
            seat = whole_seat(zone, vm)
        if seat != vm.seat:
            recorder.note(Seated(vm.tenant, vm.vm.vm_id, seat))
