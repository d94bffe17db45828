"""Each request gets one final answer, in time, which is true to what was asked."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from schemas.inputs import ConfigChange, InventoryChange, Request
from schemas.ledger import Fault, Hold, Stranded, VmChange
from schemas.model import Vm
from streams.audit.asked import fault_in
from streams.audit.cancels import CancelChecks
from streams.audit.commits import Commit, Entry
from streams.audit.findings import Report, about
from streams.audit.losses import LossChecks
from streams.audit.promises.draws import fault_in_refusal
from streams.audit.rejections import OF_DRAWS, RejectionChecks
from streams.audit.request_ids import RequestIds, RequestKey
from streams.audit.start import Start

# A reconciler that has been down may take some commits to work through the waits that ran out.
_GRACE_SECONDS = 60.0
_FIRST = 2**31 - 1
_MOST_WAITING = 10_000


@dataclass
class Waiter:
    priority: int
    patience_ends: float
    sequence: int
    vms: tuple[Vm, ...]
    holds: tuple[Hold, ...] = ()
    until: float | None = None
    """While it waits for hosts to stop VMs."""
    stranded: Stranded | None = None

    @property
    def deadline(self) -> float:
        return max(self.patience_ends, self.until or 0)

    def lends_until(self, end: float) -> bool:
        return self.stranded is None and self.until is None and end < self.patience_ends


class AnswerChecks:
    def __init__(self, start: Start, report: Report) -> None:
        zone = self._zone = start.zone
        self._report, self._ids = report, RequestIds(start)
        self.answered = self._ids.answered
        self.waiting: dict[RequestKey, Waiter] = {}
        self.outcomes: defaultdict[str, int] = defaultdict(int)
        self.faults: dict[int, Fault] = {}
        """By sequence."""
        self._bookings = start.bookings
        self.rejections = RejectionChecks(zone, start.bookings, self._holds_against)
        self.losses = LossChecks(zone, self.rejections, self._holds_against)
        self.cancels = CancelChecks(zone, self._ids)
        self._unrequested: dict[RequestKey, VmChange] = {}
        """Stranded VMs, by the request that Berth has yet to make for each."""
        self._unlinked: dict[RequestKey, VmChange] = {}
        """Stranded VMs, by the request that a `Stranded` event has yet to name."""
        self._unwaited: list[Stranded] = []
        """Those whose request has ended in this commit."""
        self._doubted: dict[int, str] = {}
        """By generation, VMs that this commit has stranded although there is room. That is right
        only if they wait for hosts to clear a place that was planned for them."""
        self._earliest_deadline = self._overdue_since = self._now = math.inf
        for stored in start.waiters:
            waiter = self._wait(stored.request, stored.since, stored.sequence)
            waiter.holds, waiter.until = stored.holds, stored.until
            if stored.stranded:
                self._link(waiter, stored.stranded)

    def start_commit(self, commit: Commit) -> None:
        self._now = commit.time
        self._ids.note_time(commit.time, commit.end)
        self._ids.forget_up_to(commit.time - self._zone.request_id_seconds)

    def check(self, entry: Entry) -> None:
        """Call it once the zone has the entry's changes, but the bookings lack its promises."""
        if entry.promises:
            self.rejections.room.note_coming(entry)
            self._check(entry)
            self.rejections.room.forget_coming()
        else:
            self._check(entry)

    def _check(self, entry: Entry) -> None:
        verdict, stranded = entry.verdict, None
        outcome = verdict.outcome
        if self.rejections.room.known:
            self.rejections.room.note_gains(entry)
        if verdict.request_id:
            key = verdict.tenant, verdict.request_id
            if (earlier := self.answered.get(key, -1)) >= self._ids.remembered_from:
                self._fail("one_answer", entry, f"was already answered, at event {earlier}")
            if outcome != "waiting":
                self.answered[key] = entry.sequence
                self.outcomes[outcome] += 1
                if self.waiting or verdict.code:
                    stranded = self._end_wait(entry, key)
            else:
                self._check_wait(entry, key)
        for _, change in entry.changes:
            if change.cause == "preempted" and change.vm.requeue:
                self._unrequested[change.tenant, f"failover@{change.generation}"] = change
        if fault := fault_in(entry, self._zone, self._bookings, stranded):
            self._fail("as_asked", entry, fault)
        if self.cancels.is_indexed:
            self.cancels.note(entry)
        if verdict.code in OF_DRAWS and verdict.op == "create" and not stranded:
            self._check_refused_draw(entry)
        if outcome == "rejected":
            if fault := self.rejections.in_rejection(verdict, stranded):
                self._fail("rejection", entry, fault)
        elif outcome == "applied":
            self._check_applied(entry)
        elif stranded and (fault := self.losses.in_return(entry, stranded.vm)):
            self._report("failover", entry.sequence, about(stranded.vm, fault))
        if entry.notes:
            self._check_notes(entry)
        if entry.holds:
            self._check_holds(entry)

    def end_commit(self, commit: Commit) -> None:
        self._check_stranded_wait(commit)
        while self._doubted:
            generation, fault = self._doubted.popitem()
            self._report("rejection", generation - 1, fault)
        if commit.time <= self._earliest_deadline:
            return
        key = min(self.waiting, key=lambda key: self.waiting[key].deadline, default=None)
        self._earliest_deadline = self.waiting[key].deadline if key else math.inf
        if key is None or commit.time <= self._earliest_deadline:
            self._overdue_since = math.inf
            return
        self._overdue_since = min(self._overdue_since, commit.time)
        if commit.time > max(self._overdue_since, self._earliest_deadline) + _GRACE_SECONDS:
            late = commit.time - self._earliest_deadline
            message = (
                f"request {key[1]!r} of tenant {key[0]!r} waits {late:.0f} s past its deadline"
            )
            self._report("one_answer", commit.records[-1][1].sequence, message)

    def _wait(self, request: Request, since: float, sequence: int) -> Waiter:
        """One that draws on a reservation goes first, and keeps its place if that ends."""
        priority = _FIRST if any(vm.reservation for vm in request.vms) else request.priority
        waiter = Waiter(priority, since + (request.wait_seconds or 0), sequence, request.vms)
        self.waiting[request.tenant, request.request_id] = waiter
        self._earliest_deadline = min(self._earliest_deadline, waiter.deadline)
        return waiter

    def _link(self, waiter: Waiter, stranded: Stranded) -> None:
        waiter.stranded, waiter.vms = stranded, (stranded.vm.vm,)
        waiter.patience_ends = math.inf if stranded.deadline is None else stranded.deadline
        self._earliest_deadline = min(self._earliest_deadline, waiter.deadline)

    def _check_refused_draw(self, entry: Entry) -> None:
        """Or one that is left to wait."""
        request, code = entry.verdict.input, entry.verdict.code
        if type(request) is not Request or not (request.vms and request.vms[0].reservation):
            return
        ahead = (
            vm
            for (tenant, request_id), waiter in self.waiting.items()
            if tenant == request.tenant and request_id != request.request_id
            for vm in waiter.vms
        )
        promised = self._bookings.of(request.tenant, request.vms[0])
        fault = fault_in_refusal(promised, request, code, entry.time, ahead)
        if fault and not self._zone.has_own_validators:
            self._fail("rejection", entry, fault)

    def _check_notes(self, entry: Entry) -> None:
        for sequence, note in entry.notes:
            if type(note) is Stranded:
                key = note.vm.tenant, note.request_id
                self._unlinked.pop(key, None)
                if waiter := self.waiting.get(key):
                    self._link(waiter, note)
                else:
                    self._unwaited.append(note)
            elif type(note) is Fault:
                self.faults[sequence] = note

    def _check_holds(self, entry: Entry) -> None:
        for held in entry.holds:
            if waiter := self.waiting.get((held.tenant, held.request_id)):
                waiter.holds, waiter.until = held.holds, held.until
                if waiter.stranded and held.until is not None:
                    self._doubted.pop(waiter.stranded.vm.generation, None)
                self._earliest_deadline = min(self._earliest_deadline, waiter.deadline)
            elif held.holds:
                message = f"room is held for request {held.request_id!r}, which does not wait"
                self._report("holds", entry.sequence, message)

    def _check_wait(self, entry: Entry, key: RequestKey) -> None:
        request, code = entry.verdict.input, entry.verdict.code
        if type(request) is not Request:
            return
        if code == "failover":
            vm = self._unrequested.pop((key[0], key[1].rstrip("+")), None)  # + avoids a used id
            if vm is None or (request.vms, request.priority) != ((vm.vm,), vm.priority):
                self._fail("failover", entry, "is Berth's own, but matches no VM that was stranded")
            else:
                self._unlinked[key] = vm
        if key not in self.waiting:
            self._wait(request, entry.time, entry.sequence)
        elif code != "preempting":
            self._fail("one_answer", entry, "is already waiting")

    def _end_wait(self, entry: Entry, key: RequestKey) -> Stranded | None:
        """Returns the VM that the request stood for, if any."""
        waiter, code, zone = self.waiting.pop(key, None), entry.verdict.code, self._zone
        is_due = waiter is not None and entry.time >= waiter.deadline
        if code == "stop_unconfirmed" and (
            waiter is None or entry.time < (waiter.until or math.inf)
        ):
            self._fail("rejection", entry, "is rejected for a host's silence before the time is up")
        elif code == "too_many_waiting" and len(self.waiting) - len(zone.stranded) < _MOST_WAITING:
            self._fail("rejection", entry, "is rejected as one too many, but may still wait")
        elif code == "internal_error" and zone.format > 1 and not is_due:
            self._fail("rejection", entry, "is rejected for good, for a fault in Berth")
        elif code == "cancelled" and not entry.verdict.op:
            self.cancels.forestalled = key
        if zone.format == 1:
            self._unlinked.pop(key, None)
        if waiter and waiter.stranded:
            self._unwaited.append(waiter.stranded)
        return waiter.stranded if waiter else None

    def _check_stranded_wait(self, commit: Commit) -> None:
        zone, vms = self._zone, list(self._unrequested.values())
        if zone.format > 1:
            vms += self._unlinked.values()
        for note in self._unwaited:
            if zone.stranded.get((note.vm.tenant, note.vm.vm.vm_id)) is note:
                vms.append(note.vm)
        self._unwaited.clear()
        for vm in vms[:1]:
            self._report("failover", commit.end - 1, about(vm, "is stranded, but does not wait"))

    def _check_applied(self, entry: Entry) -> None:
        given = entry.verdict.input
        if type(given) is InventoryChange:
            self.rejections.room.note_inventory(given.subject)
        elif type(given) is ConfigChange and given.op == "put_policy":
            self._ids.forget_up_to(entry.time - self._zone.request_id_seconds)
        elif type(given) is Request and given.op == "cancel":
            self._check_cancel(entry, (given.tenant, given.cancels))
        for sequence, change in entry.changes:
            if change.cause in ("lost", "stranded"):
                self._check_loss(entry, sequence, change)

    def _check_cancel(self, entry: Entry, target: RequestKey) -> None:
        if target in self.waiting:
            self._fail("as_asked", entry, f"leaves request {target[1]!r} waiting")
        elif self._zone.format > 1 and (vm := self.cancels.survivor_of(target)):
            self._fail("as_asked", entry, f"leaves VM {vm.vm.vm_id!r} of request {target[1]!r}")

    def _check_loss(self, entry: Entry, sequence: int, vm: VmChange) -> None:
        is_too_many = len(self.waiting) + len(self._unrequested) >= _MOST_WAITING
        may_wait = not (is_too_many or entry.verdict.op == "start_failed")  # even in format 1
        if vm.cause == "stranded":
            self._unrequested[vm.tenant, f"failover@{vm.generation}"] = vm
        elif may_wait and vm.vm.on_failure == "wait":
            self._report("failover", sequence, about(vm, "is lost, but its on_failure is wait"))
        if fault := self.losses.in_loss(entry, vm):
            if vm.cause == "stranded" and entry.verdict.op == "evacuate" and self._zone.format > 1:
                self._doubted[vm.generation] = about(vm, fault)
            else:
                self._report("rejection", sequence, about(vm, fault))

    def _holds_against(self, priority: int, vms: Sequence[Vm]) -> Iterator[Hold]:
        hints = [math.inf if vm.lifetime_seconds is None else vm.lifetime_seconds for vm in vms]
        end = self._now + max(hints) if hints and self._zone.format > 1 else math.inf
        for waiter in self.waiting.values():
            if waiter.holds and waiter.priority >= priority and not waiter.lends_until(end):
                yield from waiter.holds

    def _fail(self, check: str, entry: Entry, fault: str) -> None:
        verdict = entry.verdict
        subject = f"request {verdict.request_id!r} of tenant {verdict.tenant!r}"
        if not verdict.request_id:
            subject = f"the verdict {verdict.op!r}" if verdict.op else "the start of the commit"
        self._report(check, entry.sequence, f"{subject} {fault}")
