"""What `repeats` says beyond the ledger: refusals of ids that were used again, and of faults."""

from collections import defaultdict
from collections.abc import Container

from schemas.digests import REUSED, digest_of
from schemas.inputs import OPERATOR, Input
from schemas.outputs import Decision
from schemas.releases import FORMAT
from streams.audit.findings import Violation
from streams.audit.ledger import LedgerAudit
from streams.audit.request_ids import RequestKey


class Repeats:
    def __init__(self) -> None:
        self._refusals: list[tuple[Decision, int, int]] = []
        """Each with its partition and its offset."""
        self._answered: defaultdict[RequestKey, set[int]] = defaultdict(set)
        """For each id, the digests of the answers that were given again."""
        self._refused: set[tuple[RequestKey, int]] = set()

    def take(self, decision: Decision, partition: int, offset: int) -> bool:
        """Returns whether it is the answer to its id, which the ledger must hold too."""
        key = decision.tenant, decision.request_id
        is_fault = decision.code == "internal_error" and decision.digest  # format 1 has no digest
        if decision.outcome == "rejected" and (decision.code == REUSED or is_fault):
            self._refusals.append((decision, partition, offset))
            self._refused.add((key, decision.digest))
            return False
        self._answered[key].add(decision.digest)
        return True

    def unfounded(self, ledger: LedgerAudit, first_sequence: int) -> Violation | None:
        """A refusal bears the sequence of the next event."""
        answers = ledger.answers
        for refusal, partition, offset in self._refusals:
            key, fault = (
                (refusal.tenant, refusal.request_id),
                answers.faults.get(refusal.sequence - 1),
            )
            if refusal.sequence <= first_sequence:
                continue
            if refusal.code == REUSED:
                is_founded = key in answers.answered or key in answers.waiting
            else:  # a wait that runs out during a fault has that for its final answer
                is_own = fault is not None and (fault.tenant, fault.request_id) == key
                is_founded = is_own or key in answers.answered
            if not is_founded:
                cause = f"the ledger has no ground for the refusal {refusal.code} of {key[1]!r}"
                return Violation("repeats", "repeats", partition, offset, cause)
        return None

    def misanswers(self, given: Input, waited: Container[int]) -> bool:
        """Whether the input's id had an answer given again, and nothing for this content."""
        key = getattr(given, "tenant", OPERATOR), given.request_id
        answered = self._answered.get(key)
        if not answered or any(digest >> 32 != FORMAT for digest in answered):
            return False
        content = digest_of(given)
        return not (content in answered or content in waited or (key, content) in self._refused)
