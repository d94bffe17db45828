"""A drain, played to its end on a copy of the zone whose hosts all answer."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count

from allocator.engine.base import Engine
from allocator.model.zone import Zone
from allocator.operations.drains import Drains
from allocator.operations.group_closure import by_priority
from allocator.reconcile import Allocator
from allocator.recorder import Recorder
from schemas.explanations import DrainPlan, PlannedMove
from schemas.hosts import Left
from schemas.inputs import HostAnswer, InventoryChange, VmRef
from schemas.keys import key_of
from schemas.ledger import VmChange
from schemas.model import OUT_OF_TOUCH
from schemas.reservations import Booking


class Rehearsal:
    """Plays inputs on a zone, which it changes. No time passes."""

    def __init__(self, zone: Zone, engine: Engine | None = None) -> None:
        self.zone, self._allocator, self._numbers = zone, Allocator(zone, engine=engine), count()
        self.departures: list[VmChange] = []
        """Each move that has begun, in order."""
        self._missing = {booked.key: booked.booking.missing for booked in zone.bookings.at_risk}

    def put_at_risk(self) -> list[Booking]:
        """The reservations that lack more room than they did at first."""
        at_risk = sorted(self.zone.bookings.at_risk, key=lambda booked: booked.place)
        return [b.booking for b in at_risk if b.booking.missing > self._missing.get(b.key, 0)]

    def play(self, records: Sequence[InventoryChange]) -> None:
        """And then the hosts' answers, until nothing more moves."""
        drains, seen = [r for r in records if r.op == "drain"], len(self.departures)
        while records:
            self._commit(records)
            # Only draining again ends a pause before the next try.
            if not (records := _answers_owed(self.zone)) and len(self.departures) > seen:
                records, seen = drains, len(self.departures)

    def left_on(self, machine_ids: Iterable[str]) -> dict[str, list[Left]]:
        """Of draining machines, once all is played."""
        # A status names only the first few VMs, so the drains are asked again.
        drains = Drains(Recorder(self.zone, lambda _: None), self._allocator.creating)
        drains.step(math.inf)
        reasons = drains.stuck.reasons
        return {m: left for m in machine_ids if (left := list(_left_on(self.zone, m, reasons)))}

    def _commit(self, records: Sequence[InventoryChange]) -> None:
        arrivals = {
            key_of(r.vm.tenant, r.vm.vm_id): r.machine_id
            for r in records
            if r.op == "started" and r.vm
        }
        for record in records:
            record.request_id = f"rehearsal:{next(self._numbers)}"
            self._allocator.handle(record)
        for event in self._allocator.take_batch().events:
            if type(event) is not VmChange or event.cause not in ("moving", "moved"):
                continue
            if arrivals.get(key_of(event.tenant, event.vm.vm_id)) != event.machine_id:
                self.departures.append(event)


def rehearse_drain(
    zone: Zone,
    machine_ids: Sequence[str],
    out_of_reach: Sequence[str] = (),
    engine: Engine | None = None,
) -> DrainPlan:
    """It changes `zone`. As in a real drain, a machine that was out of touch is then back."""
    chosen = dict.fromkeys(machine_ids)
    for machine_id in (*chosen, *out_of_reach):
        if machine_id not in zone.fleet.slot_of:
            raise LookupError(f"the zone has no machine {machine_id!r}")
    moves = [planned(zone.vms[key], in_flight=True) for key in zone.remnants.sources]
    unreached = {m: vms for m in sorted(out_of_reach) if (vms := _unreached_on(zone, m))}
    rehearsal = Rehearsal(zone, engine)
    rehearsal.play([InventoryChange("drain", machine_id=machine_id) for machine_id in chosen])
    moves += (planned(change, in_flight=False) for change in rehearsal.departures)
    left = rehearsal.left_on(chosen) | unreached
    own_moves = [move for move in moves if move.source in chosen]
    return DrainPlan(not left, own_moves, left, rehearsal.put_at_risk())


def _unreached_on(zone: Zone, machine_id: str) -> list[Left]:
    why = "unreachable", f"its machine is {zone.fleet.state_of(machine_id)}"
    return [Left(vm.tenant, vm.vm.vm_id, *why) for vm in zone.residents_of(machine_id)]


def _answers_owed(zone: Zone) -> list[InventoryChange]:
    moving = (zone.vms[key] for key in zone.remnants.sources)
    answers = [_answer("started", vm, vm.generation) for vm in moving]
    answers += (_answer("stopped", r.copy, r.generation) for r in zone.remnants.stopping.values())
    return [a for a in answers if zone.fleet.state_of(a.machine_id) not in OUT_OF_TOUCH]


def _answer(op: HostAnswer, vm: VmChange, generation: int) -> InventoryChange:
    return InventoryChange(op, "", vm.machine_id, vm=VmRef(vm.tenant, vm.vm.vm_id, generation))


def planned(vm: VmChange, in_flight: bool) -> PlannedMove:
    return PlannedMove(vm.tenant, vm.vm.vm_id, vm.previous_machine_id, vm.machine_id, in_flight)


def _left_on(zone: Zone, machine_id: str, reasons: Mapping[int, Left]) -> Iterator[Left]:
    behind = "too_many_moves", "it waits behind a move that an unreachable machine must confirm"
    for vm in sorted(zone.residents_of(machine_id), key=by_priority):
        yield reasons.get(vm.generation) or Left(vm.tenant, vm.vm.vm_id, *behind)
    for remnant in zone.remnants.holding_room_on(machine_id):
        reason = "the machine that it is moving to cannot confirm the move"
        yield Left(remnant.copy.tenant, remnant.copy.vm.vm_id, "unreachable", reason)
