"""Moves VMs off draining machines, within the limits, and reports what is left."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from allocator.duties import DRAINS
from allocator.model.columns import NOWHERE
from allocator.operations import moves
from allocator.operations.group_closure import GroupClosure, by_priority
from allocator.operations.stuck import Stuck
from allocator.operations.stuck_causes import fixed_in_place, holds_together, no_place_for
from allocator.placing.holds import lift_holds
from allocator.placing.limits import Limit, domains_of
from allocator.recorder import Recorder
from allocator.refusal import Refusal
from allocator.requests.creating import Creating
from allocator.table.trial import Trial
from schemas.ledger import VmChange

_MAX_LEFT = 64


class Drains:
    def __init__(self, recorder: Recorder, creating: Creating) -> None:
        self._recorder, self._zone, self._creating = recorder, recorder.zone, creating
        self.machines = {name for name, s in self._zone.statuses.items() if s.state == "draining"}
        self.due = set(self.machines)
        """Those on which something has changed since they were last looked at."""
        self.throttled: set[str] = set()
        """Those that wait for a move to end."""
        self.has_move_ended = False
        self.stuck = Stuck(creating.placer.engine)
        recorder.listeners.append(self.stuck)
        self._closure: GroupClosure | None = None
        self._shunned: list[Limit] | None = None

    @property
    def has_work(self) -> bool:
        may_go_on = self.throttled and self.has_move_ended
        return bool(self.machines and (self.due or may_go_on or self.stuck.has_news))

    def look_again(self) -> None:
        """After a change whose effect is not known by machine."""
        self.stuck.forget_all()
        self.due = set(self.machines)

    def step(self, budget: float) -> int:
        """Tries about that many VMs, the earliest drain first, and returns how many."""
        statuses, tried, self._closure, self._shunned = self._zone.statuses, 0, None, None
        self.due = (self.due | self.stuck.release()) & self.machines
        waiting = self.throttled & self.machines if self.has_move_ended else set()
        for machine_id in sorted(self.due | waiting, key=lambda m: statuses[m].state_sequence):
            if tried >= budget:
                return tried
            if machine_id not in self.due and self._is_zone_busy():
                continue
            self.due.discard(machine_id)
            self.throttled.discard(machine_id)
            drain = partial(self._drain, machine_id)
            tried += self._recorder.duties.run((*DRAINS, machine_id), drain) or 0
            self._report(machine_id)
        self.has_move_ended = False
        return tried

    def _is_zone_busy(self) -> bool:
        return len(self._zone.remnants.sources) >= self._zone.settings.moves_per_zone

    def _drain(self, machine_id: str) -> int:
        zone, tried = self._zone, 0
        for vm in sorted(zone.residents_of(machine_id), key=by_priority):
            if vm.generation in self.stuck.reasons or not self._is_current(vm):
                continue
            if refusal := self._reason_to_stay(vm):
                self.stuck.add(vm, refusal.code, refusal.reason, room_would_help=False)
            elif vm.cause == "moving" or moves.limit_in_the_way(zone, [vm]):
                self.throttled.add(machine_id)
            else:
                tried += 1
                self._move(vm)
        return tried

    def _is_current(self, vm: VmChange) -> bool:
        return self._zone.vms.is_current(vm)

    def _failed_on(self, vm: VmChange) -> tuple[str, ...]:
        """Since this drain began."""
        is_recent = vm.generation > self._zone.statuses[vm.machine_id].state_sequence
        return vm.failed_on if vm.cause == "returned" and is_recent else ()

    def _reason_to_stay(self, vm: VmChange) -> Refusal | None:
        if vm.cause == "moving":
            return None
        if refusal := fixed_in_place(vm):
            return refusal
        if (failures := len(self._failed_on(vm))) >= self._zone.settings.start_attempts:
            return Refusal("move_failed", f"{failures} moves have failed; drain again to retry")
        return None

    def _move(self, vm: VmChange) -> None:
        zone = self._zone
        try:
            if zone.bookings.on_slot:
                self._creating.shift_earmarks_for(vm)
            with Trial(zone.table) as trial:
                lift_holds(zone, trial, vm.priority, [] if vm.vm.groups else [vm])
                plan = self._with_its_group(vm) or [(vm, self._alone(vm))]
                changes = moves.moving(zone, *zip(*plan, strict=True))
        except Exception as error:
            refusal = self._recorder.refusal_for(error)
            self.stuck.add(vm, refusal.code, refusal.reason, room_would_help=True)
            return
        for change, (member, _) in zip(changes, plan, strict=True):
            change.failed_on = self._failed_on(member) if zone.settings.confirm_moves else ()
        destinations = [change.machine_id for change in changes]
        if moves.limit_in_the_way(zone, [member for member, _ in plan], destinations):
            self.throttled.add(vm.machine_id)
        else:
            self._recorder.evacuate(changes)

    def _choices(self) -> Iterator[list[Limit]]:
        """First without the machines that fail starts, or that a VM would have to leave again."""
        fleet = self._zone.fleet
        if self._shunned is None:
            self._shunned = []
            if names := fleet.in_maintenance | fleet.avoided:
                domains = np.zeros(fleet.topology.domain_count, bool)
                domains[domains_of(fleet, names)] = True
                self._shunned = [Limit("apart", "", "machine", domains, inside=False)]
        if self._shunned:
            yield self._shunned
        yield []

    def _alone(self, vm: VmChange) -> int:
        """It would rather wait for a busy machine than take one that is shunned."""
        zone, placer, failed_on = self._zone, self._creating.placer, self._failed_on(vm)
        busy = moves.busy_machines(zone)
        with Trial(zone.table) as trial:
            trial.take_out(vm)
            for limits in self._choices():
                for avoided in (busy, []) if busy else ([],):
                    slot = placer.choose(vm, limits + moves.excluding(zone, [*failed_on, *avoided]))
                    if slot != NOWHERE:
                        return slot
            if failed_on and placer.choose(vm) != NOWHERE:
                raise Refusal("move_failed", "it has failed to move to each machine that fits it")
        tied = (each for each in self._tied_to(vm, self._is_current) if each.cause != "moving")
        staying = next(((each, why) for each in tied if (why := self._reason_to_stay(each))), None)
        raise no_place_for(self._creating, vm, self._tied_to(vm, self._can_go), staying)

    def _tied_to(self, vm: VmChange, counts: Callable[[VmChange], bool]) -> list[VmChange]:
        """It, and those on draining machines that hard `together` groups bind to it."""
        if not any(map(holds_together, vm.vm.groups)):
            return [vm]
        if self._closure is None:
            residents = (each for name in self.machines for each in self._zone.residents_of(name))
            self._closure = GroupClosure(residents, holds_together)
        return self._closure.around([vm], counts)

    def _with_its_group(self, vm: VmChange) -> list[tuple[VmChange, int]]:
        """Members of a `together` group can leave their domain only all at once."""
        if len(members := self._tied_to(vm, self._can_go)) == 1:
            return []
        placer = self._creating.placer
        with Trial(self._zone.table) as trial:
            for member in members:
                trial.take_out(member)
            for limits in self._choices():
                with placer.limiter.keeping_off(*limits):
                    if slots := placer.search(members, trial):
                        break
            else:
                return []
        with Trial(self._zone.table) as trial:
            trial.take_out(vm)
            stays_with_the_rest = placer.admits(vm, slots[members.index(vm)])
        return [] if stays_with_the_rest else list(zip(members, slots, strict=True))

    def _can_go(self, vm: VmChange) -> bool:
        return self._is_current(vm) and vm.cause != "moving" and not self._reason_to_stay(vm)

    def _report(self, machine_id: str) -> None:
        residents = sorted(self._zone.residents_of(machine_id), key=by_priority)
        reasons = self.stuck.reasons
        left = [reasons[vm.generation] for vm in residents if vm.generation in reasons]
        self._recorder.report(
            machine_id,
            vms=len(residents),
            leaving=len(self._zone.remnants.holding_room_on(machine_id)),
            stuck=len(left),
            left=tuple(left[:_MAX_LEFT]),
        )
