"""Answers worked out in the caller's process, on a copy of the zone read from Kafka."""

from allocator.placing.explain import explain
from allocator.questions.answering import answer
from allocator.reconcile import Allocator
from schemas.explanations import Explanation
from schemas.inputs import Request
from schemas.keys import key_of
from schemas.ledger import Verdict, VmChange
from schemas.outputs import Decision
from schemas.zone_questions import AboutRequest, ZoneQuestion
from streams.client.explanations import as_decided
from streams.kafka.connection import Connection
from streams.ledger import history


def answer_now(connection: Connection, zone: str, question: ZoneQuestion) -> object:
    return answer(history.zone_now(connection, zone), question)


def explain_past(connection: Connection, decision: Decision, asked: AboutRequest) -> Explanation:
    """A create, on the zone as it stood just before the verdict."""
    zone, (verdict, *changes) = history.zone_before(connection, decision.zone, decision.sequence)
    assert isinstance(verdict, Verdict) and isinstance(verdict.input, Request)
    waiter = zone.waitlist.by_request.get(key_of(asked.tenant, asked.request_id))
    request, chosen = waiter.request if waiter else verdict.input, as_decided(decision).machines
    explanation = explain(Allocator(zone).creating, request, asked.machine_id, chosen, asked.vm_id)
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
