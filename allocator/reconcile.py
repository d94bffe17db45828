"""The reconcile step: every input of a zone passes through here, in the simulator and over Kafka.

A proposal is a hint. It is checked against the true state by every validator and hard rule, and
commits if it still holds, however stale. Otherwise the same engine chooses again on the spot, so
nothing loops, and only this step rejects or preempts.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import groupby

from allocator.batch import Batch
from allocator.defrag.consolidation import Consolidation
from allocator.duties import (
    CONSOLIDATION,
    HEALTH,
    KERNEL,
    RESERVATIONS,
    TUNING,
    WAITERS,
    Duty,
    duty_of,
)
from allocator.engine.base import Engine
from allocator.engine.cached import CachedEngine
from allocator.flaws.tracker import Flaws
from allocator.guard import FAULT
from allocator.headroom.survey import Survey
from allocator.model.zone import Zone
from allocator.operations.clock_jump import pull_times_back
from allocator.operations.fleet_controller import FleetController
from allocator.operations.late_seats import seat_all_residents
from allocator.placing.placer import Placer
from allocator.recorder import Recall, Recorder
from allocator.refusal import Refusal
from allocator.requests import releasing
from allocator.requests.changing import change
from allocator.requests.creating import Creating
from allocator.requests.plain import LEAST, PlainRequests
from allocator.requests.plain_events import record_plain
from allocator.requests.resizing import resize
from allocator.requests.surveying import survey
from allocator.reserving.requests import Reserving
from allocator.waiting import stranding
from allocator.waiting.queueing import Queueing
from schemas import digests
from schemas.digests import digest_of
from schemas.inputs import (
    OPERATOR,
    RESERVATION_OPS,
    ConfigChange,
    Input,
    Invalid,
    InventoryChange,
    Request,
)
from schemas.keys import key_of
from schemas.ledger import MAX_SKEW_SECONDS, Fault, Verdict
from schemas.releases import FORMAT


class Allocator:
    def __init__(
        self,
        zone: Zone,
        recall: Recall = lambda _: None,
        engine: Engine | None = None,
        failover_step: float = math.inf,
        barred: Mapping[Duty, str] | None = None,
        consolidates: bool = False,
        keeps_columns: bool = False,
    ) -> None:
        """A batch fails over or drains about `failover_step` VMs, and leaves the rest to later.

        Without `consolidates` it starts no move of its own, as a rehearsal on a copy needs.
        With `keeps_columns`, only a batch's `parts` have all of it.
        """
        self.zone = zone
        self.engine = engine or CachedEngine(zone)
        self._recorder = Recorder(zone, recall, keeps_columns)
        self.duties = self._recorder.duties
        self.duties.barred = barred or {}
        self.creating = Creating(self._recorder, Placer(self.engine))
        self._queueing = Queueing(self._recorder, self.creating)
        self._plain = (
            PlainRequests(self.engine, proposes=False)
            if isinstance(self.engine, CachedEngine) and self.duties.allows(KERNEL)
            else None
        )
        self._controller = FleetController(self._recorder, self.creating, failover_step)
        self._keeper, self._headroom = self._controller.keeper, self.creating.headroom
        self._reserving = Reserving(
            self._recorder, self.creating.placer, self.creating.admission, self._keeper
        )
        self.survey = Survey(self._headroom.firm, self.creating.placer, self.creating.preemption)
        self._consolidation = (
            Consolidation(self._recorder, self.creating.placer, self.flaws, self._headroom)
            if consolidates
            else None
        )

    @cached_property
    def flaws(self) -> Flaws:
        return Flaws(self.creating.placer.limiter)

    @property
    def has_work(self) -> bool:
        """Whether the next batch may decide something, even with no input."""
        return self._controller.has_work

    @property
    def next_deadline(self) -> float | None:
        time = self._queueing.next_time if self.zone.waitlist.in_order else math.inf
        if self._consolidation and self.duties.allows(CONSOLIDATION):
            time = min(time, self._consolidation.next_time)
        if self.duties.allows(RESERVATIONS):
            time = min(time, self._keeper.timetable.next_time)
        return time if time < math.inf else None

    def advance(self, now: float) -> None:
        """Sets the clock. All events of a batch share one time, so call it between batches.

        It waits for a clock that is a little behind, and undoes a jump that an earlier one made.
        """
        zone = self.zone
        before, is_upgrade = zone.now, zone.format < FORMAT
        zone.begin(now if now < before - MAX_SKEW_SECONDS else max(now, before))
        if is_upgrade:
            seat_all_residents(self._recorder)
            stranding.adopt_waiters_of_format_1(self._recorder)
            self._queueing.start_over()
        if zone.now < before:
            pull_times_back(self._recorder)
            self._controller.health.review_all()
        self.duties.run(TUNING, partial(self._tune, before))
        self.duties.run(HEALTH, self._controller.health.tick)
        if zone.bookings:
            self.duties.run(RESERVATIONS, self._keeper.tick)
        if zone.waitlist.in_order:
            self._serve_waiters()

    def hosts_answer(self) -> None:
        """For a caller that knows of a host's report which the zone has not seen."""
        self._controller.reports.note_host()

    def handle_all(
        self, records: Sequence[Input | Invalid], proposed: Sequence[Sequence[str]] = ()
    ) -> None:
        """The same as `handle` for each in turn, but far quicker for plain requests."""
        for _ in self.steps(records, proposed):
            pass

    def steps(
        self, records: Sequence[Input | Invalid], proposed: Sequence[Sequence[str]] = ()
    ) -> Iterator[int]:
        """Yields how many are handled after each piece of work. The caller may stop at any.

        The count stays the same after work that is no one record's, such as serving waiters.
        """
        proposed, start = proposed or [()] * len(records), 0
        for kind, run in groupby(map(type, records)):
            end = start + len(list(run))
            if kind is Request and end - start >= LEAST and self._plain:
                part = slice(start, end)
                for done in self._steps_of_requests(self._plain, records[part], proposed[part]):  # type: ignore[arg-type]
                    yield start + done
            else:
                for index in range(start, end):
                    if self._settle_before(records[index]):
                        yield index
                    self._answer(records[index], proposed[index])
                    yield index + 1
            start = end

    def handle(self, record: Input | Invalid, machine_ids: Sequence[str] = ()) -> None:
        """Takes a record that has passed `schemas.validation`, with an agent's choice if any."""
        self._settle_before(record)
        self._answer(record, machine_ids)

    def take_batch(self) -> Batch:
        self._controller.work()
        if self.zone.waitlist.in_order:
            self._serve_waiters()
        if self._consolidation and self._consolidation.is_on:
            self.duties.run(CONSOLIDATION, partial(self._consolidation.work, self._serve_waiters))
        self._controller.end_batch()
        return self._recorder.take_batch()

    def _answer(self, record: Input | Invalid, machine_ids: Sequence[str]) -> None:
        recorder, zone = self._recorder, self.zone
        key = key_of(getattr(record, "tenant", OPERATOR), record.request_id)
        if earlier := recorder.answer_to(key):
            if digests.answers(earlier, record):
                recorder.batch.repeats.append(earlier)
            else:
                self._refuse_reuse(record, earlier.op)
        elif waiter := zone.waitlist.by_request.get(key):
            if digest_of(record) != digest_of(waiter.request):
                self._refuse_reuse(record, waiter.request.op)
        elif isinstance(record, Invalid):
            about = record.tenant, record.request_id, record.op
            recorder.record(Verdict(*about, "rejected", None, "invalid", record.cause))
        else:
            sequence, self.duties.current = zone.sequence, duty_of(record)
            try:
                self.duties.check(self.duties.current)
                self._carry_out(record, machine_ids)
            except Exception as error:
                if zone.sequence != sequence:
                    raise  # half recorded: only a reload makes the state sound again
                self._refuse(record, recorder.refusal_for(error))
            self.duties.current = ()

    def _steps_of_requests(
        self, plain: PlainRequests, requests: Sequence[Request], proposed: Sequence[Sequence[str]]
    ) -> Iterator[int]:
        zone, duties, index = self.zone, self.duties, 0
        if self._controller.to_evacuate:
            self._settle_before(requests[0])
        keys = [key_of(request.tenant, request.request_id) for request in requests]
        known = self._recorder.already_known(keys)
        known.update(key_of(r.tenant, r.cancels) for r in requests if r.cancels)
        if len(set(keys)) < len(keys):
            known.update(key for key, count in Counter(keys).items() if count > 1)
        if duties.barred:
            known.update(
                k for k, r in zip(keys, requests, strict=True) if not duties.allows(duty_of(r))
            )
        plain.load(
            requests, proposed, {n for n, key in enumerate(keys) if key in known} if known else ()
        )
        yield 0
        while index < len(requests):
            if waits := self._settle_before(requests[index]):
                yield index
            duties.current = KERNEL
            end, is_stuck = plain.run(
                index, zone.sequence + 2, waits, self.creating.admission.guard
            )
            if end > index:
                record_plain(self._recorder, plain, requests, keys, slice(index, end))
            duties.current = ()
            if end > index:
                yield end
            if is_stuck:
                if end > index and self._settle_before(requests[end]):
                    yield end
                self._answer(requests[end], proposed[end])
                yield end + 1
            index = end + is_stuck

    def _tune(self, before: float) -> None:
        zone = self.zone
        for step in zone.packing.steps_due(before, zone.now, len(zone.vms), zone.types.values()):
            self._recorder.note(step)

    def _serve_waiters(self) -> None:
        self._controller.keep_reservations()
        self.duties.run(WAITERS, self._queueing.serve)

    def _refuse(self, record: Input, refusal: Refusal) -> None:
        recorder = self._recorder
        if refusal.code == FAULT:
            tenant = getattr(record, "tenant", OPERATOR)
            recorder.note(Fault(tenant, record.request_id, record.op, refusal.reason))
            recorder.turn_away(record, FAULT, f"{refusal.reason}; it may be sent again")
        else:
            recorder.record_verdict(record, "rejected", (), refusal.code, refusal.reason)

    def _refuse_reuse(self, record: Input | Invalid, first_op: str) -> None:
        reason = f"the id {record.request_id!r} belongs to a {first_op} with other content"
        self._recorder.turn_away(record, digests.REUSED, f"{reason}; give this one a new id")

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
        elif record.op in ("stop", "start", "change"):
            change(recorder, self.creating, record)
        elif record.op in RESERVATION_OPS:
            self._reserving.handle(record)
        elif record.op == "cancel":
            releasing.cancel(recorder, record)
        else:
            found = survey(recorder, self.creating.placer.limiter, record)
            recorder.record_verdict(record, "applied", reason=found)

    def _settle_before(self, record: Input | Invalid) -> bool:
        """Reservations, evacuees and waiters go ahead of any request. Returns whether any wait.

        A run of machine changes is taken whole first, so that no VM moves to a machine that the
        next record drains.
        """
        controller = self._controller
        is_owed = self._keeper.has_work or self.zone.bookings.at_risk
        if not (controller.to_evacuate or self.zone.waitlist.in_order or is_owed):
            return False
        if isinstance(record, InventoryChange):
            if record.subject in controller.to_evacuate:
                controller.work()
            elif record.op == "move":
                controller.keep_reservations()
        elif isinstance(record, Request) and (controller.to_evacuate or record.op != "delete"):
            if controller.to_evacuate:
                controller.work()
            self._serve_waiters()
        return True
