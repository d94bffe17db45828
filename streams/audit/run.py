"""Audits one zone over Kafka."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile

import msgspec

from schemas.keys import key_of
from schemas.ledger import Fault
from schemas.snapshots import Manifest
from state.layout import ANSWERS, items_in
from streams.audit.expected import Expected
from streams.audit.feed import Feed
from streams.audit.findings import Broken, Violation
from streams.audit.gathering import OUTPUT_TOPICS, Gathered
from streams.audit.inherited import Flaw
from streams.audit.inputs import Inputs
from streams.audit.ledger import LedgerAudit
from streams.audit.outputs import Outputs
from streams.audit.second_process import gathering
from streams.audit.snapshots import difference_from
from streams.audit.start import read_start
from streams.kafka.connection import Connection
from streams.kafka.reading import TopicReader
from streams.ledger.commits import RECORDS_AT_A_TIME
from streams.ledger.snapshots import SnapshotBroken, read_snapshot, starting_points

Progress = Callable[[int, int], None]
"""Takes how many of the ledger's offsets have been read, and how many it has."""

# A transaction's markers reach its topics one by one, so what one lacks may yet appear.
_PAUSES = (0.2, 1.0)
_WORTH_A_PROCESS = 30_000
"""Offsets of `decisions`."""
_FAULTS_LISTED = 100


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
    moves: int = 0
    """In flight."""
    unconfirmed_stops: int = 0
    inherited: list[Flaw] = []
    """Overfull machines and broken groups that were adopted so, and still are."""
    snapshots: int = 0
    inputs: int = 0
    """Input records that the zone has handled, repeats and unreadable ones too."""
    inputs_pending: int = 0
    dead_letters: int = 0
    seconds: float = 0.0
    stranded: int = 0
    """VMs that wait for a machine. They count in neither `vms` nor `waiting`."""
    faults: int = 0
    """Inputs on which Berth failed, and so decided nothing."""
    last_faults: list[Fault] = []
    reservations: int = 0
    """Those that have yet to end."""
    reservations_at_risk: int = 0
    admissions: int = 0
    """Creates, resizes and reservations that had to leave the zone its failover headroom."""
    admissions_examined: int = 0
    """Those for which failures were played out. In a large zone they are a sample."""


def audit_zone(
    connection: Connection,
    zone: str,
    *,
    settled: bool = False,
    progress: Progress = lambda *_: None,
) -> AuditReport:
    """Stops at the first violation. The zone may be running. With `settled`, an input that the
    zone has not reached, a request that still waits, or an unfinished failover is one too."""
    began = time.monotonic()
    with _no_collections(), TopicReader(connection, zone, "ledger") as ledger:
        run = _Run(connection, zone, ledger, progress)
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
            # This makes them old. Else the very next collection would visit them all.
            gc.freeze()
            gc.unfreeze()
            gc.enable()


class _Run:
    def __init__(
        self, connection: Connection, zone: str, reader: TopicReader, progress: Progress
    ) -> None:
        self._connection, self._zone, self._progress = connection, zone, progress
        first, *later = starting_points(connection, zone)
        self._manifests = [manifest for manifest in later if manifest]
        start = read_start(connection, zone, first, with_answers=True)
        self._first_offset = start.checkpoint.ledger_offset + 1
        self._reader = reader.start_at({0: self._first_offset})
        self._ledger, self._expected = LedgerAudit(start), Expected(start)
        self._inputs = Inputs(connection, zone, self._ledger)
        self._gathered = Gathered(zone, self._ledger.handled())
        self.report = AuditReport(zone, first_sequence=start.checkpoint.sequence)
        self._settled_offset = reader.bounds()[1]
        self._feed = Feed(self._ledger, self._expected, whole_from=self._settled_offset)
        self._settled_sequence = start.checkpoint.sequence
        """How far the ledger went when the audit began."""
        self._settled_positions = self._ledger.handled()
        self._busy: set[str] = set()
        """The VMs that have changed since."""

    def check_outputs(self) -> None:
        with TopicReader(self._connection, self._zone, "decisions") as decisions:
            first, end = decisions.bounds()
        with gathering(self._connection, self._gathered, end - first > _WORTH_A_PROCESS) as result:
            self._read_ledger()
            self._gathered = result()

        def look(again: bool) -> Violation | None:
            self._gathered.read_on(self._connection, OUTPUT_TOPICS if again else ())
            self._read_ledger()
            outputs = Outputs(self._ledger, self._expected, self._gathered)
            return outputs.first_violation(self._settled_sequence, self._busy, time.time())

        _patiently(look)

    def check_inputs(self, settled: bool) -> None:
        inputs, waiting = self._inputs, self._ledger.answers.waiting
        self._gathered.read_on(self._connection, self._gathered.behind(self._ledger.positions))
        with TopicReader(self._connection, self._zone, "repeats") as repeats:
            is_whole = not any(repeats.bounds(partition)[0] for partition in repeats.partitions)
        repeated = self._settled_positions if is_whole else {}
        inputs.compare(self._gathered, self._expected, settled, repeated)
        with TopicReader(self._connection, self._zone, "dead-letters") as letters:
            some_expired = letters.start_at_first().bounds()[0] > 0

            def look(_: bool) -> Violation | None:
                inputs.read_dead_letters(letters.to_end())
                return None if some_expired else inputs.first_without_letter()

            _patiently(look)
        for (tenant, request_id), waiter in waiting.items() if settled else ():
            if not waiter.stranded:
                fault = f"request {request_id!r} of tenant {tenant!r} still waits"
                raise Broken(self._expected.at_event("one_answer", waiter.sequence, fault))
        if settled and (fault := self._ledger.unfinished_failover()):
            raise Broken(self._expected.at_event("failover", self._ledger.sequence - 1, fault))

    def counted(self) -> AuditReport:
        ledger, inputs = self._ledger, self._inputs
        return msgspec.structs.replace(
            self.report,
            events=ledger.sequence - self.report.first_sequence,
            outcomes=dict(sorted(ledger.answers.outcomes.items())),
            waiting=sum(not waiter.stranded for waiter in ledger.answers.waiting.values()),
            rejections_searched=ledger.answers.rejections.searched,
            vms=len(ledger.zone.vms),
            machines=len(ledger.zone.hosts),
            moves=len(ledger.zone.remnants.moves),
            unconfirmed_stops=sum(r.kind == "stopping" for r in ledger.zone.remnants.all.values()),
            inherited=ledger.inherited.standing(),
            inputs=inputs.handled,
            inputs_pending=inputs.pending,
            dead_letters=len(inputs.unreadable),
            stranded=len(ledger.zone.stranded),
            faults=len(ledger.answers.faults),
            last_faults=list(ledger.answers.faults.values())[-_FAULTS_LISTED:],
            reservations=sum(promised.is_open for promised in ledger.bookings.all.values()),
            reservations_at_risk=len(ledger.bookings.at_risk),
            admissions=ledger.headroom.admissions,
            admissions_examined=ledger.headroom.examined,
        )

    def _read_ledger(self) -> None:
        first, end, manifests = self._first_offset, self._reader.bounds()[1], self._manifests
        for commit in self._feed.commits(self._reader.to_end(RECORDS_AT_A_TIME), end):
            self._progress(min(commit.last_offset, end) - first, end - first)
            if commit.last_offset < self._settled_offset:
                self._settled_sequence = commit.end
                self._settled_positions = self._ledger.handled()
            else:
                changes = (change for entry in commit.entries for _, change in entry.changes)
                self._busy.update(key_of(change.tenant, change.vm.vm_id) for change in changes)
            while manifests and manifests[0].checkpoint.ledger_offset <= commit.last_offset:
                self._check_snapshot(manifests.pop(0), commit.last_offset)

    def _check_snapshot(self, manifest: Manifest, offset: int) -> None:
        if manifest.checkpoint.ledger_offset != offset:
            return  # of an empty ledger, or of the point that the audit started from
        try:
            entries = read_snapshot(self._connection, self._zone, manifest)
            state = takewhile(lambda entry: entry[0] < ANSWERS, entries)
            difference = difference_from(self._ledger, items_in(state))
        except (SnapshotBroken, ValueError) as error:
            difference = str(error)
        if difference:
            fault = f"in the snapshot taken at ledger offset {offset}, {difference}"
            raise Broken(Violation("snapshot", "snapshots", 0, manifest.first_offset, fault))
        self.report.snapshots += 1


def _patiently(look: Callable[[bool], Violation | None]) -> None:
    pauses = list(_PAUSES)
    while violation := look(len(pauses) < len(_PAUSES)):
        if not pauses:
            raise Broken(violation)
        time.sleep(pauses.pop(0))
