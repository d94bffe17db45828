"""A drain, played to its end on a copy of the zone whose hosts all answer."""

from collections.abc import Iterator, Sequence
from itertools import count

import msgspec

from allocator.model.zone import Zone
from allocator.reconcile import Allocator
from schemas.hosts import Left
from schemas.inputs import HostAnswer, InventoryChange, VmRef
from schemas.keys import key_of
from schemas.ledger import VmChange
from schemas.model import OUT_OF_TOUCH


class PlannedMove(msgspec.Struct):
    tenant: str
    vm_id: str
    source: str
    destination: str
    in_flight: bool
    """Whether it has begun already."""


class DrainPlan(msgspec.Struct):
    can_be_emptied: bool
    moves: list[PlannedMove]
    """In order. A real drain may choose otherwise, as other requests and answers come between."""
    left: dict[str, list[Left]]
    """For each machine that would not be empty."""


def rehearse_drain(zone: Zone, machine_ids: Sequence[str]) -> DrainPlan:
    """It changes `zone`. As in a real drain, a machine that was out of touch is then back."""
    chosen = dict.fromkeys(machine_ids)
    for machine_id in chosen:
        if machine_id not in zone.fleet.slot_of:
            raise LookupError(f"the zone has no machine {machine_id!r}")
    moves = [_planned(zone.vms[key], in_flight=True) for key in zone.remnants.sources]
    moves += (_planned(change, in_flight=False) for change in _departures(zone, list(chosen)))
    left = {name: found for name in chosen if (found := list(_left_on(zone, name)))}
    return DrainPlan(not left, [move for move in moves if move.source in chosen], left)


def _departures(zone: Zone, machine_ids: list[str]) -> Iterator[VmChange]:
    allocator, numbers = Allocator(zone), count()
    drains = [InventoryChange("drain", machine_id=machine_id) for machine_id in machine_ids]
    records, has_moved = drains, False
    while records:
        arrivals = {
            key_of(r.vm.tenant, r.vm.vm_id): r.machine_id
            for r in records
            if r.op == "started" and r.vm
        }
        for record in records:
            record.request_id = f"rehearsal:{next(numbers)}"
            allocator.handle(record)
        for event in allocator.take_batch().events:
            if type(event) is not VmChange or event.cause not in ("moving", "moved"):
                continue
            if arrivals.get(key_of(event.tenant, event.vm.vm_id)) != event.machine_id:
                has_moved = True
                yield event
        # No time passes here, so only draining again ends a pause before the next try.
        if not (records := _answers_owed(zone)) and has_moved:
            records, has_moved = drains, False


def _answers_owed(zone: Zone) -> list[InventoryChange]:
    moving = (zone.vms[key] for key in zone.remnants.sources)
    answers = [_answer("started", vm, vm.generation) for vm in moving]
    answers += (_answer("stopped", r.copy, r.generation) for r in zone.remnants.stopping.values())
    return [a for a in answers if zone.fleet.state_of(a.machine_id) not in OUT_OF_TOUCH]


def _answer(op: HostAnswer, vm: VmChange, generation: int) -> InventoryChange:
    return InventoryChange(op, "", vm.machine_id, vm=VmRef(vm.tenant, vm.vm.vm_id, generation))


def _planned(vm: VmChange, in_flight: bool) -> PlannedMove:
    return PlannedMove(vm.tenant, vm.vm.vm_id, vm.previous_machine_id, vm.machine_id, in_flight)


def _left_on(zone: Zone, machine_id: str) -> Iterator[Left]:
    status = zone.statuses.of(machine_id)
    yield from status.left
    told = {(left.tenant, left.vm_id) for left in status.left}
    others = (
        ("stuck", f"it cannot move; reasons are kept for {len(told)} VMs of a machine")
        if status.stuck == status.vms
        else ("too_many_moves", "it waits behind a move that an unreachable machine must confirm")
    )
    for vm in zone.residents_of(machine_id):
        if (vm.tenant, vm.vm.vm_id) not in told:
            yield Left(vm.tenant, vm.vm.vm_id, *others)
    for remnant in zone.remnants.holding_room_on(machine_id):
        reason = "the machine that it is moving to cannot confirm the move"
        yield Left(remnant.copy.tenant, remnant.copy.vm.vm_id, "unreachable", reason)
