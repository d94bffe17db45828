"""Takes out of answers whatever could name another tenant, or its VMs."""

import re

from msgspec.structs import replace

from schemas.access import Tenant
from schemas.digests import REUSED
from schemas.explanations import Explanation
from schemas.outputs import Decision, ZoneSummary
from schemas.reservations import Booking

NOT_SHOWN = "(not shown)"
# Berth words reasons from the request alone. These two go on to quote an exception.
_QUOTED_ERROR = re.compile(r"(a fault in Berth|the rule \S+ failed): .*", re.DOTALL)


def private_reason(reason: str) -> str:
    return _QUOTED_ERROR.sub(r"\1; the zone's operator has the details", reason)


def private_explanation(found: Explanation, tenant: Tenant) -> Explanation:
    """Each field is named, so that a new one stays hidden until someone has thought about it."""
    shown = Explanation(
        outcome=found.outcome,
        code=found.code,
        reason=private_reason(found.reason),
        machines=found.machines,
        victims=[
            v if v.rpartition("/")[0] == tenant.name and v.count("/") == 1 else NOT_SHOWN
            for v in found.victims
        ],
        vm_id=found.vm_id,
        cluster_rules=found.cluster_rules,
        machine_rules=found.machine_rules,
    )
    if tenant.may_pin:  # the names of machines that it was not given may tell whose they are
        shown.winner, shown.runners_up = found.winner, found.runners_up
        shown.nearest_misses, shown.why_not = found.nearest_misses, found.why_not
    return shown


def private_summary(summary: ZoneSummary) -> ZoneSummary:
    """Flaws and the worst failure name any tenant's groups and VMs."""
    return replace(
        summary, flaw_count=0, flaws=(), reservations=0, reservations_at_risk=0, resilience=()
    )


def private_booking(booking: Booking) -> Booking:
    return replace(booking, reason=private_reason(booking.reason))


def for_dispatcher(decision: Decision, request_id: str) -> Decision:
    """A refusal would say whether a VM on another machine exists, and where."""
    shown = replace(decision, request_id=request_id, digest=0)
    if decision.code in ("", "invalid", "internal_error", "rule_failed", REUSED):
        return replace(shown, reason=private_reason(decision.reason))
    return replace(shown, code="stale", reason="that machine owes no such answer")
