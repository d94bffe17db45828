"""The reconcile step: every input of a zone passes through here, in the simulator and over Kafka.

A proposal is a hint. It is checked against the true state by every validator and hard rule, and
commits if it still holds, however stale. Otherwise the same engine chooses again on the spot, so
nothing loops, and only this step rejects or preempts.
"""

from collections.abc import Sequence

from allocator import operating, releasing
from allocator.creating import Creating
from allocator.engine.base import Engine
from allocator.engine.cached import CachedEngine
from allocator.evacuation import evacuate
from allocator.guard import refusal_for
from allocator.placer import Placer
from allocator.queueing import Queueing
from allocator.recorder import Batch, Recall, Recorder
from allocator.resizing import resize
from allocator.zone import Zone
from schemas.inputs import OPERATOR, ConfigChange, Input, Invalid, InventoryChange, Request
from schemas.keys import key_of
from schemas.ledger import Verdict


class Allocator:
    def __init__(
        self, zone: Zone, recall: Recall = lambda _: None, engine: Engine | None = None
    ) -> None:
        self.zone = zone
        self.engine = engine or CachedEngine(zone)
        self._recorder = Recorder(zone, recall)
        self.creating = Creating(self._recorder, Placer(self.engine))
        self._queueing = Queueing(self._recorder, self.creating)
        self._to_evacuate: dict[str, None] = {}
        self._zone_was_changed = False

    @property
    def next_deadline(self) -> float | None:
        waiters = self.zone.waitlist.by_deadline
        return waiters[0].deadline if waiters else None

    def advance(self, now: float) -> None:
        """Sets the clock. All events of a batch share one time, so call it between batches."""
        zone = self.zone
        before, zone.now = zone.now, max(now, zone.now)
        for step in zone.packing.steps_due(before, zone.now, len(zone.vms), zone.types.values()):
            self._recorder.note(step)
        if zone.waitlist.in_order:
            self._settle()

    def handle(self, record: Input | Invalid, machine_ids: Sequence[str] = ()) -> None:
        """Takes a record that has passed `schemas.validation`, with an agent's choice if any."""
        recorder, zone = self._recorder, self.zone
        key = key_of(getattr(record, "tenant", OPERATOR), record.request_id)
        if self._to_evacuate or zone.waitlist.in_order:
            self._settle_before(record)
        if earlier := recorder.answer_to(key):
            recorder.batch.repeats.append(earlier)
        elif isinstance(record, Invalid):
            if key not in zone.waitlist.by_request:
                tenant, request_id, cause = record.tenant, record.request_id, record.cause
                recorder.record(
                    Verdict(tenant, request_id, record.op, "rejected", None, "invalid", cause)
                )
        elif key not in zone.waitlist.by_request:
            sequence = zone.sequence
            try:
                self._carry_out(record, machine_ids)
            except Exception as error:
                if zone.sequence != sequence:
                    raise  # half recorded: only a reload makes the state sound again
                refusal = refusal_for(error)
                recorder.rule(record, "rejected", (), refusal.code, refusal.reason)

    def take_batch(self) -> Batch:
        if self._to_evacuate or self.zone.waitlist.in_order:
            self._settle()
        self.creating.spill.start_batch()
        return self._recorder.take_batch()

    def _carry_out(self, record: Input, machine_ids: Sequence[str]) -> None:
        recorder = self._recorder
        if not isinstance(record, Request):
            self._operate(record)
        elif record.op == "create":
            self.creating.create(record, machine_ids)
        elif record.op == "delete":
            releasing.delete(recorder, record)
        elif record.op == "resize":
            resize(recorder, self.creating, record)
        elif record.op == "cancel":
            releasing.cancel(recorder, record)
        else:
            recorder.rule(record, "applied")

    def _operate(self, change: InventoryChange | ConfigChange) -> None:
        zone = self.zone
        if isinstance(change, ConfigChange):
            operating.check_config(zone, change)
        else:
            operating.check_inventory(zone, change)
            slot = zone.fleet.slot_of.get(_machine_id(change), -1)
            for waiter in sorted(zone.waitlist.holders.get(slot, ()), key=lambda w: w.sequence):
                self._recorder.hold(waiter, ())
            if change.op in ("drain", "fenced"):
                self._to_evacuate[change.machine_id] = None
        self._recorder.rule(change, "applied")
        self._zone_was_changed = bool(zone.waitlist.in_order)

    def _settle_before(self, record: Input | Invalid) -> None:
        """Waiters and evacuees go ahead of any request for room.

        A run of machine changes is taken whole first, so that no VM moves to a machine that the
        next record drains.
        """
        if isinstance(record, InventoryChange):
            if _machine_id(record) in self._to_evacuate:
                self._evacuate()
        elif isinstance(record, Request) and (self._to_evacuate or record.op != "delete"):
            self._settle()

    def _settle(self) -> None:
        self._evacuate()
        everyone, self._zone_was_changed = self._zone_was_changed, False
        self._queueing.serve(everyone)

    def _evacuate(self) -> None:
        if self._to_evacuate:
            slots = [self.zone.fleet.slot_of[machine_id] for machine_id in self._to_evacuate]
            self._to_evacuate = {}
            evacuate(self._recorder, self.creating, slots)


def _machine_id(change: InventoryChange) -> str:
    return change.machine.machine_id if change.machine else change.machine_id
