"""Plays a trace through the same reconcile step as the pipeline's, with no broker."""

import json
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from allocator.batch import Batch
from allocator.engine.base import Engine
from allocator.engine.cached import CachedEngine
from allocator.model.summary import summary_of
from allocator.model.zone import Zone
from allocator.placing.explain import explain
from allocator.reconcile import Allocator
from allocator.routing import route
from berth.analysis.decisions_file import HEADER, rows_of, time_cell
from berth.analysis.regional import check_regional_requests, verdict_of
from berth.analysis.reservation_outcomes import Outcomes
from berth.analysis.setup_steps import SetupError, setup_of
from berth.analysis.trace import Step, Trace
from berth.files import csv_writer
from schemas.explanations import Explanation
from schemas.inputs import Input, Request
from schemas.keys import key_of
from schemas.ledger import Event, Verdict
from schemas.model import Quota
from schemas.outputs import Decision
from schemas.settings import Setting

_STEPS_IN_A_BATCH = 1024

Committed = tuple[float, str, list[Event]]
"""A time, a zone, and events of that zone at that time."""


class Simulation:
    def __init__(
        self,
        trace: Trace,
        policy: str = "",
        quotas: Sequence[Quota] = (),
        engine: Callable[[Zone], Engine] = CachedEngine,
        settings: Sequence[Setting] = (),
    ) -> None:
        check_regional_requests(trace)
        self.trace = trace
        self.allocators: dict[str, Allocator] = {}
        self.now = -math.inf
        self._busy: dict[str, Allocator] = {}
        self._unhandled: dict[str, list[Input]] = {}
        self._zone_of_regional_vm: dict[str, str] = {}
        self._density_area = self._density_span = 0.0
        edits = [change.record for change in trace.changes if isinstance(change.record, Request)]
        # A trace repeats no request id, so only the answers that cancels will ask for are kept.
        self._cancelled = {key_of(edit.tenant, edit.cancels) for edit in edits if edit.cancels}
        self._answers: dict[str, Decision] = {}
        for name in trace.machines:
            zone = Zone(name)
            zone.now = trace.begins
            allocator = self.allocators[name] = Allocator(
                zone, self._answers.get, engine(zone), consolidates=True
            )
            setup = setup_of(trace, name, policy, quotas, settings)
            while changes := list(islice(setup, _STEPS_IN_A_BATCH)):
                allocator.handle_all(changes)
                for decision in _sound(allocator.take_batch()).decisions.values():
                    if decision.outcome == "rejected":
                        raise SetupError(f"zone {name}: {decision.reason}")

    @property
    def packing_density(self) -> float | None:
        """Averaged over time, from the first start to the last."""
        return self._density_area / self._density_span if self._density_span else None

    def play(self, steps: Iterable[Step] | None = None) -> Iterator[Committed]:
        """With no steps given it plays the whole trace, and lets every wait run out."""
        in_batch = 0
        for step in self.trace.steps() if steps is None else steps:
            if step.time != self.now or in_batch == _STEPS_IN_A_BATCH:
                yield from self._advance(step.time)
                in_batch = 0
            in_batch += 1
            if step.zone:
                self._unhandled.setdefault(step.zone, []).append(step.record)
            else:
                yield from self._in_region(step)
        yield from self._commit()
        if steps is None:
            yield from self.finish()

    def catch_up(self) -> None:
        """Steps are handled a batch at a time. Call this to look at the zones between two."""
        for zone in list(self._unhandled):
            self._wake(zone)

    def finish(self) -> Iterator[Committed]:
        yield from self._expire(math.inf)

    def run_until(self, time: float) -> Iterator[Committed]:
        """Brings every zone to a later time, by which waits and reservations may be over."""
        yield from self._advance(max(time, self.now))
        for zone in self.allocators:
            self._wake(zone)
        yield from self._commit()

    def zone_at(self, time: float, zone: str) -> Allocator:
        """Brings a zone to a later time, for a question about it."""
        deque(self._advance(time), maxlen=0)
        allocator = self._wake(zone)
        deque(self._commit(), maxlen=0)
        return allocator

    def _wake(self, zone: str) -> Allocator:
        """The zone's allocator, once it has handled the steps so far."""
        allocator = self.allocators[zone]
        if zone not in self._busy:
            self._busy[zone] = allocator
            allocator.advance(self.now)
        allocator.handle_all(self._unhandled.pop(zone, ()))
        return allocator

    def _commit(self) -> Iterator[Committed]:
        self.catch_up()
        for zone, allocator in self._busy.items():
            batch = _sound(allocator.take_batch())
            for key in self._cancelled.intersection(batch.decisions) if self._cancelled else ():
                self._answers[key] = batch.decisions[key]
            yield self.now, zone, batch.events
        self._busy.clear()

    def _advance(self, time: float) -> Iterator[Committed]:
        yield from self._commit()
        yield from self._expire(time)
        self._move_clock(time)

    def _expire(self, before: float) -> Iterator[Committed]:
        while due := [
            (deadline, zone)
            for zone, allocator in self.allocators.items()
            if (deadline := allocator.next_deadline) is not None and deadline < before
        ]:
            deadline, zone = min(due)
            self._move_clock(max(deadline, self.now))
            self._wake(zone)
            yield from self._commit()

    def _move_clock(self, time: float) -> None:
        elapsed = min(time, self.trace.last_start) - self.now
        allocated = in_use = 0
        for allocator in self.allocators.values():
            allocated += allocator.zone.cpu_allocated
            in_use += allocator.zone.cpu_of_machines_in_use
        if elapsed > 0 and in_use:
            self._density_area += elapsed * allocated / in_use
            self._density_span += elapsed
        self.now = time

    def _in_region(self, step: Step) -> Iterator[Committed]:
        request = step.record
        assert isinstance(request, Request)
        keys = [key_of(request.tenant, vm.vm_id) for vm in request.vms]
        if request.op == "delete":
            if zone := self._zone_of_regional_vm.pop(keys[0], ""):
                self._wake(zone).handle(request)
            return
        yield from self._commit()
        summaries = (summary_of(allocator.zone) for allocator in self.allocators.values())
        zones = [summary for summary in summaries if summary.region == step.region]
        journey, passed_on = route(request, zones, sender=None), list[Committed]()
        try:
            sends = next(journey)
            while True:
                # A rejection that sends the request on to another zone is not its answer.
                for time, zone, events in passed_on:
                    yield time, zone, [event for event in events if not _rules_on(event, request)]
                passed_on.clear()
                sends = journey.send([self._ask(zone, each, passed_on) for zone, each in sends])
        except StopIteration as end:
            answer: Decision = end.value
        yield from passed_on
        if answer.zone:
            self._zone_of_regional_vm.update(dict.fromkeys(keys, answer.zone))
        else:
            yield self.now, zones[0].zone, [verdict_of(request, answer)]

    def _ask(self, zone: str, request: Request, committed: list[Committed]) -> Decision:
        self._wake(zone).handle(request)
        batch = _sound(self._busy.pop(zone).take_batch())
        committed.append((self.now, zone, batch.events))
        waiting = Decision(request.tenant, request.request_id, request.op, "waiting", zone=zone)
        return batch.decisions.get(key_of(request.tenant, request.request_id), waiting)


def _rules_on(event: Event, request: Request) -> bool:
    about = request.tenant, request.request_id
    return type(event) is Verdict and (event.tenant, event.request_id) == about


def _sound(batch: Batch) -> Batch:
    """A simulation has no other process to leave a fault to."""
    for fault in batch.faults:
        raise fault
    return batch


def explain_in_trace(
    simulation: Simulation, name: str, machine_id: str = "", vm_id: str = ""
) -> Explanation:
    """Plays the trace up to the create of the VM or request with that name, and explains it."""
    for number, step in enumerate(simulation.trace.steps()):
        request = step.record
        if not isinstance(request, Request) or request.op != "create":
            continue
        if name in (request.request_id, *(vm.vm_id for vm in request.vms)):
            if not step.zone:
                raise ValueError(
                    f"{name!r} names a region; give it a zone to have it explained there"
                )
            deque(simulation.play(islice(simulation.trace.steps(), number)), maxlen=0)
            creating = simulation.zone_at(step.time, step.zone).creating
            return explain(creating, request, machine_id, vm_id=vm_id)
    raise LookupError(f"the file has no VM or request {name!r}")


def write_results(simulation: Simulation, steps: Iterable[Step], out: Path) -> dict[str, object]:
    """Plays all the steps into decisions.csv and summary.json, and returns the summary."""
    outcomes: Counter[str] = Counter()
    promised = Outcomes(simulation.trace) if simulation.trace.reservations else None
    with csv_writer(out / "decisions.csv", HEADER) as write:
        for part in (simulation.play(steps), simulation.finish()):
            for time, zone, events in part:
                if promised:
                    promised.count(time, zone, events)
                cell = time_cell(time)
                for _, row in rows_of(events):
                    outcomes[row[1]] += 1
                    write((cell, *row))
    figures = promised.write(out) if promised else {}
    return write_summary(out, outcomes, packing_density=simulation.packing_density, **figures)


def write_summary(out: Path, outcomes: Counter[str], **figures: object) -> dict[str, object]:
    counted = ("placed", "rejected", "preempted", "moved", "stranded", "lost")
    summary = {**{outcome: outcomes[outcome] for outcome in counted}, **figures}
    (out / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
    return summary
