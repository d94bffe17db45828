"""What has been decided since the last commit."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from schemas.columns import Columns
from schemas.ledger import Event, Verdict, VmChange
from schemas.outputs import Decision


class Run(NamedTuple):
    """Plain requests in a row. Each has a key, a verdict, the change after it, and a decision."""

    keys: list[str]
    verdicts: Columns[Verdict]
    changes: Columns[VmChange]
    decisions: Columns[Decision]


class Stretch(NamedTuple):
    """All that lies between two runs."""

    sequence: int
    events: list[Event]
    decisions: dict[str, Decision]


class Batch:
    __slots__ = ("_runs", "decisions", "events", "faults", "in_runs", "repeats", "sequence")

    def __init__(self, sequence: int) -> None:
        self.sequence = sequence
        """That of the first event."""
        self.events: list[Event] = []
        """Like `decisions`, it lacks those of any run that is kept as columns."""
        self.decisions: dict[str, Decision] = {}
        self.repeats: list[Decision] = []
        """Earlier answers that have been asked for again, and refusals that are not remembered."""
        self.faults: list[Exception] = []
        """Commit a batch that has any only after a check that the process is sound."""
        self.in_runs: dict[str, int] = {}
        """For each key of a run that is kept, the sequence of its verdict."""
        self._runs: list[tuple[int, int, Run]] = []
        """Each with the numbers of events and of decisions before it."""

    def keep(self, run: Run) -> None:
        self._runs.append((len(self.events), len(self.decisions), run))
        self.in_runs.update(zip(run.keys, run.decisions["sequence"], strict=True))

    def answer_to(self, key: str) -> Decision | None:
        if (sequence := self.in_runs.get(key)) is None:
            return self.decisions.get(key)
        kept = (run.decisions for _, _, run in reversed(self._runs))
        decisions = next(each for each in kept if each["sequence"][0] <= sequence)
        return decisions.records[int(sequence - decisions["sequence"][0]) // 2]

    def parts(self) -> Iterator[Run | Stretch]:
        """The whole batch, in order."""
        sequence, first, answered, decisions = self.sequence, 0, 0, iter(self.decisions.items())
        for end, count, run in self._runs:
            if end > first:
                own = dict(islice(decisions, count - answered))
                yield Stretch(sequence, self.events[first:end], own)
            yield run
            sequence, first, answered = run.decisions["sequence"][-1] + 2, end, count
        if first < len(self.events):
            own = dict(decisions) if first else self.decisions
            yield Stretch(sequence, self.events[first:], own)
