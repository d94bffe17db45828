"""Every check that needs only the ledger."""

from schemas.deferrals import Deferrals
from schemas.inputs import RESERVATION_OPS
from schemas.ledger import LedgerRecord, Position
from streams.audit.answers import AnswerChecks
from streams.audit.commits import Commit, Commits, Entry, jump_ahead
from streams.audit.findings import Broken, Violation, about
from streams.audit.inherited import STATES_FACTS, Inherited
from streams.audit.plain import PlainEntries, PlainRun
from streams.audit.promises.headroom import HeadroomChecks
from streams.audit.promises.reservations import ReservationChecks
from streams.audit.safety import SafetyChecks
from streams.audit.start import Start
from streams.audit.terms import on_failure


class LedgerAudit:
    """Takes the ledger's records in order, and raises Broken at the first that is wrong."""

    def __init__(self, start: Start) -> None:
        checkpoint = start.checkpoint
        self.zone = start.zone
        """Its totals by cluster and by kind are not kept up."""
        self.commits = Commits(checkpoint.sequence, checkpoint.time)
        self.sequence = checkpoint.sequence
        """How many events have been checked."""
        self.positions: dict[tuple[str, int], int] = {
            (position.source, position.partition): position.offset
            for position in checkpoint.positions
        }
        self.deferrals = Deferrals(checkpoint.positions)
        self.positions_in_format_1 = self.handled()
        """How far inputs were handled under those rules, or before the start."""
        self.answers = AnswerChecks(start, self._note)
        self.inherited = Inherited(self.zone)
        self._safety = SafetyChecks(self.zone, self._note, checkpoint.last_hour)
        self.bookings = start.bookings
        self._reservations = ReservationChecks(start, self.answers, self._note)
        self.headroom = HeadroomChecks(start, self.answers, self._note)
        self._plain = PlainEntries(start, self._safety, self.answers)
        self._runs: list[PlainRun] = []
        self._found: list[tuple[str, int, str]] = []

    def check(self, offset: int, record: LedgerRecord, stored_at: float = 0) -> Commit | None:
        """Returns the commit that the record ends, if it ends one."""
        commits = self.commits
        if fault := (
            commits.discontinuity(record)
            or commits.step_back(record)
            or jump_ahead(record, stored_at)
        ):
            raise Broken(Violation(fault[0], "ledger", 0, offset, fault[1]))
        commit = commits.add(offset, record)
        if commit is not None:
            self._check_commit(commit)
            self._check_positions(commit)
            self.sequence = commit.end
        return commit

    @property
    def has_short_way(self) -> bool:
        """Whether plain entries are worth telling from the others."""
        return self._plain.is_open

    def pass_over(self, run: PlainRun) -> None:
        """It comes between two parts of a record, and is checked with the rest of its commit."""
        self._runs.append(run)
        self.commits.sequence = run.end

    def handled(self) -> dict[tuple[str, int], int]:
        """The offsets up to which no input is deferred."""
        return self.deferrals.handled(self.positions)

    def check_end(self, end: int) -> None:
        """A commit is one transaction, so the end of what is committed never falls inside one."""
        if self.commits.unfinished and self.commits.unfinished[0][0] < end:
            offset = self.commits.unfinished[-1][0]
            raise Broken(Violation("sequence", "ledger", 0, offset, "its commit never ends"))

    def unfinished_failover(self) -> str:
        """Names a VM that is down, though it need not be. A failover may take several commits."""
        zone, held = self.zone, self._safety.fences.held
        fenced = (h for name, h in zone.hosts.items() if h.state == "fenced" and name not in held)
        for vm in (zone.vms[key] for host in fenced for key in sorted(host.vms)):
            if on_failure(vm.vm, zone.format) != "stay":
                return about(vm, f"is still on {vm.machine_id!r}, which is fenced")
        for note in zone.stranded.values():
            if fault := self.answers.losses.in_waiting(note.vm):
                return about(note.vm, fault)
        return ""

    def _note(self, check: str, sequence: int, message: str) -> None:
        self._found.append((check, sequence, message))

    def _check_commit(self, commit: Commit) -> None:
        found = self._found
        self._safety.begin_commit(commit)
        self.answers.start_commit(commit)
        runs, self._runs = self._runs, []
        for entry in self._plain.others_among(commit, runs) if runs else commit.entries:
            self._check_entry(entry)
            if found:
                break
            if entry.verdict.op in STATES_FACTS or entry.notes:
                self.inherited.note_facts(entry)
        else:
            self._safety.end_commit()
            self.answers.end_commit(commit)
            self._reservations.end_commit(commit)
            self.headroom.end_commit()
        if found:
            name, sequence, message = min(found, key=lambda finding: finding[1])
            offset = commit.offset_of(sequence)
            raise Broken(Violation(name, "ledger", 0, offset, message, sequence))

    def _check_entry(self, entry: Entry) -> None:
        zone, headroom, op = self.zone, self.headroom, entry.verdict.op
        for _, change in entry.changes[:1] if op == "resize" else ():
            before = zone.vms.get((change.tenant, change.vm.vm_id))
            entry.resized_from = before.vm.size if before else None
        headroom.note(entry)
        newcomers = headroom.admitted_by(entry)
        self._safety.apply(entry)
        if not self._found:
            self._reservations.check_changes(entry)
        if not self._found:
            self.answers.check(entry)
        if newcomers and not self._found:
            headroom.check(entry, newcomers)
        if (entry.promises or op in RESERVATION_OPS) and not self._found:
            self._reservations.check_promises(entry)
            if not self._found and (newcomers := headroom.reserved_by(entry)):
                headroom.check(entry, newcomers)

    def _check_positions(self, commit: Commit) -> None:
        for position in commit.positions:
            place = position.source, position.partition
            if position.offset < (before := self.positions.get(place, -1)):
                message = (
                    f"partition {position.partition} of {position.source} goes back "
                    f"from offset {before} to {position.offset}"
                )
                raise Broken(Violation("position", "ledger", 0, commit.last_offset, message))
            if fault := self._fault_in_turns(position, before):
                message = f"in partition {position.partition} of {position.source}, {fault}"
                raise Broken(Violation("position", "ledger", 0, commit.last_offset, message))
            self.positions[place] = position.offset
            self.deferrals.apply(position)
            if commit.format == 1:
                self.positions_in_format_1[place] = position.offset

    def _fault_in_turns(self, position: Position, before: int) -> str:
        for deferred in position.deferred:
            if (
                not before
                < min(deferred.firsts, default=-1)
                <= max(deferred.lasts, default=-1)
                <= position.offset
            ):
                return f"it defers requests of tenant {deferred.tenant!r} that it does not pass"
        deferring = {deferred.tenant for deferred in position.deferred}
        for tenant in (resumed.tenant for resumed in position.resumed):
            if tenant not in deferring and (tenant, position.partition) not in self.deferrals.lanes:
                return f"it resumes tenant {tenant!r}, of which nothing is deferred"
        return ""
