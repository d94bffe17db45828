"""Gathers ledger records into commits, and a commit's events into entries: one for each verdict."""

from bisect import bisect_right
from itertools import pairwise

from msgspec import Struct

from schemas.hosts import MachineStatus
from schemas.ledger import (
    MAX_SKEW_SECONDS,
    Cleared,
    Fault,
    Held,
    LedgerRecord,
    Position,
    Remnant,
    Seated,
    Stranded,
    Verdict,
    VmChange,
)
from schemas.model import Resources
from schemas.reservations import Booking, Earmark
from schemas.settings import Setting
from streams.audit.findings import Finding

Note = Remnant | Cleared | MachineStatus | Stranded | Setting | Fault | Seated

# A leader checks its clock against one broker, and another may stamp the ledger.
_MOST_AHEAD_SECONDS = 2 * MAX_SKEW_SECONDS


class Entry(Struct, gc=False):
    """A verdict with the events that are its own."""

    verdict: Verdict
    sequence: int
    time: float
    changes: list[tuple[int, VmChange]] = []
    """Each with its sequence."""
    holds: tuple[Held, ...] = ()
    notes: list[tuple[int, Note]] = []
    promises: list[tuple[int, Booking | Earmark]] = []
    """They are mostly not its own: earmarks shift ahead of the verdict that needs their room."""
    before_removal_of: str = ""
    """The machine that the next verdict removes. What remains on it is cleared ahead of that."""
    before_placing: VmChange | None = None
    """The one VM that the next verdict places, if this entry ends by clearing a copy for it."""
    resized_from: Resources | None = None
    """For a resize: the VM's size until then, once the ledger's checks have looked it up."""


class Commit:
    def __init__(self, records: list[tuple[int, LedgerRecord]]) -> None:
        """Each record comes with its offset."""
        self.records = records
        self.last_offset, last = records[-1]
        self.time, self.format = last.time, last.format
        self.end = last.sequence + len(last.events)
        """The sequence of the next event."""
        self.positions: tuple[Position, ...] = last.positions
        self.entries: list[Entry] = []
        # What comes before the commit's first verdict is filed under one that says nothing.
        first, has_notes = records[0][1], False
        entry = headless = Entry(Verdict("", "", "", "applied"), first.sequence, first.time)
        for _, record in records:
            for sequence, event in enumerate(record.events, record.sequence):
                if type(event) is Verdict:
                    entry = Entry(event, sequence, record.time)
                    self.entries.append(entry)
                elif type(event) is VmChange:
                    entry.changes.append((sequence, event))
                elif type(event) is Held:
                    entry.holds += (event,)
                elif isinstance(event, Note):
                    entry.notes.append((sequence, event))
                    has_notes = True
                elif isinstance(event, Booking | Earmark):
                    entry.promises.append((sequence, event))
        if headless.changes or headless.holds or headless.notes or headless.promises:
            self.entries.insert(0, headless)
        for entry, following in pairwise(self.entries if has_notes else ()):
            if (following.verdict.op, following.verdict.outcome) == ("remove", "applied"):
                entry.before_removal_of = getattr(following.verdict.input, "machine_id", "")
            elif entry.notes and [change.cause for _, change in following.changes] == ["placed"]:
                sequence, note = entry.notes[-1]
                if type(note) is Cleared and sequence == following.sequence - 1:
                    entry.before_placing = following.changes[0][1]

    def offset_of(self, sequence: int) -> int:
        index = bisect_right(self.records, sequence, key=lambda item: item[1].sequence)
        return self.records[max(index - 1, 0)][0]


class Commits:
    def __init__(self, sequence: int = 0, time: float = 0.0) -> None:
        self.sequence, self.time = sequence, time
        """Where the records so far end."""
        self.unfinished: list[tuple[int, LedgerRecord]] = []

    def discontinuity(self, record: LedgerRecord) -> Finding:
        """The check by which the record cannot be the next one, and why."""
        if record.sequence != self.sequence:
            fault = "are missing" if record.sequence > self.sequence else "come twice"
            return (
                "sequence",
                f"it starts at {record.sequence}, not {self.sequence}: events {fault}",
            )
        return None

    def step_back(self, record: LedgerRecord) -> Finding:
        """The ledger reads on after it, since that is how a zone undoes a jump."""
        if not record.time >= self.time:  # NaN fails this too
            return "time", f"the clock goes back from {self.time} to {record.time}"
        return None

    def add(self, offset: int, record: LedgerRecord) -> Commit | None:
        """Returns the commit that the record ends, if it ends one."""
        self.sequence, self.time = record.sequence + len(record.events), record.time
        self.unfinished.append((offset, record))
        if not record.ends_commit:
            return None
        records, self.unfinished = self.unfinished, []
        return Commit(records)


def jump_ahead(record: LedgerRecord, stored_at: float) -> Finding:
    """`stored_at` is the record's Kafka timestamp in seconds, and not above 0 if it has none.

    A time that lies behind is no finding: a ledger that is restored gets new timestamps.
    """
    if stored_at > 0 and (ahead := record.time - stored_at) > _MOST_AHEAD_SECONDS:
        return "time", f"the zone's clock jumps {ahead:,.0f} s ahead of the broker's"
    return None
