"""Explanations, worked out in the caller's process on a copy of the zone read from Kafka."""

from allocator.placing.explain import Explanation, explain
from allocator.reconcile import Allocator
from schemas.inputs import Request
from schemas.keys import key_of
from schemas.ledger import Verdict, VmChange
from schemas.validation import check
from streams.client import views
from streams.kafka.connection import Connection
from streams.ledger import history


def dry_run(connection: Connection, zone: str, request: Request, machine_id: str) -> Explanation:
    check(request)
    return explain(Allocator(history.zone_now(connection, zone)), request, machine_id)


def explain_past(
    connection: Connection, zone_name: str, tenant: str, request_id: str, machine_id: str
) -> Explanation:
    """On the zone as it stood just before the verdict, or as it stands if the request waits."""
    key = key_of(tenant, request_id)
    decision = views.past_decision(connection, zone_name, key)
    if decision is None:
        zone = history.zone_now(connection, zone_name)
        if (waiter := zone.waitlist.by_request.get(key)) is None:
            raise LookupError(f"zone {zone_name} knows no request {request_id!r} of {tenant!r}")
        return explain(Allocator(zone), waiter.request, machine_id)
    recorded = Explanation(
        decision.outcome,
        decision.code,
        decision.reason,
        {vm.vm_id: vm.machine_id for vm in decision.vms},
    )
    if decision.op != "create" or decision.outcome == "cancelled" or decision.code == "invalid":
        return recorded
    zone, (verdict, *changes) = history.zone_before(connection, zone_name, decision.sequence)
    assert isinstance(verdict, Verdict) and isinstance(verdict.input, Request)
    waiter = zone.waitlist.by_request.get(key)
    request = waiter.request if waiter else verdict.input
    explanation = explain(Allocator(zone), request, machine_id, recorded.machines)
    explanation.outcome, explanation.code, explanation.reason = (
        decision.outcome,
        decision.code,
        decision.reason,
    )
    explanation.victims = [
        f"{c.tenant}/{c.vm.vm_id}"
        for c in changes
        if isinstance(c, VmChange) and c.cause == "preempted"
    ]
    return explanation
