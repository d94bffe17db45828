"""What the other topics must hold, by the ledger."""

from array import array
from bisect import bisect_right

from schemas.digests import digest_of
from schemas.hosts import MachineStatus
from schemas.ledger import Remnant
from schemas.reservations import GONE, Booking
from streams.audit import digests
from streams.audit.commits import Commit, Entry
from streams.audit.findings import Violation
from streams.audit.promises.bookings import BookingKey, key_of_booking
from streams.audit.skimming.outline import Column
from streams.audit.start import Start


class Expected:
    """Some bytes for each event, where the records themselves would take hundreds."""

    def __init__(self, start: Start) -> None:
        self.first_sequence = start.checkpoint.sequence
        self.outputs = array("q")
        """For each event, the digest of the record that it publishes, or 0."""
        self.inputs = array("q")
        """For each event, the digest of the input that it answers, or 0."""
        self.commit_ends = array("q")
        self.commit_offsets = array("q")
        self.commit_times = array("d")
        self.stop_orders = array("q")
        """The sequence of each."""
        self.last_statuses: dict[str, int] = {}
        """For each machine, the sequence of its latest."""
        self.last_bookings: dict[BookingKey, tuple[int, bool]] = {}
        """For each reservation, the sequence of its latest, and whether it is gone."""
        self.waited = {digest_of(waiter.request) for waiter in start.waiters}
        """The content of each request that has waited. A retry of one gets no answer of its own."""
        self._not_sent = {(w.request.tenant, w.request.request_id) for w in start.waiters}
        """Waiting requests that are Berth's own, or were read before the snapshot."""

    def extend(self, outputs: Column, inputs: Column) -> None:
        """Takes the digests that the next events call for. Their commits are noted afterwards."""
        self.outputs.frombytes(outputs.tobytes())
        self.inputs.frombytes(inputs.tobytes())

    def note(self, commit: Commit) -> None:
        not_sent = self._not_sent
        for entry in commit.entries:
            verdict = entry.verdict
            if entry.notes:
                self._note_notes(entry)
            for sequence, event in entry.promises:
                if type(event) is Booking:
                    self.outputs[sequence - self.first_sequence] = digests.of_booking(event)
                    self.last_bookings[key_of_booking(event)] = sequence, event.state in GONE
            if verdict.outcome == "waiting":
                if verdict.code == "failover":
                    not_sent.add((verdict.tenant, verdict.request_id))
                elif verdict.input:
                    self.waited.add(digest_of(verdict.input))
            if not_sent and (verdict.tenant, verdict.request_id) in not_sent:
                self.inputs[entry.sequence - self.first_sequence] = 0
        self.commit_ends.append(commit.end)
        self.commit_offsets.append(commit.last_offset)
        self.commit_times.append(commit.time)

    def _note_notes(self, entry: Entry) -> None:
        for sequence, note in entry.notes:
            if type(note) is MachineStatus:
                self.outputs[sequence - self.first_sequence] = digests.of_status(note)
                self.last_statuses[note.machine_id] = sequence
            elif type(note) is Remnant and note.kind == "stopping":
                self.outputs[sequence - self.first_sequence] = digests.of_remnant(note, entry.time)
                self.stop_orders.append(sequence)

    def first_since(self, time: float) -> int:
        """The sequence of the first event after that time."""
        older = bisect_right(self.commit_times, time)
        return self.commit_ends[older - 1] if older else self.first_sequence

    def at_event(self, check: str, sequence: int, fault: str) -> Violation:
        """Blames the last record of the event's commit."""
        commit = bisect_right(self.commit_ends, sequence)
        offset = self.commit_offsets[commit] if self.commit_offsets else 0
        return Violation(check, "ledger", 0, offset, fault, sequence)
