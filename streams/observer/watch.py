"""What the observer knows of one zone. No I/O: records go in, alerts and changed rows come out."""

import logging
from collections.abc import Iterable

import msgspec

from schemas.alerts import Alert
from schemas.binary import DecodeError
from schemas.codec import codec
from schemas.keys import key_of
from schemas.ledger import LedgerRecord
from schemas.reservations import Booking
from streams.audit.commits import Commit, Commits, jump_ahead
from streams.audit.safety import SafetyChecks
from streams.audit.start import Start
from streams.audit.zone import Zone
from streams.observer.checkpoints import Rows
from streams.observer.rows import WHOLE_ZONE, ChangedRows, encode, key_for, zone_from
from streams.observer.windows import Windows

log = logging.getLogger(__name__)

CLUSTERS, WINDOWS = TABLES = ("observer-clusters", "observer-windows")
RECENT_ALERTS = 100
AT_RISK = "reservation_at_risk"
_PROGRESS_KEY = key_for((WHOLE_ZONE, "progress"))


class Progress(msgspec.Struct):
    next_offset: int = 0
    sequence: int = 0
    time: float = 0.0
    alerts: int = 0
    """Violations only: a reservation at risk breaks no rule."""
    recent_alerts: list[Alert] = []
    checksum: int = 0
    is_ahead: bool = False
    """Whether the zone's clock was ahead of the broker's. One jump raises one alert."""
    at_risk: set[str] = set()
    """The keys of the reservations whose alert has been raised, until they have room again."""


def alert_key(alert: Alert) -> bytes:
    return f"{alert.offset}/{alert.sequence}/{alert.check}".encode()


def _checksum(zone: Zone) -> int:
    machines = sum(len(host.state) + sum(host.usable.values()) for host in zone.hosts.values())
    copies = sum(vm.generation for vm in zone.vms.values())
    copies += sum(remnant.generation + len(remnant.kind) for remnant in zone.remnants.all.values())
    copies += sum(note.vm.generation for note in zone.stranded.values())
    return (machines + copies + sum(s.sequence for s in zone.statuses.values())) % 2**63


class ZoneWatch:
    def __init__(
        self,
        name: str,
        cluster_rows: Iterable[tuple[bytes, bytes]] = (),
        window_rows: Iterable[tuple[bytes, bytes]] = (),
    ) -> None:
        self.name = name
        self.progress = Progress()
        self.zone = zone_from(self._apart_from_progress(cluster_rows))
        self.windows = Windows(self.zone, window_rows)
        self._changed = ChangedRows(self.zone)
        self._commits = Commits(self.progress.sequence, self.progress.time)
        self._found: list[tuple[str, int, str]] = []
        self._safety = SafetyChecks(self.zone, self._note)
        if self.progress.checksum != _checksum(self.zone):
            # Faust fences nobody: a process that wakes from a pause can write over its successor.
            log.warning("zone %s: the tables do not add up; reading the ledger again", name)
            self.progress = Progress()
            self.windows.clear()
            self.skip_to(Start())

    @property
    def between_commits(self) -> bool:
        return not self._commits.unfinished

    def follows_a_gap(self, offset: int, value: bytes | None) -> bool:
        """Whether events are missing before the record. One offset is only a commit's marker."""
        if offset <= self.progress.next_offset + 1:
            return False
        try:
            return codec(LedgerRecord).decode(value or b"").sequence > self._commits.sequence
        except DecodeError:
            return False

    def read(self, offset: int, value: bytes | None, stored_at: float = 0) -> list[Alert]:
        """A record that it has already seen changes nothing. `stored_at` is its Kafka timestamp."""
        progress = self.progress
        if offset < progress.next_offset:
            return []
        progress.next_offset = offset + 1
        try:
            record = codec(LedgerRecord).decode(value or b"")
        except DecodeError as error:
            return [self._alert("unreadable", str(error), offset, progress.sequence)]
        jump = jump_ahead(record, stored_at)
        clock = self._commits.step_back(record) or (None if progress.is_ahead else jump)
        progress.is_ahead = jump is not None
        faults = filter(None, (self._commits.discontinuity(record), clock))
        alerts = [self._alert(*fault, offset, record.sequence) for fault in faults]
        if commit := self._commits.add(offset, record):
            alerts += self._check(commit)
        return alerts

    def skip_to(self, start: Start) -> list[Alert]:
        """Goes on from a snapshot, when the ledger has been trimmed past what was seen."""
        progress, zone, alerts = self.progress, start.zone, []
        sequence, time = start.checkpoint.sequence, start.checkpoint.time
        if 0 < progress.sequence < sequence:
            message = (
                f"events {progress.sequence} to {sequence - 1} were trimmed before being checked"
            )
            alerts.append(
                self._alert("unobserved", message, progress.next_offset, progress.sequence)
            )
        progress.next_offset = start.checkpoint.ledger_offset + 1
        progress.sequence, progress.time = sequence, time
        self._changed.replace_zone(zone)
        self.zone = self.windows.zone = zone
        self._commits = Commits(sequence, time)
        self._safety = SafetyChecks(zone, self._note)
        return alerts

    def take_changed(self) -> dict[str, Rows]:
        """The rows to save. Call it only between commits."""
        clusters = self._changed.take()
        self.progress.checksum = _checksum(self.zone)
        clusters[_PROGRESS_KEY] = encode(self.progress)
        return {CLUSTERS: clusters, WINDOWS: self.windows.take_changed()}

    def _check(self, commit: Commit) -> list[Alert]:
        self.progress.sequence, self.progress.time = commit.end, commit.time
        if commit.format > self.zone.format:
            self._changed.replace_zone(self.zone)  # rows of format 1 are saved as they read now
        self._safety.begin_commit(commit)
        for entry in commit.entries:
            self._changed.note(entry)
            self.windows.note(entry)
            self._safety.apply(entry)
        self._safety.end_commit()
        found, self._found = self._found, []
        alerts = [
            self._alert(check, message, commit.offset_of(sequence), sequence)
            for check, sequence, message in found
        ]
        for offset, record in commit.records:
            for sequence, event in enumerate(record.events, record.sequence):
                if type(event) is Booking and (message := self._new_risk(event)):
                    alerts.append(self._alert(AT_RISK, message, offset, sequence))
        return alerts

    def _new_risk(self, booking: Booking) -> str:
        terms, known = booking.reservation, self.progress.at_risk
        key = key_of(booking.tenant, terms.reservation_id)
        if booking.state != "at_risk":
            known.discard(key)
        elif key not in known:
            known.add(key)
            return (
                f"reservation {terms.reservation_id!r} of tenant {booking.tenant!r} lacks room for "
                f"{booking.missing} of its {terms.count} VMs: {booking.reason}"
            )
        return ""

    def _note(self, check: str, sequence: int, message: str) -> None:
        self._found.append((check, sequence, message))

    def _alert(self, check: str, message: str, offset: int, sequence: int) -> Alert:
        progress = self.progress
        alert = Alert(self.name, check, message, offset, sequence, progress.time)
        progress.alerts += check != AT_RISK
        progress.recent_alerts = [*progress.recent_alerts[1 - RECENT_ALERTS :], alert]
        return alert

    def _apart_from_progress(
        self, rows: Iterable[tuple[bytes, bytes]]
    ) -> Iterable[tuple[bytes, bytes]]:
        for key, value in rows:
            if key == _PROGRESS_KEY:
                self.progress = msgspec.msgpack.decode(value, type=Progress)
            else:
                yield key, value
