"""reservation_outcomes.csv: what became of each reservation of a simulation."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import astuple

from berth.analysis.trace import Trace
from berth.files import csv_writer
from berth.files.reservations import OUTCOMES_FILE
from schemas.inputs import Request, stands_for_a_vm
from schemas.ledger import Event, Verdict
from schemas.reservations import Booking


class Outcome(Struct):
    reservation_id: str
    tenant: str
    zone: str
    count: int | None
    outcome: str = ""
    """`confirmed` or `rejected`."""
    could_promise: int | None = None
    draws_placed: int = 0
    draws_rejected: int = 0
    """Both count VMs."""
    most_drawn: int = 0
    most_missing: int = 0
    seconds_at_risk: float = 0.0
    reason: str = ""
    """Why it was rejected, or last at risk."""


class Outcomes:
    def __init__(self, trace: Trace) -> None:
        self._rows = {
            (zone, tenant, terms.reservation_id): Outcome(
                terms.reservation_id, tenant, zone, terms.count
            )
            for _, zone, tenant, terms in trace.reservations
        }
        self._at_risk_since: dict[tuple[str, str, str], float] = {}

    def count(self, time: float, zone: str, events: Iterable[Event]) -> None:
        for event in events:
            if type(event) is Booking:
                self._follow(time, zone, event)
            elif type(event) is Verdict and type(event.input) is Request:
                self._answer(zone, event, event.input)

    def write(self, out: Path) -> dict[str, int]:
        """Returns the figures for summary.json."""
        rows = self._rows.values()
        with csv_writer(out / OUTCOMES_FILE, Outcome.__struct_fields__) as write:
            for row in rows:
                write(astuple(row))
        return {
            "reservations_confirmed": sum(row.outcome == "confirmed" for row in rows),
            "reservations_rejected": sum(row.outcome == "rejected" for row in rows),
            "reservations_at_risk": sum(row.most_missing > 0 for row in rows),
            "draws_placed": sum(row.draws_placed for row in rows),
            "draws_rejected": sum(row.draws_rejected for row in rows),
        }

    def _answer(self, zone: str, verdict: Verdict, request: Request) -> None:
        if terms := request.reservation:
            row = self._rows[zone, request.tenant, terms.reservation_id]
            row.outcome = "confirmed" if verdict.outcome == "applied" else "rejected"
            row.could_promise, row.reason = verdict.could_promise, verdict.reason
        elif request.op == "create" and not stands_for_a_vm(request):
            drawn_on = self._rows.get((zone, request.tenant, request.vms[0].reservation))
            if drawn_on and verdict.outcome == "placed":
                drawn_on.draws_placed += len(request.vms)
            elif drawn_on and verdict.outcome == "rejected":
                drawn_on.draws_rejected += len(request.vms)

    def _follow(self, time: float, zone: str, booking: Booking) -> None:
        row = self._rows[key := (zone, booking.tenant, booking.reservation.reservation_id)]
        row.most_drawn = max(row.most_drawn, booking.drawn)
        row.seconds_at_risk += time - self._at_risk_since.pop(key, time)
        if booking.state == "at_risk":
            self._at_risk_since[key], row.reason = time, booking.reason
            row.most_missing = max(row.most_missing, booking.missing)
