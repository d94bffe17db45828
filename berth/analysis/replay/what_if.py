"""The recorded requests under another policy: both sides' figures, and the answers that differ."""

from msgspec import Struct

from allocator.model.zone import Zone
from berth.analysis.compare.meter import Meter, is_failover
from berth.analysis.replay.rerun import SideBySide
from schemas.keys import key_of
from schemas.ledger import Verdict
from streams.audit.commits import Commit

LISTED_DIFFERENCES = 1000


class Figures(Struct):
    placed: int
    rejected: int
    """VMs of rejected creates."""
    preempted: int
    moved: int
    restarted: int
    lost: int
    running: int
    stranded: int
    """Both at the end."""
    most_machines_in_use: int
    mean_machines_in_use: float
    packing_density: float | None
    """Averaged over the zone's clock from the first VM on, as is the mean above."""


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


class WhatIf:
    def __init__(self, sides: SideBySide) -> None:
        """Takes the recorded zone with one rerun."""
        self._sides = sides
        self._unmatched: list[dict[tuple[str, str], Verdict]] = [{}, {}]
        """Each side's final verdicts on requests that the other has not answered yet."""
        self._differing = 0
        self._differences: list[Difference] = []

    def play(self, commit: Commit) -> None:
        for unmatched, events in zip(self._unmatched, self._sides.play(commit), strict=True):
            for event in events:
                if type(event) is Verdict and _answers_a_tenant(event):
                    unmatched[event.tenant, event.request_id] = event
        ours, theirs = self._unmatched
        for key in [key for key in ours if key in theirs]:
            verdict = ours.pop(key)
            self._note(verdict, verdict.outcome, theirs.pop(key).outcome)

    def comparison(self) -> Comparison:
        """Call it once, at the end."""
        sides = self._sides
        for verdict in self._unmatched[0].values():
            self._note(verdict, verdict.outcome, _outcome_in(sides.zones[1], verdict))
        for verdict in self._unmatched[1].values():
            self._note(verdict, _outcome_in(sides.zones[0], verdict), verdict.outcome)
        if not sides.meters:
            sides.start_meters()
        recorded, other = map(_figures, sides.meters, sides.zones)
        return Comparison(recorded, other, self._differing, self._differences)

    def _note(self, verdict: Verdict, recorded: str, what_if: str) -> None:
        if recorded != what_if:
            self._differing += 1
            if len(self._differences) < LISTED_DIFFERENCES:
                request = verdict.tenant, verdict.request_id, verdict.op
                self._differences.append(Difference(*request, recorded, what_if))


def _answers_a_tenant(verdict: Verdict) -> bool:
    is_final = verdict.outcome != "waiting"
    return is_final and bool(verdict.tenant and verdict.input) and not is_failover(verdict)


def _outcome_in(zone: Zone, verdict: Verdict) -> str:
    waits = key_of(verdict.tenant, verdict.request_id) in zone.waitlist.by_request
    return "waiting" if waits else "repeated"


def _figures(meter: Meter, zone: Zone) -> Figures:
    meter.stop_clock()
    result = meter.result("")
    return Figures(
        result.placed,
        result.rejected,
        result.preempted,
        result.moved,
        result.restarted,
        result.lost,
        len(zone.vms),
        len(zone.waitlist.stranded),
        result.most_machines_in_use,
        result.mean_machines_in_use,
        result.packing_density,
    )
