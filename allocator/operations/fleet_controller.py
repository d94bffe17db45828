"""Carries out each inventory and config change, and then the failovers and drains that are due."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from allocator.duties import DRAINS, FAILOVERS, RESERVATIONS
from allocator.model.columns import NOWHERE
from allocator.model.leaving import cleared, ordered_to_stop
from allocator.model.waitlist import Waiter
from allocator.operations import checks, moves
from allocator.operations.adoption import adopt
from allocator.operations.corrections import correct
from allocator.operations.drains import Drains
from allocator.operations.failover import Failover
from allocator.operations.group_closure import by_priority
from allocator.operations.health import Health
from allocator.operations.host_reports import HostReports
from allocator.operations.late_seats import seat_again
from allocator.operations.mass_fence import MassFence
from allocator.placing.claims import claim_again
from allocator.recorder import Recorder, changed
from allocator.requests.creating import Creating
from allocator.reserving.keeper import Keeper
from allocator.waiting import stranding
from schemas.hosts import MachineStatus
from schemas.inputs import STATE_AFTER, ConfigChange, InventoryChange
from schemas.keys import key_of
from schemas.ledger import Cleared, Event, Remnant, VmChange
from schemas.model import OUT_OF_TOUCH


class FleetController:
    def __init__(self, recorder: Recorder, creating: Creating, step: float = math.inf) -> None:
        """Each batch fails over or drains about `step` VMs at most."""
        self._recorder, self._zone, self._creating = recorder, recorder.zone, creating
        self._step = self._budget = step
        self.health = Health(recorder)
        self.reports = HostReports(recorder, creating, self.health)
        self._mass_fence = MassFence(recorder)
        self._failover, self._drains = Failover(recorder, creating), Drains(recorder, creating)
        self.keeper = Keeper(
            recorder, creating.placer, creating.headroom, self._failover.rescue.homes
        )
        self._events_seen = 0
        self.to_evacuate: set[str] = set()
        """Machines that have been drained or fenced since `work` last ran."""

    @property
    def has_work(self) -> bool:
        allows = self._recorder.duties.allows
        return (self._failover.has_work and allows(FAILOVERS)) or (
            self._drains.has_work and allows(DRAINS)
        )

    def configure(self, change: ConfigChange) -> None:
        zone = self._zone
        checks.check_config(zone, change)
        self._recorder.record_verdict(change, "applied")
        if change.op == "put_setting":
            self.health.review_all()
            if not zone.settings.confirm_release:
                self._give_up_on_answers()
            if change.name == "failover_wait_seconds":
                stranding.renew_deadlines(self._recorder)
        self._describe_anew(NOWHERE)

    def operate(self, change: InventoryChange) -> None:
        recorder = self._recorder
        checks.check_inventory(self._zone, change)
        match change.op:
            case "started":
                self.reports.started(change)
            case "start_failed":
                self.reports.start_failed(change)
            case "stopped":
                self.reports.stopped(change)
            case "move":
                moves.move(recorder, self._creating, change)
            case "cancel_move":
                moves.cancel_move(recorder, change)
            case "maintenance":
                recorder.record_verdict(change, "applied")
                self.health.set_windows(change.machine_id, change.windows)
            case "roll":
                recorder.record_verdict(change, "applied")
                recorder.report(change.machine_id, roll=change.roll)
            case "confirm_failover":
                recorder.record_verdict(change, "applied")
                self._fail_over(self._mass_fence.confirm(change.machine_id))
            case "adopt":
                self._adopt(change)
            case "correct":
                correct(recorder, change)
                self._describe_anew(self._zone.fleet.slot_of[change.machine_id])
            case _:
                self._change_machine(change)

    def work(self) -> None:
        run = self._recorder.duties.run
        self.to_evacuate.clear()
        self.keep_reservations()
        self._read_events()
        if self._failover.has_work and self._budget > 0:
            self._budget -= run(FAILOVERS, lambda: self._failover.step(self._budget)) or 0
            self.keep_reservations()
            self._read_events()
        if self._drains.machines and self._budget > 0:
            self._budget -= run(DRAINS, lambda: self._drains.step(self._budget)) or 0

    def keep_reservations(self) -> None:
        """They are first in line, so call it before anything else is given room."""
        if self.keeper.has_work:
            self._recorder.duties.run(RESERVATIONS, self.keeper.mend)

    def end_batch(self) -> None:
        self.keep_reservations()
        self._read_events()
        self._events_seen, self._budget = 0, self._step

    def _give_up_on_answers(self) -> None:
        """A host that is out of touch may have missed its order, and gets it again when back."""
        zone = self._zone
        for machine_id, generation in sorted(zone.remnants.stopping):
            if zone.fleet.state_of(machine_id) not in OUT_OF_TOUCH:
                self._recorder.note(Cleared(machine_id, generation))

    def _adopt(self, change: InventoryChange) -> None:
        is_new = change.subject not in self._zone.fleet.slot_of
        adopt(self._recorder, change)
        if is_new:
            if change.state != "enabled":
                self._enter_state(change.subject, "enabled")
            self._describe_anew(self._zone.fleet.slot_of[change.subject])

    def _change_machine(self, change: InventoryChange) -> None:
        recorder, zone, machine_id = self._recorder, self._zone, change.subject
        slot = zone.fleet.slot_of.get(machine_id, -1)
        for waiter in sorted(zone.waitlist.holders.get(slot, ()), key=lambda w: w.sequence):
            recorder.hold(waiter, ())
        if change.op == "remove":
            recorder.note(*map(cleared, zone.remnants.on(machine_id)))
            recorder.note(*(replace(e, machine_id="", seat=None) for e in zone.bookings.on(slot)))
            self._read_events()  # while the machine is known
            recorder.record_verdict(change, "applied")
            recorder.report_anew(MachineStatus(machine_id, "removed"))
            self._mass_fence.forget(machine_id)
            self._drains.machines.discard(machine_id)
        elif change.op == "put":
            vms = zone.residents.on(slot) if slot in zone.residents else []
            recorder.record_verdict(change, "applied")
            seat_again(recorder, vms)
        else:
            before = zone.fleet.states[slot]
            is_back_on = before == "fenced" != STATE_AFTER[change.op]
            recorder.record_verdict(
                change, "applied", self._restarts_on(machine_id) if is_back_on else ()
            )
            self._enter_state(machine_id, before)
        self._describe_anew(zone.fleet.slot_of.get(machine_id, slot))

    def _restarts_on(self, machine_id: str) -> list[VmChange]:
        """Fencing stopped the VMs that the machine has kept, so its host must start them."""
        kept = sorted(self._zone.residents_of(machine_id), key=by_priority)
        return [changed(vm, "restarted", machine_id) for vm in kept if vm.cause != "moving"]

    def _enter_state(self, machine_id: str, before: str) -> None:
        recorder, zone = self._recorder, self._zone
        state, old = zone.fleet.state_of(machine_id), zone.statuses.of(machine_id)
        status = MachineStatus(
            machine_id,
            state,
            zone.sequence,
            windows=old.windows,
            maintenance_due=old.maintenance_due,
            roll=old.roll,
            empty=old.empty,
        )
        if state != "enabled":
            status.failed_starts, status.avoided_until = old.failed_starts, old.avoided_until
        if state == "draining":
            status.vms = len(zone.residents_of(machine_id))
            status.leaving = len(zone.remnants.holding_room_on(machine_id))
            self._drains.machines.add(machine_id)
            self.to_evacuate.add(machine_id)
        else:
            self._drains.machines.discard(machine_id)
        if state == "fenced":
            status.fenced_at = old.fenced_at if before == "fenced" else zone.now
            status.failover_held = old.failover_held
        recorder.report_anew(status)
        if state != "fenced":
            self._mass_fence.forget(machine_id)
        elif before != "fenced":
            self._mass_fence.count(machine_id)
            self._fail_over([machine_id])
        if before == "fenced" != state:
            self._failover.machines.add(machine_id)  # a move to it may have waited for this
        if before in OUT_OF_TOUCH and state not in OUT_OF_TOUCH:
            self._welcome_back(machine_id)

    def _welcome_back(self, machine_id: str) -> None:
        """Its own VMs that are still stranded come back first. All other copies must stop."""
        recorder, zone = self._recorder, self._zone
        left = [remnant for remnant in zone.remnants.on(machine_id) if remnant.kind != "source"]
        own = {r.generation: waiter for r in left if (waiter := self._stranded_by(r))}
        for remnant in sorted(left, key=lambda r: (r.generation in own, -r.copy.priority)):
            waiter = own.get(remnant.generation)
            if waiter and (claims := self._claims_at_home(waiter, machine_id)):
                recorder.note(cleared(remnant))
                plan = self._creating.settled(claims, [zone.fleet.slot_of[machine_id]])
                self._creating.carry_out(waiter.request, claims, plan)
            else:
                recorder.note(*ordered_to_stop(zone, remnant))

    def _stranded_by(self, remnant: Remnant) -> Waiter | None:
        """The waiter for a VM of which this is the only copy."""
        key = key_of(remnant.copy.tenant, remnant.copy.vm.vm_id)
        waiter = self._zone.waitlist.by_vm.get(key)
        is_own = (
            waiter
            and waiter.keeps_quota
            and waiter.stranded
            and waiter.stranded.vm.generation == remnant.generation
        )
        return waiter if is_own and len(self._zone.remnants.by_vm[key]) == 1 else None

    def _claims_at_home(self, waiter: Waiter, machine_id: str) -> list[VmChange]:
        assert waiter.stranded
        try:
            claims = [claim_again(self._zone, waiter.stranded.vm)]
            return claims if self._creating.placer.verify(claims, [machine_id]) else []
        except Exception as error:
            self._recorder.refusal_for(error)
            return []

    def _fail_over(self, machine_ids: list[str]) -> None:
        self._failover.machines.update(machine_ids)
        self.to_evacuate.update(machine_ids)

    def _describe_anew(self, slot: int) -> None:
        self._recorder.tell_described(slot)
        self._drains.look_again()

    def _read_events(self) -> None:
        events = self._recorder.batch.events
        if self._zone.statuses:
            self._follow(events[self._events_seen :])
        self._events_seen = len(events)

    def _follow(self, events: Iterable[Event]) -> None:
        """Learns from the batch what needs another look, so that requests pay nothing for it."""
        drains = self._drains
        for event in events:
            if type(event) is VmChange:
                if event.cause in ("returned", "adopted", "corrected"):
                    self._failover.machines.add(event.machine_id)
                if drains.machines:
                    drains.due |= drains.machines & {event.machine_id, event.previous_machine_id}
            elif drains.machines and type(event) is Cleared:
                drains.due |= drains.machines & {event.machine_id}
                drains.has_move_ended = True
