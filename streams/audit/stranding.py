"""A stranded VM stays on record as it was, until it is placed, deleted or out of time."""

from msgspec.structs import replace

from schemas.ledger import Stranded, VmChange
from streams.audit.commits import Entry
from streams.audit.findings import Finding, Report, about
from streams.audit.hosts import VmKey
from streams.audit.terms import let_go
from streams.audit.zone import Zone


class StrandingChecks:
    """Format 1 kept no such record: there the VM was gone, and only a request was left."""

    def __init__(self, zone: Zone, report: Report) -> None:
        self._zone, self._report = zone, report
        self._owed: dict[VmKey, VmChange] = {}
        """Those that this commit has stranded, and has yet to put on record."""

    def note_stranding(self, change: VmChange) -> None:
        if self._zone.format > 1:
            self._owed[change.tenant, change.vm.vm_id] = change

    def check_note(self, entry: Entry, sequence: int, note: Stranded) -> None:
        """Call it before the zone has the event."""
        key = note.vm.tenant, note.vm.vm.vm_id
        if change := self._owed.pop(key, None):
            fault = self._in_first_note(entry, note, change)
        elif known := self._zone.stranded.get(key):
            forgiven = replace(known, vm=replace(known.vm, failed_on=()), retry_at=None)
            is_due = known.retry_at is not None and entry.time >= known.retry_at
            is_let_go = known.vm.vm.reservation and note == replace(known, vm=let_go(known.vm))
            is_sound = is_let_go or (is_due and note == forgiven)
            fault = "" if is_sound else self._in_renewal(entry, note, known)
        elif self._zone.is_upgrading and key not in self._zone.vms:
            fault = self._in_deadline(note, least=0)
        else:
            fault = "is on record as stranded, but was not"
        if fault:
            self._report("failover", sequence, about(note.vm, fault))

    def end_commit(self) -> None:
        while self._owed:
            vm = self._owed.popitem()[1]
            self._report("failover", vm.generation - 1, about(vm, "is stranded, and forgotten"))

    def _in_first_note(self, entry: Entry, note: Stranded, change: VmChange) -> str:
        if note.vm != change:
            return "is on record as another VM than was stranded"
        if change.failed_on and note.retry_at is None:
            return "is never to be tried again where it failed to start"
        return self._in_deadline(
            note, entry.time + (self._zone.settings.failover_wait_seconds or 0)
        )

    def _in_renewal(self, entry: Entry, note: Stranded, known: Stranded) -> str:
        is_asked = getattr(entry.verdict.input, "name", "") == "failover_wait_seconds"
        if (
            not is_asked
            or known.deadline is None
            or replace(note, deadline=known.deadline) != known
        ):
            return "changes while it is stranded"
        return self._in_deadline(note, least=known.deadline)

    def _in_deadline(self, note: Stranded, least: float) -> str:
        if note.deadline is None:
            return ""
        is_early = self._zone.settings.failover_wait_seconds is None or note.deadline < least
        return "is to be given up sooner than failover_wait_seconds allows" if is_early else ""


def fault_in_sequel(zone: Zone, entry: Entry, change: VmChange, stranded: Stranded) -> Finding:
    """For the next change of a VM that is stranded."""
    vm, cause = stranded.vm, change.cause
    if cause not in ("placed", "released", "lost") or change.previous_machine_id:
        return "continuity", f"is {cause} as if it had a machine, but is stranded"
    if cause != "released" and entry.verdict.request_id != stranded.request_id:
        return "continuity", f"is stranded, and is {cause} by another request than its own"
    if identity_of(change) != identity_of(vm) or change.unstarted > vm.unstarted:
        return "continuity", f"is {cause} as another VM than was stranded"
    if cause == "lost" and (stranded.deadline is None or entry.time < stranded.deadline):
        return "failover", "is lost, but its wait has not run out"
    if cause == "placed" and vm.failed_on:
        if change.machine_id in vm.failed_on or not {*vm.failed_on} <= {*change.failed_on}:
            return "start_attempts", f"forgets that it failed to start on {sorted(vm.failed_on)}"
        if len(vm.failed_on) >= zone.settings.start_attempts:
            return "start_attempts", f"gets no pause after failing on {len(vm.failed_on)} machines"
    return None


def identity_of(change: VmChange) -> object:
    """What no failure may change."""
    return change.vm, change.request_id, change.priority, change.created, change.ganged
