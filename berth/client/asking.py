"""Questions about a zone go to its leader. If that gives no answer, the zone is rebuilt here."""

from contextlib import closing
from typing import TypeVar, cast

from schemas.explanations import Explanation
from schemas.keys import key_of
from schemas.zone_questions import AboutRequest, Fate, ZoneQuestion
from streams.client.explanations import from_the_ledger
from streams.client.leader_questions import LeaderQuestions, Unanswered
from streams.client.views import past_decision
from streams.kafka.connection import Connection

T = TypeVar("T")


class Asker:
    def __init__(self, connection: Connection, zone: str) -> None:
        self._connection, self._zone = connection, zone
        self._leader = LeaderQuestions(connection, zone)

    def ask(self, question: ZoneQuestion, kind: type[T]) -> T:
        """Raises LookupError if the question names what the zone does not have."""
        try:
            return self._leader.ask(question, kind)
        except Unanswered:
            pass
        return self._ask_a_copy(question, kind)

    def explain(self, asked: AboutRequest) -> Explanation:
        """On the zone as it stood just before the verdict, or as it stands if the request waits."""
        try:
            fate, is_from_the_leader = self._leader.ask(asked, Fate), True
        except Unanswered:
            fate, is_from_the_leader = Fate(), False
        if not (fate.decision or fate.waiting):  # `decisions` may go back further than the leader
            key = key_of(asked.tenant, asked.request_id)
            fate.decision = past_decision(self._connection, self._zone, key)
        if not (fate.decision or is_from_the_leader):
            fate = self._ask_a_copy(asked, Fate)
        if fate.waiting:
            return fate.waiting
        if fate.decision is None:
            about = f"{asked.request_id!r} of {asked.tenant!r}"
            raise LookupError(f"zone {self._zone} knows no request {about}")
        if kept := from_the_ledger(self._connection, fate.decision, asked):
            return kept
        from berth.client.rebuilding import explain_past  # loads Numba

        return explain_past(self._connection, fate.decision, asked)

    def close(self) -> None:
        self._leader.close()

    def _ask_a_copy(self, question: ZoneQuestion, kind: type[T]) -> T:
        from berth.client.rebuilding import answer_now  # loads Numba

        return cast(T, answer_now(self._connection, self._zone, question))


def ask_once(connection: Connection, zone: str, question: ZoneQuestion, kind: type[T]) -> T:
    with closing(Asker(connection, zone)) as asker:
        return asker.ask(question, kind)
