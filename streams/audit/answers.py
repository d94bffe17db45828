"""Each request gets one final answer, in time, which is true to what was asked."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass

from schemas.inputs import ConfigChange, InventoryChange, Request
from schemas.ledger import Hold, VmChange
from streams.audit.asked import fault_in
from streams.audit.commits import Commit, Entry
from streams.audit.findings import Report, about
from streams.audit.rejections import RejectionChecks
from streams.audit.start import Start
from streams.audit.zone import Zone

RequestKey = tuple[str, str]
"""The tenant, and the request's id."""

# A reconciler that has been down may take some commits to work through the waits that ran out.
_GRACE_SECONDS = 60.0
_MOST_WAITING = 10_000


@dataclass
class Waiter:
    priority: int
    patience_ends: float
    sequence: int
    holds: tuple[Hold, ...] = ()
    until: float | None = None
    """While it waits for hosts to stop VMs."""

    @property
    def deadline(self) -> float:
        return max(self.patience_ends, self.until or 0)


class AnswerChecks:
    def __init__(self, zone: Zone, report: Report) -> None:
        self._zone, self._report = zone, report
        self.answered: dict[RequestKey, int] = {}
        """The sequence of each request's latest final verdict."""
        self.waiting: dict[RequestKey, Waiter] = {}
        self.outcomes: defaultdict[str, int] = defaultdict(int)
        self.rejections = RejectionChecks(zone, self._holds_against)
        self._clock: deque[tuple[float, int]] = deque()
        """Times, each with the sequence before which all verdicts are at least that old."""
        self._stranded: dict[RequestKey, VmChange] = {}
        """By the request that Berth has yet to make for each."""
        self._remembered_from = 0
        self._earliest_deadline = math.inf
        self._overdue_since = math.inf

    def restore(self, start: Start) -> None:
        for sequence, time, tenant, request_id in sorted(start.answers):
            self.answered[tenant, request_id] = sequence
            if self._clock and self._clock[-1][0] == time:
                self._clock.pop()
            self._clock.append((time, sequence + 1))
        for stored in start.waiters:
            waiter = self._wait(stored.request, stored.since, stored.sequence)
            waiter.holds, waiter.until = stored.holds, stored.until

    def _wait(self, request: Request, since: float, sequence: int) -> Waiter:
        waiter = Waiter(request.priority, since + (request.wait_seconds or 0), sequence)
        self.waiting[request.tenant, request.request_id] = waiter
        self._earliest_deadline = min(self._earliest_deadline, waiter.deadline)
        return waiter

    def start_commit(self, commit: Commit) -> None:
        self._clock.append((commit.time, commit.end))
        self._forget(commit.time)

    def check(self, entry: Entry) -> None:
        """Call it once the zone has the entry's changes."""
        verdict = entry.verdict
        outcome = verdict.outcome
        if verdict.request_id:
            key = verdict.tenant, verdict.request_id
            if (earlier := self.answered.get(key, -1)) >= self._remembered_from:
                self._fail("one_answer", entry, f"was already answered, at event {earlier}")
            if outcome != "waiting":
                self.answered[key] = entry.sequence
                self.outcomes[outcome] += 1
                if self.waiting or verdict.code:
                    self._end_wait(entry, key)
            else:
                self._check_wait(entry, key)
        if fault := fault_in(entry, self._zone):
            self._fail("as_asked", entry, fault)
        if self.rejections.room.known:
            self.rejections.room.note_gains(entry)
        if outcome == "rejected":
            if fault := self.rejections.in_rejection(verdict):
                self._fail("rejection", entry, fault)
        elif outcome == "applied":
            self._check_applied(entry)
        if entry.holds:
            self._check_holds(entry)

    def _check_holds(self, entry: Entry) -> None:
        for held in entry.holds:
            if waiter := self.waiting.get((held.tenant, held.request_id)):
                waiter.holds, waiter.until = held.holds, held.until
                self._earliest_deadline = min(self._earliest_deadline, waiter.deadline)
            elif held.holds:
                message = f"room is held for request {held.request_id!r}, which does not wait"
                self._report("holds", entry.sequence, message)

    def _check_wait(self, entry: Entry, key: RequestKey) -> None:
        request, code = entry.verdict.input, entry.verdict.code
        if type(request) is not Request:
            return
        if code == "failover":
            vm = self._stranded.pop((key[0], key[1].rstrip("+")), None)  # + avoids a used id
            if vm is None or (request.vms, request.priority) != ((vm.vm,), vm.priority):
                self._fail("failover", entry, "is Berth's own, but matches no VM that was stranded")
        if key not in self.waiting:
            self._wait(request, entry.time, entry.sequence)
        elif code != "preempting":
            self._fail("one_answer", entry, "is already waiting")

    def _end_wait(self, entry: Entry, key: RequestKey) -> None:
        waiter = self.waiting.pop(key, None)
        if entry.verdict.code == "stop_unconfirmed" and (
            waiter is None or entry.time < (waiter.until or math.inf)
        ):
            self._fail("rejection", entry, "is rejected for a host's silence before the time is up")

    def end_commit(self, commit: Commit) -> None:
        while self._stranded:
            vm = self._stranded.popitem()[1]
            self._report("failover", vm.generation - 1, about(vm, "is stranded, but does not wait"))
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

    def _check_applied(self, entry: Entry) -> None:
        given = entry.verdict.input
        if type(given) is InventoryChange:
            self.rejections.room.note_inventory(given.subject)
        elif type(given) is ConfigChange and given.op == "put_policy":
            self._forget(entry.time)
        for sequence, change in entry.changes:
            if change.cause in ("lost", "stranded"):
                self._check_loss(sequence, change, entry.verdict.op == "start_failed")

    def _check_loss(self, sequence: int, vm: VmChange, failed_to_start: bool) -> None:
        may_wait = not failed_to_start and len(self.waiting) + len(self._stranded) < _MOST_WAITING
        if vm.cause == "stranded":
            self._stranded[vm.tenant, f"failover@{vm.generation}"] = vm
        elif may_wait and vm.vm.on_failure == "wait":
            self._report("failover", sequence, about(vm, "is lost, but its on_failure is wait"))
        if fault := self.rejections.in_loss(vm, failed_to_start):
            self._report("rejection", sequence, f"the zone {fault}")

    def _forget(self, now: float) -> None:
        while self._clock and self._clock[0][0] <= now - self._zone.request_id_seconds:
            self._remembered_from = self._clock.popleft()[1]

    def _holds_against(self, priority: int) -> Iterator[Hold]:
        for waiter in self.waiting.values():
            if waiter.priority >= priority:
                yield from waiter.holds

    def _fail(self, check: str, entry: Entry, fault: str) -> None:
        verdict = entry.verdict
        subject = f"request {verdict.request_id!r} of tenant {verdict.tenant!r}"
        if not verdict.request_id:
            subject = f"the verdict {verdict.op!r}" if verdict.op else "the start of the commit"
        self._report(check, entry.sequence, f"{subject} {fault}")
