"""What the other topics must hold, by the ledger."""

from array import array
from bisect import bisect_right

import numpy as np

from schemas.codec import codec
from schemas.digests import digest_of
from schemas.hosts import MachineStatus
from schemas.inputs import Request
from schemas.ledger import Remnant
from streams.audit import digests
from streams.audit.commits import Commit, Entry
from streams.audit.findings import Violation
from streams.audit.start import Start


class Expected:
    """Some bytes for each event, where the records themselves would take hundreds."""

    def __init__(self, start: Start) -> None:
        self.first_sequence = start.checkpoint.sequence
        self.outputs = array("I")
        """For each event, the digest of the record that it publishes, or 0."""
        self.inputs = array("Q")
        """For each event, the digest of the input that it answers, or 0."""
        self.commit_ends = array("q")
        self.commit_offsets = array("q")
        self.commit_times = array("d")
        self.stop_orders = array("q")
        """The sequence of each."""
        self.last_statuses: dict[str, int] = {}
        """For each machine, the sequence of its latest."""
        self.waited = {digest_of(waiter.request) for waiter in start.waiters}
        """The content of each request that has waited. A retry of one gets no answer of its own."""
        self._not_sent = {(w.request.tenant, w.request.request_id) for w in start.waiters}
        """Waiting requests that are Berth's own, or were read before the snapshot."""

    def note(self, commit: Commit) -> None:
        outputs, inputs, first = self.outputs, self.inputs, self.first_sequence
        of_change, of_verdict = digests.of_change, digests.of_verdict
        requests: dict[int, Request] = {}
        not_sent = self._not_sent
        for column in (outputs, inputs):
            column.frombytes(bytes(column.itemsize * (commit.end - first - len(column))))
        for entry in commit.entries:
            verdict, event, time, vms = entry.verdict, entry.sequence - first, entry.time, []
            for sequence, change in entry.changes:
                outputs[sequence - first] = of_change(change, time)
                if change.cause != "preempted":
                    vms.append((change.vm.vm_id, change.machine_id or change.previous_machine_id))
            if entry.notes:
                self._note_notes(entry)
            given = verdict.input
            if verdict.outcome == "waiting":
                if verdict.code == "failover":
                    not_sent.add((verdict.tenant, verdict.request_id))
                elif given:
                    self.waited.add(digest_of(given))
            elif verdict.request_id:
                outputs[event] = of_verdict(verdict, vms, time)
            if given is None or (not_sent and (verdict.tenant, verdict.request_id) in not_sent):
                continue
            if type(given) is Request:
                requests[event] = given
            else:
                inputs[event] = digests.of_input(codec(type(given)).encode(given))
        values = codec(Request).encode_all(list(requests.values()))
        np.frombuffer(inputs, np.uint64)[list(requests)] = digests.of_inputs(values)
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
