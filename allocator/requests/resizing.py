"""Resizes: in place where the new size fits, else as a move if the request allows one."""

import numpy as np
from msgspec.structs import replace

from allocator.hardware.fitting import parts_matter
from allocator.model.columns import NOWHERE
from allocator.model.zone import Zone, size_of
from allocator.operations import moves
from allocator.placing.claims import resolve_type
from allocator.placing.funnel import OF_PARTS, refusal_on
from allocator.placing.holds import lift_holds
from allocator.placing.placer import Placer
from allocator.placing.plan import Plan
from allocator.placing.seating import give_seats, keeps_its_seat
from allocator.recorder import Recorder, changed
from allocator.refusal import Refusal
from allocator.requests.creating import Creating
from allocator.rules.enough_resources import enough_resources
from allocator.table.trial import Trial
from schemas.inputs import Request
from schemas.keys import key_of
from schemas.ledger import VmChange
from schemas.model import Needs, Vm

_GROUP_RULES = ("apart", "together", "domains", "spread")


def resize(recorder: Recorder, creating: Creating, request: Request) -> None:
    zone, asked = recorder.zone, request.vms[0]
    before = zone.vms.get(key_of(request.tenant, asked.vm_id))
    if before is None:
        raise moves.not_running(zone, request.tenant, asked.vm_id)
    if before.cause == "moving" or zone.fleet.state_of(before.machine_id) == "fenced":
        moves.check_free_to_move(zone, before)
    if name := before.vm.reservation:
        raise Refusal("reservation_mismatch", f"the VM has the size of its reservation, {name!r}")
    resized = _resized(zone, before.vm, asked)
    after = replace(changed(before, "resized", before.machine_id), vm=resized)
    if refusal := zone.quotas.refusal(request.tenant, [size_of(after)], size_of(before)):
        raise refusal

    def attempt() -> Plan | None:
        try:
            return _plan(creating, before, after, request.allow_move)
        except Refusal:
            if creating.placer.limiter.also:  # what the zone has promised is the cause
                return None
            raise

    grows = (zone.fleet.demand(size_of(after)) > zone.fleet.demand(size_of(before))).any()
    is_guarded = grows or resized.needs != before.vm.needs
    plan = creating.admission.search([after], attempt) if is_guarded else attempt()
    assert plan is not None
    if (machine_id := zone.fleet.records[plan.slots[0]].machine_id) != before.machine_id:
        after.cause = "moving" if zone.settings.confirm_moves else "moved"
        after.machine_id = machine_id
    recorder.note(*plan.earmarks)
    recorder.record_verdict(request, "resized", [after])


def _plan(creating: Creating, before: VmChange, after: VmChange, may_move: bool) -> Plan:
    """It gives `after` its seat."""
    placer, zone = creating.placer, creating.placer.zone
    home, after.seat = zone.fleet.slot_of[before.machine_id], before.seat
    with Trial(zone.table) as trial:
        lift_holds(zone, trial, before.priority)
        stays = not parts_matter(zone.fleet, after.vm.needs) and not before.seat
        stays = stays or keeps_its_seat(zone, before, after)
        trial.take_out(before)
        if not (refusal := _refusal_in_place(placer, before, after, home, stays)):
            if not stays:
                give_seats(zone, [after], [home])
            return Plan([home])
        needs = after.vm.needs or Needs()
        if home in zone.bookings.on_slot and needs.machine_id in ("", before.machine_id):
            needs = replace(needs, machine_id=before.machine_id)
            at_home = replace(after, vm=replace(after.vm, needs=needs))
            if plan := creating.shifting.plan([at_home]):
                after.seat = at_home.seat
                return plan
        if not may_move:
            raise Refusal(refusal.code, f"{refusal.reason}, on its machine; no move is allowed")
        moves.check_free_to_move(zone, before)
        if (slot := placer.choose(after)) != NOWHERE:
            return creating.settled([after], [slot])
        if plan := creating.shifting.plan([after]):
            return plan
        raise creating.refusals.of([after])


def _resized(zone: Zone, before: Vm, asked: Vm) -> Vm:
    """Keeps its groups, and its own needs unless new ones are given."""
    needs = asked.needs or _own_needs(zone, before)
    after = replace(before, size=asked.size, type=asked.type, needs=needs)
    return resolve_type(zone, after) if after.type else after


def _own_needs(zone: Zone, vm: Vm) -> Needs | None:
    vm_type = zone.types.get(vm.type)
    if not (vm.needs and vm_type and (of_type := vm_type.needs)):
        return vm.needs
    generation = vm.needs.min_hardware_generation
    return replace(
        vm.needs,
        requires=tuple(label for label in vm.needs.requires if label not in of_type.requires),
        forbids=tuple(label for label in vm.needs.forbids if label not in of_type.forbids),
        tolerates=tuple(taint for taint in vm.needs.tolerates if taint not in of_type.tolerates),
        prefers=tuple(label for label in vm.needs.prefers if label not in of_type.prefers),
        numa_nodes=0 if vm.needs.numa_nodes == of_type.numa_nodes else vm.needs.numa_nodes,
        dedicated_cores=vm.needs.dedicated_cores and not of_type.dedicated_cores,
        min_hardware_generation=generation if generation > of_type.min_hardware_generation else 0,
    )


def _refusal_in_place(
    placer: Placer, before: VmChange, after: VmChange, home: int, keeps_seat: bool
) -> Refusal | None:
    """Staying put changes no group, and only what grows needs room or an enabled machine."""
    fleet = placer.zone.fleet
    demand = fleet.demand(size_of(after))
    growing = np.where(demand > fleet.demand(size_of(before)), demand, 0)
    waived = [*_GROUP_RULES] if growing.any() else [*_GROUP_RULES, "enabled"]
    if enough_resources(fleet.machines.free, home, growing):
        waived.append("enough_resources")
    return refusal_on(placer, after, home, [*waived, *(OF_PARTS if keeps_seat else ())])
