"""What `simulate` and `run` share for the requests of a trace that name a region."""

from collections import Counter

from allocator.routing import check_fits_one_zone
from berth.analysis.trace import Trace
from berth.files.errors import shown
from schemas.inputs import Request
from schemas.ledger import Verdict
from schemas.outputs import Decision
from schemas.validation import InvalidInput


def check_regional_requests(trace: Trace) -> None:
    """Before anything is played."""
    if not any(profile.region and profile.groups for profile in trace.vms.profiles):
        return
    zones = Counter(machines[0].region for machines in trace.machines.values())
    for step in trace.steps():
        if not step.zone and isinstance(request := step.record, Request):
            try:
                check_fits_one_zone(request, zones[step.region])
            except InvalidInput as error:
                raise InvalidInput(f"request {shown(request.request_id)}: {error}") from None


def verdict_of(request: Request, refusal: Decision) -> Verdict:
    """For a request that was rejected for the whole region, and so is in no zone's ledger."""
    about = request.tenant, request.request_id, request.op
    return Verdict(*about, "rejected", request, refusal.code, refusal.reason)
