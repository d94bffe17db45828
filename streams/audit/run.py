"""Audits one zone over Kafka."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import msgspec

from schemas.keys import key_of
from schemas.snapshots import Manifest
from state.layout import items_in
from streams.audit.findings import Broken, Violation
from streams.audit.inputs import INPUT_TOPICS, Inputs
from streams.audit.ledger import LedgerAudit
from streams.audit.outputs import Outputs
from streams.audit.published import Expected
from streams.audit.snapshots import difference_from
from streams.audit.start import read_start
from streams.connection import Connection
from streams.ledger import RECORDS_AT_A_TIME
from streams.reading import Message, TopicReader
from streams.snapshots import SnapshotBroken, read_snapshot, starting_points
from streams.topics import TOPICS

Progress = Callable[[str, int, int], None]
"""Takes a topic, the offsets of it that have been read, and how many it has."""

# A transaction's markers reach its topics one by one, so what is missing may yet appear.
_PAUSES = (0.2, 1.0)
_MESSAGES_BETWEEN_REPORTS = 4096


class AuditReport(msgspec.Struct):
    """After a violation, the counts are those of what had been read."""

    zone: str
    violation: Violation | None = None
    first_sequence: int = 0
    """Above 0 if the ledger has been trimmed: the audit then started from a snapshot."""
    events: int = 0
    outcomes: dict[str, int] = {}
    """Final answers, by outcome."""
    waiting: int = 0
    rejections_searched: int = 0
    """Rejections for lack of room, for which every machine was ruled out."""
    vms: int = 0
    machines: int = 0
    snapshots: int = 0
    inputs: int = 0
    """Input records that the zone has handled, repeats and unreadable ones too."""
    inputs_pending: int = 0
    dead_letters: int = 0
    seconds: float = 0.0


def audit_zone(
    connection: Connection, zone: str, *, settled: bool = False, progress: Progress | None = None
) -> AuditReport:
    """Stops at the first violation. The zone may be running. With `settled`, an input that the
    zone has not reached, or a request that still waits, is a violation too."""
    began = time.monotonic()
    with _no_collections(), ExitStack() as readers:
        run = _Run(connection, zone, readers, progress)
        try:
            run.check_outputs()
            run.check_inputs(settled)
        except Broken as broken:
            run.report.violation = broken.violation
    return msgspec.structs.replace(run.counted(), seconds=time.monotonic() - began)


@contextmanager
def _no_collections() -> Iterator[None]:
    """The audit keeps millions of objects that form no cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Run:
    def __init__(
        self, connection: Connection, zone: str, stack: ExitStack, progress: Progress | None
    ) -> None:
        self._connection, self._zone, self._stack, self._progress = (
            connection,
            zone,
            stack,
            progress,
        )
        self._readers: dict[str, TopicReader] = {}
        first, *later = starting_points(connection, zone)
        self._manifests = [manifest for manifest in later if manifest]
        start = read_start(connection, zone, first, with_answers=True)
        self._ledger = LedgerAudit(start)
        self._expected = Expected(start.checkpoint.sequence)
        self._inputs = Inputs(self._ledger)
        self.report = AuditReport(zone, first_sequence=start.checkpoint.sequence)
        self._open("ledger").start_at({0: start.checkpoint.ledger_offset + 1})

    def check_outputs(self) -> None:
        self._read_ledger()
        settled, busy = self._ledger.sequence, set[str]()
        outputs = Outputs(self._ledger, self._expected, self._zone)
        for topic in ("placements", "decisions", "repeats"):
            self._open(topic).start_at_first()

        def look() -> Violation | None:
            outputs.read_placements(self._messages("placements"))
            for topic in ("decisions", "repeats"):
                outputs.read_decisions(topic, self._messages(topic))
            self._read_ledger(busy)
            outputs.judge_ahead()
            expired = time.time() - int(TOPICS["decisions"].config["retention.ms"]) / 1000
            return outputs.first_missing(settled, busy, expired)

        _patiently(look)

    def check_inputs(self, settled: bool) -> None:
        inputs, waiting = self._inputs, self._ledger.answers.waiting
        for topic in INPUT_TOPICS:
            reader = self._open(topic)
            reader.start_at({p: inputs.first_offset(topic, p) for p in reader.partitions})
            inputs.read(topic, self._messages(topic), settled)
        if inputs.unmatched:
            fault = "its input is in none of the input topics"
            raise Broken(self._expected.at_event("as_sent", min(inputs.unmatched.values()), fault))
        letters = self._open("dead-letters").start_at_first()

        def look() -> Violation | None:
            inputs.read_dead_letters(self._messages("dead-letters"))
            some_expired = letters.bounds()[0] > 0
            return None if some_expired else inputs.first_without_letter()

        _patiently(look)
        for (tenant, request_id), waiter in waiting.items() if settled else ():
            fault = f"request {request_id!r} of tenant {tenant!r} still waits"
            raise Broken(self._expected.at_event("one_answer", waiter.sequence, fault))

    def counted(self) -> AuditReport:
        ledger, inputs = self._ledger, self._inputs
        return msgspec.structs.replace(
            self.report,
            events=ledger.sequence - self.report.first_sequence,
            outcomes=dict(sorted(ledger.answers.outcomes.items())),
            waiting=len(ledger.answers.waiting),
            rejections_searched=ledger.answers.rejections.searched,
            vms=len(ledger.zone.vms),
            machines=len(ledger.zone.hosts),
            inputs=inputs.handled,
            inputs_pending=inputs.pending,
            dead_letters=inputs.dead_letters,
        )

    def _open(self, topic: str) -> TopicReader:
        reader = self._stack.enter_context(TopicReader(self._connection, self._zone, topic))
        return self._readers.setdefault(topic, reader)

    def _messages(
        self, topic: str, at_a_time: int = _MESSAGES_BETWEEN_REPORTS
    ) -> Iterator[Message]:
        reader = self._readers[topic]
        messages = reader.to_end(at_a_time)
        if self._progress is None:
            return messages
        return _reported(messages, reader, topic, at_a_time, self._progress)

    def _read_ledger(self, changed: set[str] | None = None) -> None:
        end = self._readers["ledger"].bounds()[1]
        for message in self._messages("ledger", RECORDS_AT_A_TIME):
            commit = self._ledger.read(message.offset(), message.value())
            if commit is None:
                continue
            self._expected.note(commit)
            self._inputs.note(commit)
            if changed is not None:
                vms = (change for entry in commit.entries for _, change in entry.changes)
                changed.update(key_of(change.tenant, change.vm.vm_id) for change in vms)
            manifests = self._manifests
            while manifests and manifests[0].checkpoint.ledger_offset <= commit.last_offset:
                self._check_snapshot(manifests.pop(0), commit.last_offset)
        self._ledger.check_end(end)

    def _check_snapshot(self, manifest: Manifest, offset: int) -> None:
        if manifest.checkpoint.ledger_offset != offset:
            return  # of an empty ledger, or of the point that the audit started from
        try:
            entries = read_snapshot(self._connection, self._zone, manifest)
            difference = difference_from(self._ledger, items_in(entries))
        except (SnapshotBroken, ValueError) as error:
            difference = str(error)
        if difference:
            fault = f"in the snapshot taken at ledger offset {offset}, {difference}"
            raise Broken(Violation("snapshot", "snapshots", 0, manifest.first_offset, fault))
        self.report.snapshots += 1


def _patiently(look: Callable[[], Violation | None]) -> None:
    pauses = list(_PAUSES)
    while violation := look():
        if not pauses:
            raise Broken(violation)
        time.sleep(pauses.pop(0))


def _reported(
    messages: Iterator[Message], reader: TopicReader, topic: str, every: int, progress: Progress
) -> Iterator[Message]:
    bounds = {partition: reader.bounds(partition) for partition in reader.partitions}
    total, done = sum(end - first for first, end in bounds.values()), dict.fromkeys(bounds, 0)
    for count, message in enumerate(messages):
        if not count % every:
            done[message.partition()] = message.offset() - bounds[message.partition()][0]
            progress(topic, min(sum(done.values()), total), total)
        yield message
