"""What the other topics must hold, by the ledger."""

from array import array
from bisect import bisect_right
from typing import Any, cast

from schemas.codec import HEADER_BYTES, codec, header_of
from schemas.compiler import Compiled
from schemas.export import Derivation
from schemas.inputs import Request
from schemas.ledger import LedgerRecord
from streams.audit import digests
from streams.audit.commits import Commit
from streams.audit.findings import Violation
from streams.audit.start import Start


class _Tapped(Compiled):
    """Digests each request as it is read, which saves encoding it again."""

    def __init__(self) -> None:
        derived = Derivation(LedgerRecord)
        self.header = header_of(derived.schema)
        self.digests: dict[int, int] = {}
        """By the id of the object."""
        super().__init__(derived.schema, derived.types)
        read, header, found = self._scope["read_Request"], codec(Request).header, self.digests
        of_input = digests.of_input

        def read_request(data: bytes, at: int) -> tuple[Any, int]:
            request, end = read(data, at)
            found[id(request)] = of_input(header + data[at:end])
            return request, end

        self._scope["read_Request"] = read_request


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
        self._read_before = {(w.request.tenant, w.request.request_id) for w in start.waiters}
        self._tapped = _Tapped()

    def decode(self, value: bytes) -> LedgerRecord:
        """As the codec does, which is left to read older schemas and to word errors."""
        if value.startswith(self._tapped.header):
            try:
                record, end = self._tapped.read(value, HEADER_BYTES)
                if end == len(value):
                    return cast(LedgerRecord, record)
            except Exception:
                self._tapped.digests.clear()
        return codec(LedgerRecord).decode(value)

    def note(self, commit: Commit) -> None:
        outputs, inputs, first = self.outputs, self.inputs, self.first_sequence
        tapped, of_change, of_verdict = self._tapped.digests, digests.of_change, digests.of_verdict
        for column in (outputs, inputs):
            column.frombytes(bytes(column.itemsize * (commit.end - first - len(column))))
        for entry in commit.entries:
            verdict, vms = entry.verdict, []
            for sequence, change in entry.changes:
                outputs[sequence - first] = of_change(change, entry.time)
                if change.cause != "preempted":
                    vms.append((change.vm.vm_id, change.machine_id or change.previous_machine_id))
            if verdict.request_id and verdict.outcome != "waiting":
                outputs[entry.sequence - first] = of_verdict(entry, vms)
            if (given := verdict.input) is None or (
                self._read_before and (verdict.tenant, verdict.request_id) in self._read_before
            ):
                continue
            digest = tapped.get(id(given)) or digests.of_input(codec(type(given)).encode(given))
            inputs[entry.sequence - first] = digest
        tapped.clear()
        self.commit_ends.append(commit.end)
        self.commit_offsets.append(commit.last_offset)
        self.commit_times.append(commit.time)

    def at_event(self, check: str, sequence: int, fault: str) -> Violation:
        """Blames the last record of the event's commit."""
        commit = bisect_right(self.commit_ends, sequence)
        offset = self.commit_offsets[commit] if self.commit_offsets else 0
        return Violation(check, "ledger", 0, offset, fault, sequence)
