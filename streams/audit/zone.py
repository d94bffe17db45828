"""A zone as its ledger describes it. It takes whatever it is told: judging is for the checks."""

import tomllib
from collections import Counter, defaultdict
from contextlib import suppress

from msgspec.structs import replace

from schemas.hosts import MachineStatus
from schemas.inputs import STATE_AFTER, ConfigChange, InventoryChange
from schemas.ledger import Cleared, Remnant, Seated, Stranded, Verdict, VmChange
from schemas.model import Group, Machine, Needs, Quota, Resources, VmType
from schemas.settings import Setting, Settings, with_safe_defaults, with_setting
from streams.audit.commits import Note
from streams.audit.hosts import Cluster, Domain, Host, VmKey, amounts
from streams.audit.remnants import RemnantKey, Remnants, key_of_remnant
from streams.audit.terms import keeps_quota

_REQUEST_ID_SECONDS = 7 * 86400.0


class Members:
    """The running VMs of one group."""

    __slots__ = ("counts", "group")

    def __init__(self, group: Group) -> None:
        self.group = group
        self.counts: dict[Domain, Counter[str]] = {}
        """For each domain that has members, how many of each fault domain."""


class Zone:
    def __init__(self) -> None:
        self.hosts: dict[str, Host] = {}
        self.clusters: dict[str, Cluster] = {}
        self.vms: dict[VmKey, VmChange] = {}
        self.stranded: dict[VmKey, Stranded] = {}
        self.remnants = Remnants()
        self.statuses: dict[str, MachineStatus] = {}
        """As in a snapshot, only those that have something to report."""
        self.settings = Settings()
        self.format = 1
        """Whose rules hold."""
        self.is_upgrading = False
        """In the first commit after those of format 1."""
        self.groups: dict[tuple[str, str], Members] = {}
        self.usage: dict[str, defaultdict[str, int]] = {}
        """For each tenant with VMs, running or stranded, its resources and its `vms`. Kept from the
        first quota on, since few zones need it."""
        self.counts_usage = False
        self.kinds: defaultdict[tuple[Resources | None, Needs | None], int] = defaultdict(int)
        """How many VMs run with each size and needs."""
        self.types: dict[str, VmType] = {}
        self.quotas: dict[str, Quota] = {}
        self.policy = ""
        """The text of the last policy given. Empty while the default holds."""
        self.request_id_seconds = _REQUEST_ID_SECONDS
        self.has_own_validators = False
        """A user's validator may rule out any machine, and the log does not show which."""

    def begin_commit(self, version: int, is_first: bool) -> None:
        if leaves_format_1 := self.format == 1 < version:
            self.settings = with_safe_defaults(self.settings)
        self.format, self.is_upgrading = max(self.format, version), leaves_format_1 and not is_first

    def change_setup(self, verdict: Verdict) -> None:
        """Takes an inventory or config change, if the verdict applies one."""
        if verdict.outcome == "applied" and type(verdict.input) is InventoryChange:
            self._change_inventory(verdict.input)
        elif verdict.outcome == "applied" and type(verdict.input) is ConfigChange:
            self._change_config(verdict.input)

    def _change_inventory(self, change: InventoryChange) -> None:
        if change.op == "put" and change.machine:
            known = self.hosts.get(change.machine.machine_id)
            self.put_machine(change.machine, known.state if known else "enabled")
        elif change.op == "adopt" and change.machine and change.subject not in self.hosts:
            self.put_machine(change.machine, change.state)
        elif change.op == "remove":
            self._take_out(change.machine_id)
        elif change.op in STATE_AFTER and change.machine_id in self.hosts:
            self.hosts[change.machine_id].state = STATE_AFTER[change.op]
        elif change.op == "started" and change.vm:
            key = change.vm.tenant, change.vm.vm_id
            if vm := self.vms.get(key):
                self.vms[key] = replace(vm, unstarted=False, confirmed=True)

    def _change_config(self, change: ConfigChange) -> None:
        if change.op == "put_type" and change.vm_type:
            self.types[change.vm_type.name] = change.vm_type
        elif change.op == "remove_type":
            self.types.pop(change.name, None)
        elif change.op == "put_quota" and change.quota:
            self.put_quota(change.quota)
        elif change.op == "remove_quota":
            self.quotas.pop(change.name, None)
        elif change.op == "put_policy":
            self.set_policy(change.policy)
        elif change.op == "put_setting":
            self._put_setting(change.name, change.value)

    def _put_setting(self, name: str, value: str) -> None:
        with suppress(ValueError):
            self.settings = with_setting(self.settings, name, value)

    def set_policy(self, text: str) -> None:
        self.policy = text
        with suppress(ValueError, TypeError):
            policy = tomllib.loads(text)
            self.has_own_validators = bool(policy.get("validators"))
            self.request_id_seconds = float(policy.get("request_id_seconds", _REQUEST_ID_SECONDS))

    def put_quota(self, quota: Quota) -> None:
        self.quotas[quota.tenant] = quota
        if not self.counts_usage:
            self.counts_usage = True
            for change in self.vms.values():
                self._count_usage(change, 1)
            for note in self.stranded.values():
                self._count_waiting(note, 1)

    def put_machine(self, machine: Machine, state: str) -> None:
        remnants = self.remnants.on(machine.machine_id)
        residents = self._take_out(machine.machine_id)
        if machine.cluster not in self.clusters:
            self.clusters[machine.cluster] = Cluster(machine.cluster)
        host = self.hosts[machine.machine_id] = Host(machine, state, self.clusters[machine.cluster])
        self._count_host(host, 1)
        for resident in residents:
            self.change_vm(resident)
        for remnant in remnants:
            self.take_note(remnant)

    def change_vm(self, change: VmChange) -> VmChange | None:
        """Returns the VM's change before this one, if it was running."""
        key = change.tenant, change.vm.vm_id
        before = self.vms.pop(key, None)
        if before is not None:
            self._count_vm(key, before, -1)
        if self.stranded:
            self._unstrand(key)
        if change.machine_id in self.hosts:
            self.vms[key] = change
            self._count_vm(key, change, 1)
        return before

    def take_note(self, note: Note) -> None:
        if isinstance(note, Cleared):
            self._clear((note.machine_id, note.generation))
        elif isinstance(note, Remnant):
            self._clear(key_of_remnant(note))
            if note.copy.machine_id in self.hosts:
                self.remnants.add(note)
                self._count_remnant(note, 1)
        elif isinstance(note, Stranded):
            self._unstrand(key := (note.vm.tenant, note.vm.vm.vm_id))
            self.stranded[key] = note
            self._count_waiting(note, 1)
        elif isinstance(note, Seated):
            if vm := self.vms.get((note.tenant, note.vm_id)):
                self.change_vm(replace(vm, seat=note.seat))
        elif isinstance(note, Setting):
            self._put_setting(note.name, note.value)
        elif isinstance(note, MachineStatus):
            self.statuses[note.machine_id] = note
            if note.is_plain:
                del self.statuses[note.machine_id]

    def may_still_run(self, vm: VmKey) -> str:
        """A machine that is not fenced, on which the VM has left a copy."""
        left = sorted(self.remnants.by_vm[vm]) if vm in self.remnants.by_vm else ()
        return next((name for name, _ in left if self.hosts[name].state != "fenced"), "")

    def _unstrand(self, key: VmKey) -> None:
        if note := self.stranded.pop(key, None):
            self._count_waiting(note, -1)

    def _count_waiting(self, note: Stranded, step: int) -> None:
        # A reservation counts for each of its VMs that has no machine.
        if self.counts_usage and keeps_quota(note) and not note.vm.vm.reservation:
            self._count_usage(note.vm, step)

    def _clear(self, key: RemnantKey) -> None:
        if remnant := self.remnants.pop(key):
            self._count_remnant(remnant, -1)

    def _count_remnant(self, remnant: Remnant, step: int) -> None:
        if remnant.kind != "away":
            self.hosts[remnant.copy.machine_id].charge(remnant.copy, step)

    def _take_out(self, machine_id: str) -> list[VmChange]:
        """Removes a machine, and returns the VMs that went with it."""
        host = self.hosts.get(machine_id)
        if host is None:
            return []
        residents = [(key, self.vms.pop(key)) for key in sorted(host.vms)]
        for key, resident in residents:
            self._count_vm(key, resident, -1)
        for remnant in self.remnants.on(machine_id):
            self._clear(key_of_remnant(remnant))
        self._count_host(self.hosts.pop(machine_id), -1)
        if not host.cluster.machines:
            del self.clusters[host.cluster.name]
        return [resident for _, resident in residents]

    def _count_host(self, host: Host, step: int) -> None:
        host.cluster.machines += step
        for name, amount in host.usable.items():
            host.cluster.usable[name] += step * amount

    def _count_vm(self, key: VmKey, change: VmChange, step: int) -> None:
        host, vm = self.hosts[change.machine_id], change.vm
        host.charge(change, step)
        self.kinds[kind := (vm.size, vm.needs)] += step
        if not self.kinds[kind]:
            del self.kinds[kind]
        host.cluster.vms += step
        if step > 0:
            host.vms.add(key)
        else:
            host.vms.remove(key)
        if self.counts_usage:
            self._count_usage(change, step)
        for group in vm.groups:
            self._count_member(change.tenant, group, host, step)

    def _count_usage(self, change: VmChange, step: int) -> None:
        usage = self.usage.get(change.tenant)
        if usage is None:
            usage = self.usage[change.tenant] = defaultdict(int)
        for name, amount in amounts(change.vm.size):
            usage[name] += step * amount
        usage["vms"] += step
        if not usage["vms"]:
            del self.usage[change.tenant]

    def _count_member(self, tenant: str, group: Group, host: Host, step: int) -> None:
        members = self.groups.get((tenant, group.name))
        if members is None:
            members = self.groups[tenant, group.name] = Members(group)
        domain = host.domain(members.group.scope)
        counts = members.counts.setdefault(domain, Counter())
        counts[group.fault_domain] += step
        if not counts[group.fault_domain]:
            del counts[group.fault_domain]
        if not counts:
            del members.counts[domain]
        if not members.counts:
            del self.groups[tenant, group.name]
