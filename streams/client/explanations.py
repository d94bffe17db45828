"""The explanations that need no copy of the zone in the asker's process."""

import threading

import msgspec

from schemas.explanations import Explanation, Findings, position_of
from schemas.inputs import Request
from schemas.ledger import Verdict
from schemas.outputs import Decision
from schemas.zone_questions import AboutRequest, Fate
from streams.client.leader_questions import LeaderQuestions, Unanswered
from streams.kafka.connection import Connection
from streams.ledger.look_up import record_with


def as_decided(decision: Decision) -> Explanation:
    machines = {vm.vm_id: vm.machine_id for vm in decision.vms}
    return Explanation(decision.outcome, decision.code, decision.reason, machines)


def from_the_ledger(
    connection: Connection, decision: Decision, asked: AboutRequest
) -> Explanation | None:
    """None if it takes the zone as it stood."""
    explanation = as_decided(decision)
    if decision.op != "create" or decision.outcome == "cancelled" or decision.code == "invalid":
        return explanation
    if decision.outcome != "rejected":
        return None
    record = record_with(connection, decision.zone, decision.sequence, decision.time)
    verdict = record.events[decision.sequence - record.sequence]
    assert isinstance(verdict, Verdict) and isinstance(verdict.input, Request)
    position = position_of(asked.vm_id, verdict.input) if asked.vm_id else None
    if not verdict.findings:  # machines had no part in it, unless it is from before findings
        return None if record.format == 1 else explanation
    findings = msgspec.json.decode(verdict.findings, type=Findings)
    findings.add_to(explanation)
    explanation.vm_id = verdict.input.vms[findings.position].vm_id
    if position not in (None, findings.position):
        return None
    if asked.machine_id:
        misses = {miss.machine_id: miss for miss in explanation.nearest_misses}
        explanation.why_not = misses.get(asked.machine_id)
        return explanation if explanation.why_not else None
    return explanation


class QuickExplanations:
    """For a service that leaves the others to a child process. Any thread may call it."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._lock = connection, threading.Lock()
        self._leaders: dict[str, LeaderQuestions] = {}

    def find(self, zone: str, asked: AboutRequest) -> Explanation | None:
        """Raises LookupError if the request has no such VM."""
        with self._lock:
            leader = self._leaders.setdefault(zone, LeaderQuestions(self._connection, zone))
        try:
            fate = leader.ask(asked, Fate)
        except Unanswered:
            return None
        if fate.decision:
            return from_the_ledger(self._connection, fate.decision, asked)
        return fate.waiting

    def close(self) -> None:
        with self._lock:
            for leader in self._leaders.values():
                leader.close()
