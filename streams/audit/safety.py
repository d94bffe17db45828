"""No change breaks capacity, a constraint, a group or a quota, or starts a second copy of a VM."""

from schemas.inputs import InventoryChange
from schemas.ledger import VmChange
from schemas.units import describe
from streams.audit.commits import Entry
from streams.audit.findings import Report
from streams.audit.groups import GroupChecks
from streams.audit.hosts import Host, amounts, limits
from streams.audit.zone import Zone

_ENDINGS = frozenset(("released", "preempted", "lost"))
_OF_RUNNING_VMS = _ENDINGS | {"resized", "moved"}
_PLACES = ("rack", "cluster", "datacenter")


class SafetyChecks:
    """Applies entries to a zone. After a violation the zone still follows the ledger."""

    def __init__(self, zone: Zone, report: Report) -> None:
        self._zone, self._report = zone, report
        self._groups = GroupChecks(zone, report)

    def apply(self, entry: Entry) -> None:
        zone, verdict = self._zone, entry.verdict
        if verdict.outcome == "applied":
            if type(verdict.input) is InventoryChange:
                self._change_inventory(entry, verdict.input)
            else:
                zone.change_setup(verdict)
        for sequence, change in entry.changes:
            if change.generation != sequence + 1:
                self._fail("generation", sequence, change, f"has generation {change.generation}")
            before = zone.vms.get((change.tenant, change.vm.vm_id))
            if before is not None or change.cause != "placed" or not change.machine_id:
                self._check_continuity(sequence, change, before)
            if change.machine_id:
                self._arrive(sequence, change, before)
            else:
                zone.change_vm(change)
                if change.cause == "preempted":
                    self._check_preemption(sequence, before or change, entry)
        if self._groups.arrivals:
            self._groups.judge()

    def _fail(self, check: str, sequence: int, change: VmChange, fault: str) -> None:
        self._report(check, sequence, f"VM {change.vm.vm_id!r} of tenant {change.tenant!r} {fault}")

    def _change_inventory(self, entry: Entry, change: InventoryChange) -> None:
        machine_id = change.machine.machine_id if change.machine else change.machine_id
        before = self._zone.hosts.get(machine_id)
        if before is None or not before.vms:
            self._zone.change_setup(entry.verdict)
            return
        sequence, count, free = entry.sequence, len(before.vms), dict(before.free)
        self._zone.change_setup(entry.verdict)
        after = self._zone.hosts.get(machine_id)
        if after is None or any(after.domain(s) != before.domain(s) for s in _PLACES):
            fate = "is removed" if after is None else "changes its place"
            self._report("continuity", sequence, f"machine {machine_id!r} {fate} with {count} VMs")
            return
        for name, left in after.free.items():
            if left < min(0, free.get(name, 0)):
                self._report("capacity", sequence, f"the change {_overfull(after, name)}")
                break

    def _check_continuity(self, sequence: int, change: VmChange, before: VmChange | None) -> None:
        cause, fault = change.cause, ""
        if (cause in _ENDINGS) == bool(change.machine_id) and (
            cause in _OF_RUNNING_VMS or cause == "placed"
        ):
            fault = f"is {cause}, but its machine is {change.machine_id!r}"
        elif before is None:
            if cause in _OF_RUNNING_VMS:
                fault = f"is {cause}, but was not running"
        elif cause == "placed":
            self._fail("second_copy", sequence, change, f"still runs on {before.machine_id!r}")
        elif change.previous_machine_id != before.machine_id:
            fault = f"ran on {before.machine_id!r}, not on {change.previous_machine_id!r}"
        elif change.machine_id and change.vm.groups != before.vm.groups:
            fault = "changes its groups"
        elif cause != "released" and change.machine_id != before.machine_id:
            state = self._zone.hosts[before.machine_id].state
            if state == "unreachable" or (cause == "lost" and state != "fenced"):
                where = f"leaves {before.machine_id!r}, which is {state} and may still run it"
                self._fail("second_copy", sequence, change, where)
        if fault:
            self._fail("continuity", sequence, change, fault)

    def _arrive(self, sequence: int, change: VmChange, before: VmChange | None) -> None:
        zone = self._zone
        host = zone.hosts.get(change.machine_id)
        if host is None:
            zone.change_vm(change)
            self._fail(
                "machine", sequence, change, f"is on {change.machine_id!r}, which is unknown"
            )
            return
        taken = grown = amounts(change.vm.size)
        if before is not None:
            had = dict(amounts(before.vm.size))
            grown = tuple((name, amount) for name, amount in taken if amount > had.get(name, 0))
        needs = change.vm.needs
        if before is not None and before.machine_id == change.machine_id:
            taken = grown
            objection = host.unmet(needs) if needs and needs != before.vm.needs else None
            if grown and host.state != "enabled":
                objection = "enabled", f"is {host.state} and lets no VM grow"
        else:
            objection = host.objection(change.tenant, needs)
            if change.vm.groups:
                self._groups.note_arrival(sequence, change)
        if objection:
            fault = f"is on machine {change.machine_id!r}, which {objection[1]}"
            self._fail(objection[0], sequence, change, fault)
        zone.change_vm(change)
        for name, _ in taken:
            if host.free[name] < 0:
                self._fail("capacity", sequence, change, _overfull(host, name))
                break
        if zone.quotas and (before is not None or change.cause == "placed"):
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

    def _check_preemption(self, sequence: int, victim: VmChange, entry: Entry) -> None:
        for later, change in reversed(entry.changes):
            if later > sequence and change.machine_id and change.priority > victim.priority:
                return
        fault = f"has priority {victim.priority}, and is preempted for no VM of a higher one"
        self._fail("preemption", sequence, victim, fault)


def _words(name: str, amount: int) -> str:
    return f"{amount} VMs" if name == "vms" else describe(name, amount)


def _overfull(host: Host, name: str) -> str:
    usable = host.usable.get(name, 0)
    used, offered = describe(name, usable - host.free[name]), describe(name, usable)
    return f"brings machine {host.machine.machine_id!r} to {used}; it offers {offered}"
