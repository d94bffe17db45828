"""No change breaks capacity, a constraint, a group or a quota, or starts a second copy of a VM."""

from collections.abc import Iterable
from heapq import merge
from operator import itemgetter

from schemas.hosts import MachineStatus
from schemas.inputs import InventoryChange
from schemas.ledger import Cleared, Remnant, Seated, Stranded, VmChange
from schemas.model import OUT_OF_TOUCH
from schemas.settings import Setting
from schemas.snapshots import Minute
from schemas.units import describe
from streams.audit.causes import CauseChecks
from streams.audit.commits import Commit, Entry, Note
from streams.audit.consolidation import ConsolidationChecks
from streams.audit.fences import FenceChecks
from streams.audit.findings import Report, about
from streams.audit.groups import GroupChecks
from streams.audit.hosts import Host, amounts, limits
from streams.audit.inherited import excess_on
from streams.audit.releases import ReleaseChecks
from streams.audit.replies import fault_in_reply
from streams.audit.seats import fault_in_seat, fault_in_seating
from streams.audit.settings import SettingChecks
from streams.audit.stranding import StrandingChecks
from streams.audit.terms import is_to_wait, keeps_quota
from streams.audit.zone import Zone

# These say where a VM already is. Nothing was chosen, so there is no choice to judge.
_FACTS = frozenset(("adopted", "corrected", "returned"))
_PLACES = ("rack", "cluster", "datacenter")


class SafetyChecks:
    """Applies entries to a zone. After a violation the zone still follows the ledger."""

    def __init__(self, zone: Zone, report: Report, last_hour: Iterable[Minute] = ()) -> None:
        self._zone, self._report = zone, report
        self.fences = FenceChecks(zone, report)
        self._causes = CauseChecks(zone, self.fences)
        self._groups = GroupChecks(zone, report)
        self.releases = ReleaseChecks(zone, report)
        self._stranding = StrandingChecks(zone, report)
        self._settings = SettingChecks(zone, report)
        self._consolidation = ConsolidationChecks(zone, report, last_hour)

    def begin_commit(self, commit: Commit) -> None:
        zone, first = self._zone, commit.records[0][1].sequence
        if commit.format < zone.format:
            self._report("format", first, f"it goes back from {zone.format} to {commit.format}")
        zone.begin_commit(commit.format, is_first=not first)

    def apply(self, entry: Entry) -> None:
        verdict = entry.verdict
        if type(verdict.input) is InventoryChange:
            self._operate(entry, verdict.input)
        elif verdict.op == "consolidate" and verdict.outcome == "applied":
            self._consolidation.check(entry)
        elif verdict.outcome == "applied":
            self._zone.change_setup(verdict)
        if entry.notes:
            self._apply_in_order(entry)
        else:
            for sequence, change in entry.changes:
                self._change(entry, sequence, change)
        if self._groups.arrivals:
            self._groups.judge(entry)
        # A machine that is back deals with its other copies after each VM that returns to it.
        if self.releases.owed and not entry.before_placing:
            self.releases.judge(entry)

    def end_commit(self) -> None:
        self.fences.end_commit()
        self._stranding.end_commit()
        self._settings.end_commit()

    def _apply_in_order(self, entry: Entry) -> None:
        events: list[list[tuple[int, VmChange]] | list[tuple[int, Note]]]
        events = [entry.changes, entry.notes]
        for sequence, event in merge(*events, key=itemgetter(0)):
            if isinstance(event, VmChange):
                self._change(entry, sequence, event)
                continue
            if isinstance(event, Remnant):
                self.releases.check_remnant(sequence, event)
            elif isinstance(event, Cleared):
                self.releases.check_cleared(entry, sequence, event)
            elif isinstance(event, MachineStatus):
                self.fences.note_status(sequence, event)
            elif isinstance(event, Stranded):
                self._stranding.check_note(entry, sequence, event)
            elif isinstance(event, Setting):
                self._settings.check(sequence, event)
            elif isinstance(event, Seated) and (fault := fault_in_seating(self._zone, event)):
                about_vm = f"VM {event.vm_id!r} of tenant {event.tenant!r}"
                self._report("continuity", sequence, f"{about_vm} {fault}")
            self._zone.take_note(event)

    def _change(self, entry: Entry, sequence: int, change: VmChange) -> None:
        zone = self._zone
        if change.generation != sequence + 1:
            self._fail("generation", sequence, change, f"has generation {change.generation}")
        before = zone.vms.get((change.tenant, change.vm.vm_id))
        host = zone.hosts.get(change.machine_id)
        # Most changes are of a new VM, with no old copy anywhere to account for.
        is_new = before is None and change.cause == "placed"
        if is_new and host and not (zone.remnants.all or zone.stranded):
            self._arrive(sequence, change, None, host)
            return
        if fault := self._causes.fault_in(entry, change, before):
            self._fail(fault[0], sequence, change, fault[1])
        if before is not None:
            self.releases.note_change(entry, sequence, change, before)
        if is_to_wait(change):
            self._stranding.note_stranding(change)
        if host is not None and change.cause not in _FACTS:
            self._arrive(sequence, change, before, host)
            return
        zone.change_vm(change)
        if host is None and change.machine_id:
            unknown = f"is on {change.machine_id!r}, which is unknown"
            self._fail("machine", sequence, change, unknown)

    def _fail(self, check: str, sequence: int, change: VmChange, fault: str) -> None:
        self._report(check, sequence, about(change, fault))

    def _operate(self, entry: Entry, change: InventoryChange) -> None:
        zone, machine_id = self._zone, change.subject
        if change.vm and (fault := fault_in_reply(zone, entry, change, change.vm)):
            about_vm = f"generation {change.vm.generation} of VM {change.vm.vm_id!r}"
            self._report("stale", entry.sequence, f"`{change.op}` for {about_vm} {fault}")
        if entry.verdict.outcome != "applied":
            return
        if change.vm:
            self._settings.note_applied(entry)
            zone.change_setup(entry.verdict)
            return
        before = zone.hosts.get(machine_id)
        state = before.state if before else ""
        if before is not None and change.op in ("put", "remove"):
            self._replace_machine(entry, before)
        else:
            zone.change_setup(entry.verdict)
        self.fences.note_change(entry, change, state)
        if (
            state in OUT_OF_TOUCH
            and (after := zone.hosts.get(machine_id))
            and after.state not in OUT_OF_TOUCH
        ):
            self.releases.note_return(entry, machine_id)

    def _replace_machine(self, entry: Entry, before: Host) -> None:
        zone, sequence, machine_id = self._zone, entry.sequence, before.machine.machine_id
        remnants, free = zone.remnants.on(machine_id), dict(before.free)
        free_parts = dict(before.parts.free)
        in_use = {part for part, left in free_parts.items() if left < before.parts.usable[part]}
        members = len(before.vms) + sum(remnant.kind == "source" for remnant in remnants)
        zone.change_setup(entry.verdict)
        after = zone.hosts.get(machine_id)
        if after is None:
            if members or remnants:
                fault = f"is removed with {members or len(remnants)} VMs"
                self._report("continuity", sequence, f"machine {machine_id!r} {fault}")
        elif zone.format > 1:  # which records a machine as it is
            return
        elif members and any(after.domain(scope) != before.domain(scope) for scope in _PLACES):
            fault = f"changes its place with {members} VMs"
            self._report("continuity", sequence, f"machine {machine_id!r} {fault}")
        else:
            worse = (name for name, left in after.free.items() if left < min(0, free.get(name, 0)))
            if name := next(worse, ""):
                self._report("capacity", sequence, f"the change {_overfull(after, name)}")
            for part in sorted(in_use):
                if part not in after.parts.free:
                    fault = f"loses {part}, which is in use"
                    self._report("continuity", sequence, f"machine {machine_id!r} {fault}")
                elif after.parts.free[part] < min(0, free_parts[part]):
                    fault = f"brings machine {machine_id!r} to {after.parts.excess(part)}"
                    self._report("capacity", sequence, f"the change {fault}")

    def _arrive(self, sequence: int, change: VmChange, before: VmChange | None, host: Host) -> None:
        zone = self._zone
        taken = grown = amounts(change.vm.size)
        if before is not None:
            had = dict(amounts(before.vm.size))
            grown = tuple((name, amount) for name, amount in taken if amount > had.get(name, 0))
        needs = change.vm.needs
        here = before if before is not None and before.machine_id == change.machine_id else None
        if here is not None:
            had = dict(host.taken_by(here.vm))
            taken = tuple((r, n) for r, n in host.taken_by(change.vm) if n > had.get(r, 0))
            objection = host.unmet(needs) if needs and needs != here.vm.needs else None
            if grown and host.state != "enabled":
                objection = "enabled", f"is {host.state} and lets no VM grow"
            if joined := [group for group in change.vm.groups if group not in here.vm.groups]:
                self._groups.note_arrival(sequence, change, joined)
        else:
            objection = host.objection(change.tenant, needs)
            if change.vm.groups:
                self._groups.note_arrival(sequence, change, change.vm.groups)
        if objection:
            fault = f"is on machine {change.machine_id!r}, which {objection[1]}"
            self._fail(objection[0], sequence, change, fault)
        is_in_quota = change.vm.reservation or (
            zone.stranded and keeps_quota(zone.stranded.get((change.tenant, change.vm.vm_id)))
        )
        zone.change_vm(change)
        for name, _ in taken:
            if host.free[name] < 0:
                self._fail("capacity", sequence, change, _overfull(host, name))
                break
        may_have_seat = change.seat or host.parts.usable or (needs and needs.numa_nodes)
        if may_have_seat and zone.format > 1 and (finding := fault_in_seat(host, change, here)):
            self._fail(finding[0], sequence, change, finding[1])
        if zone.quotas and not is_in_quota and (before is not None or change.cause == "placed"):
            names = [name for name, _ in grown]
            self._check_quota(sequence, change, names if before else ["vms", *names])

    def _check_quota(self, sequence: int, change: VmChange, grown: list[str]) -> None:
        quota = self._zone.quotas.get(change.tenant) or self._zone.quotas.get("*")
        allowed, usage = limits(quota) if quota else {}, self._zone.usage[change.tenant]
        for name in grown:
            if name in allowed and usage[name] > allowed[name]:
                used, most = (_words(name, amount) for amount in (usage[name], allowed[name]))
                self._fail("quota", sequence, change, f"brings it to {used}; its quota is {most}")
                break


def _words(name: str, amount: int) -> str:
    return f"{amount} VMs" if name == "vms" else describe(name, amount)


def _overfull(host: Host, name: str) -> str:
    return f"brings machine {host.machine.machine_id!r} to {excess_on(host, name)}"
