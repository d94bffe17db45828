"""What becomes of a reservation's VMs when it is over."""

from msgspec.structs import replace

from allocator.model.bookings import Booked
from allocator.model.waitlist import Waiter
from allocator.recorder import Recorder, changed
from allocator.waiting import stranding
from schemas.ledger import VmChange


def settle_vms(recorder: Recorder, booked: Booked) -> bool:
    """Ends them or lets them go, as far as that can be done now. Returns whether none is left."""
    zone, tenant, changes = recorder.zone, booked.booking.tenant, []
    ends_vms, stranded = booked.booking.reservation.ends_vms, []
    for waiter in sorted(zone.waitlist.drawing.get(booked.key, ()), key=lambda w: w.place):
        if waiter.stranded:
            stranded.append(waiter)
        else:
            reason = f"the reservation {booked.key[1]!r} is over"
            recorder.record_verdict(waiter.request, "rejected", (), "unknown_reservation", reason)
    if ends_vms and zone.now < booked.end:  # it is cancelled, but others count on its VMs' end
        return not (booked.vms or stranded)
    for waiter in stranded:
        changes += _settle_stranded(recorder, waiter, ends_vms)
    for vm_id in sorted(booked.vms):
        vm = zone.table.vm(zone.table.find(tenant, vm_id))
        if ends_vms:
            changes.append(changed(vm, "released"))
        elif vm.cause != "moving" and zone.fleet.state_of(vm.machine_id) != "fenced":
            change = changed(vm, "changed", vm.machine_id)
            change.vm, change.confirmed = replace(vm.vm, reservation=""), vm.is_confirmed
            changes.append(change)
    if changes:
        recorder.on_its_own("expire", changes)
    return not booked.vms


def _settle_stranded(recorder: Recorder, waiter: Waiter, ends_vms: bool) -> list[VmChange]:
    assert waiter.stranded
    if ends_vms:
        recorder.record_verdict(
            waiter.request, "cancelled", (), "cancelled", "its reservation ended"
        )
        return stranding.ending(waiter, "released")
    vm = waiter.stranded.vm
    recorder.note(replace(waiter.stranded, vm=replace(vm, vm=replace(vm.vm, reservation=""))))
    recorder.enqueue(waiter.request)
    return []
