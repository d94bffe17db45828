"""The recorded requests under another policy, beside what happened."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from allocator.reconcile import Allocator
from allocator.zone import Zone
from schemas.inputs import ConfigChange
from schemas.keys import key_of
from schemas.ledger import Event, Verdict, VmChange
from schemas.outputs import Decision
from streams.audit.commits import Commit

LISTED_DIFFERENCES = 1000


class Figures(Struct):
    placed: int
    rejected: int
    """VMs of rejected creates."""
    preempted: int
    moved: int
    lost: int
    running: int
    """At the end."""
    most_machines_in_use: int
    mean_machines_in_use: float
    packing_density: float | None
    """Averaged over the zone's clock, as is the mean above."""


class Difference(Struct):
    tenant: str
    request_id: str
    op: str
    recorded: str
    what_if: str


class Comparison(Struct):
    recorded: Figures
    what_if: Figures
    differing: int
    """Requests whose outcome is not the same."""
    differences: list[Difference]
    """The first of them."""


class _Tally:
    def __init__(self, zone: Zone) -> None:
        self._zone = zone
        self._counts: Counter[str] = Counter()
        self._most_machines = len(zone.residents)
        self._seconds = self._machine_seconds = self._busy_seconds = self._density_seconds = 0.0
        self.unmatched: dict[tuple[str, str], Verdict] = {}
        """Final verdicts on requests that the other side has not answered yet."""

    def pass_time(self, seconds: float) -> None:
        self._seconds += seconds
        self._machine_seconds += seconds * len(self._zone.residents)
        if (density := self._zone.packing_density) is not None:
            self._busy_seconds += seconds
            self._density_seconds += seconds * density

    def count(self, events: Iterable[Event]) -> None:
        for event in events:
            if type(event) is VmChange:
                self._counts[event.cause] += 1
            elif type(event) is Verdict and event.tenant and event.input:
                if event.outcome != "waiting":
                    self.unmatched[event.tenant, event.request_id] = event
                if event.outcome == "rejected" and event.op == "create":
                    self._counts["rejected"] += len(getattr(event.input, "vms", ()))
        self._most_machines = max(self._most_machines, len(self._zone.residents))

    def figures(self) -> Figures:
        zone, counts, busy = self._zone, self._counts, self._busy_seconds
        return Figures(
            counts["placed"],
            counts["rejected"],
            counts["preempted"],
            counts["moved"],
            counts["lost"],
            len(zone.vms),
            self._most_machines,
            self._machine_seconds / self._seconds if self._seconds else len(zone.residents),
            self._density_seconds / busy if busy else zone.packing_density,
        )


class WhatIf:
    """Takes two equal zones, and the decisions that they remember. Recorded changes of policy are
    left out of the second. Every other input comes at its recorded time, in its recorded order."""

    def __init__(
        self, recorded: Zone, other: Zone, decisions: dict[str, Decision], policy: str
    ) -> None:
        other.set_policy(policy, other.policy_version + 1)
        self._zone, self._decisions = recorded, decisions
        self._allocator = Allocator(other, decisions.get)
        self._recorded, self._other = _Tally(recorded), _Tally(other)
        self._differing = 0
        self._differences: list[Difference] = []

    def play(self, commit: Commit) -> None:
        zone, allocator = self._zone, self._allocator
        for tally in (self._recorded, self._other):
            tally.pass_time(commit.time - zone.now if zone.sequence else 0)
        zone.now = commit.time
        allocator.advance(commit.time)
        events = [event for _, record in commit.records for event in record.events]
        for event in events:
            if type(event) is Verdict and event.input and self._is_new_input(event):
                allocator.handle(event.input)
            zone.apply(event)
        batch = allocator.take_batch()
        self._decisions |= batch.decisions
        self._recorded.count(events)
        self._other.count(batch.events)
        self._match()

    def comparison(self) -> Comparison:
        """Call it once, at the end."""
        for verdict in self._recorded.unmatched.values():
            self._note(verdict, verdict.outcome, self._outcome_in(self._allocator.zone, verdict))
        for verdict in self._other.unmatched.values():
            self._note(verdict, self._outcome_in(self._zone, verdict), verdict.outcome)
        figures = self._recorded.figures(), self._other.figures()
        return Comparison(*figures, self._differing, self._differences)

    def _is_new_input(self, verdict: Verdict) -> bool:
        if isinstance(verdict.input, ConfigChange):
            return verdict.input.op != "put_policy"
        return key_of(verdict.tenant, verdict.request_id) not in self._zone.waitlist.by_request

    def _match(self) -> None:
        ours, theirs = self._recorded.unmatched, self._other.unmatched
        for key in [key for key in ours if key in theirs]:
            verdict = ours.pop(key)
            self._note(verdict, verdict.outcome, theirs.pop(key).outcome)

    @staticmethod
    def _outcome_in(zone: Zone, verdict: Verdict) -> str:
        waits = key_of(verdict.tenant, verdict.request_id) in zone.waitlist.by_request
        return "waiting" if waits else "repeated"

    def _note(self, verdict: Verdict, recorded: str, what_if: str) -> None:
        if recorded != what_if:
            self._differing += 1
            if len(self._differences) < LISTED_DIFFERENCES:
                request = verdict.tenant, verdict.request_id, verdict.op
                self._differences.append(Difference(*request, recorded, what_if))
