"""The reconcile step: every input of a zone passes through here, in the simulator and over Kafka.

A proposal is a hint. It is checked against the true state by every validator and hard rule, and
commits if it still holds, however stale. Otherwise the same engine chooses again on the spot, so
nothing loops, and only this step rejects or preempts.
"""

import math
from collections.abc import Sequence

from allocator.engine.base import Engine
from allocator.engine.cached import CachedEngine
from allocator.guard import refusal_for
from allocator.model.zone import Zone
from allocator.operations.fleet_controller import FleetController
from allocator.placing.placer import Placer
from allocator.recorder import Batch, Recall, Recorder
from allocator.requests import releasing
from allocator.requests.creating import Creating
from allocator.requests.queueing import Queueing
from allocator.requests.resizing import resize
from schemas.inputs import OPERATOR, ConfigChange, Input, Invalid, InventoryChange, Request
from schemas.keys import key_of
from schemas.ledger import Verdict


class Allocator:
    def __init__(
        self,
        zone: Zone,
        recall: Recall = lambda _: None,
        engine: Engine | None = None,
        failover_step: float = math.inf,
    ) -> None:
        """A batch fails over or drains about `failover_step` VMs, and leaves the rest to later."""
        self.zone = zone
        self.engine = engine or CachedEngine(zone)
        self._recorder = Recorder(zone, recall)
        self.creating = Creating(self._recorder, Placer(self.engine))
        self._queueing = Queueing(self._recorder, self.creating)
        self._controller = FleetController(self._recorder, self.creating, failover_step)

    @property
    def has_work(self) -> bool:
        """Whether the next batch may decide something, even with no input."""
        return self._controller.has_work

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
        self._controller.health.tick()
        if zone.waitlist.in_order:
            self._serve_waiters()

    def handle(self, record: Input | Invalid, machine_ids: Sequence[str] = ()) -> None:
        """Takes a record that has passed `schemas.validation`, with an agent's choice if any."""
        recorder, zone = self._recorder, self.zone
        key = key_of(getattr(record, "tenant", OPERATOR), record.request_id)
        if self._controller.to_evacuate or zone.waitlist.in_order:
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
                recorder.record_verdict(record, "rejected", (), refusal.code, refusal.reason)

    def take_batch(self) -> Batch:
        self._controller.work()
        if self.zone.waitlist.in_order:
            self._serve_waiters()
        self._controller.end_batch()
        self.creating.fallback.start_batch()
        return self._recorder.take_batch()

    def _carry_out(self, record: Input, machine_ids: Sequence[str]) -> None:
        recorder = self._recorder
        if isinstance(record, InventoryChange):
            self._controller.operate(record)
        elif isinstance(record, ConfigChange):
            self._controller.configure(record)
        elif record.op == "create":
            self.creating.create(record, machine_ids)
        elif record.op == "delete":
            releasing.delete(recorder, record)
        elif record.op == "resize":
            resize(recorder, self.creating, record)
        elif record.op == "cancel":
            releasing.cancel(recorder, record)
        else:
            recorder.record_verdict(record, "applied")

    def _settle_before(self, record: Input | Invalid) -> None:
        """Waiters and evacuees go ahead of any request for room.

        A run of machine changes is taken whole first, so that no VM moves to a machine that the
        next record drains.
        """
        if isinstance(record, InventoryChange):
            if record.subject in self._controller.to_evacuate:
                self._controller.work()
        elif isinstance(record, Request):
            if self._controller.to_evacuate:
                self._controller.work()
            elif record.op == "delete":
                return
            self._serve_waiters()

    def _serve_waiters(self) -> None:
        everyone, self._controller.zone_was_changed = self._controller.zone_was_changed, False
        self._queueing.serve(everyone)
