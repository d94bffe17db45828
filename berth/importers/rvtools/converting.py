"""Makes machines of the hosts, and gives each VM only the freedom that it has in vSphere."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from berth.files import InputError, Profile
from berth.files.errors import FilePath
from berth.importers.estate import Estate
from berth.importers.rvtools.columns import DATASTORES, VMS
from berth.importers.rvtools.exports import read_exports
from berth.importers.rvtools.guests import Vm, VmReader
from berth.importers.rvtools.hosts import Host, read_hosts
from berth.importers.rvtools.naming import Names
from schemas.hardware import MAX_NODES
from schemas.metadata import pairs_of
from schemas.model import Group, Machine, MachineState, Needs, Resources
from schemas.validation import MAX_GROUPS, MAX_OVERCOMMIT_PERCENT


@dataclass(frozen=True)
class Choices:
    tenant: str
    cpu_percent: int | None
    """None for what the fullest host of each cluster needs."""
    memory_percent: int
    reserve: Resources | None
    running_only: bool
    across_clusters: bool


def import_rvtools(paths: Sequence[Path], choices: Choices) -> Estate:
    estate, hosts, vms = Estate(), list[Host](), list[Vm]()
    for export in read_exports(paths):
        hosts += (own := read_hosts(export))
        vms += VmReader(export, own, estate).read()
        if not (export.has(DATASTORES, "# Hosts") and export.has(VMS, "Path")):
            text = (
                "Exports with no '# Hosts' in vDatastore or no 'Path', whose disks count as shared"
            )
            estate.note(export.name, text)
    _Conversion(estate, Names(hosts, vms), choices).add(hosts, vms)
    if not vms:
        estate.note(", ".join(map(str, paths)), "Exports with no VM on any host")
    estate.note_overfull("Overfull hosts; see --cpu-ratio, --memory-ratio and --running-only")
    return estate


@dataclass
class _Conversion:
    estate: Estate
    names: Names
    choices: Choices

    def add(self, hosts: Sequence[Host], vms: Sequence[Vm]) -> None:
        listed: defaultdict[Host, list[Vm]] = defaultdict(list)
        vcpus: defaultdict[Host, int] = defaultdict(int)
        for vm in vms:
            listed[vm.host].append(vm)
            if self.choices.running_only and not vm.is_on:
                self.estate.leave_out(vm.name, "VMs that are off or suspended")
                continue
            vcpus[vm.host] += vm.size.cpu_millis // 1000
            with _blame(vm.source):
                self.estate.add_vm(self.choices.tenant, self.names.vm(vm), self._profile(vm))
        percents = self._cpu_percents(hosts, vcpus)
        for host in hosts:
            if host.vm_count > (count := len(listed[host])):
                text = "Hosts with VMs that vInfo lacks, whose room would pass for free"
                detail = f"# VMs is {host.vm_count}, and vInfo has {count}"
                self.estate.note(self.names.machine[host], text, detail)
            with _blame(host.source):
                machine = self._machine(host, percents[self.names.cluster[host]])
                self.estate.add_machine(machine, self._state(host, listed[host]))

    def _cpu_percents(self, hosts: Sequence[Host], vcpus: dict[Host, int]) -> dict[str, int]:
        """vSphere has no such limit, so the one sign of it is what the hosts carry."""
        if given := self.choices.cpu_percent:
            return dict.fromkeys(self.names.cluster.values(), given)
        percents: dict[str, int] = {}
        for host in hosts:
            cluster, needed = self.names.cluster[host], 100 * -(-vcpus[host] // host.cores)
            percents[cluster] = min(max(percents.get(cluster, 100), needed), MAX_OVERCOMMIT_PERCENT)
        for cluster, percent in percents.items():
            if percent > 100:
                text = "Clusters given the CPU ratio of their fullest host; see --cpu-ratio"
                self.estate.note(f"{cluster} at {percent // 100}:1", text)
        return percents

    def _machine(self, host: Host, cpu_percent: int) -> Machine:
        name = self.names.machine[host]
        if name != host.name:
            self.estate.note(name, "Hosts whose name is in several vCenters, taken as different")
        if host.sockets > MAX_NODES:
            self.estate.note(name, f"Hosts with over {MAX_NODES} sockets, taken as one NUMA node")
        return Machine(
            name,
            Resources(host.cores * 1000, host.memory_bytes),
            cluster=self.names.cluster[host],
            rack=host.fault_domain,
            datacenter=self.names.datacenter[host],
            labels=(self._label(host),),
            reserve=self.choices.reserve,
            cpu_overcommit_percent=cpu_percent,
            memory_overcommit_percent=self.choices.memory_percent,
            maintenance_due=host.in_quarantine,
            numa_nodes=_nodes(host) if 1 < host.sockets <= MAX_NODES else (),
        )

    def _label(self, host: Host) -> str:
        """A list's separators are percent-encoded."""
        return "cluster=" + re.sub(r"[;,|\r\n%]", lambda m: quote(m[0]), self.names.cluster[host])

    def _state(self, host: Host, vms: Sequence[Vm]) -> MachineState:
        name = self.names.machine[host]
        if any(vm.connection == "disconnected" for vm in vms):
            self.estate.note(name, "Hosts that vCenter has lost touch with, marked unreachable")
            return "unreachable"
        if host.in_maintenance:
            self.estate.note(name, "Hosts in maintenance, cordoned")
            return "cordoned"
        if host.in_maintenance is None and not any(vm.is_on for vm in vms):
            self.estate.note(name, "Idle hosts with no 'in Maintenance Mode', cordoned to be safe")
            return "cordoned"
        return "enabled"

    def _profile(self, vm: Vm) -> Profile:
        host, subject = vm.host, vm.name or vm.vm_id
        if not vm.is_on:
            self.estate.note(subject, "VMs that are off or suspended, kept as stopped")
        if tie := self._tie(vm):
            self.estate.note(subject, f"VMs that stay on their host, since {tie}")
        rules = list((vm.rules or {}).items())[:MAX_GROUPS]
        requires = () if self.choices.across_clusters else (self._label(host),)
        return Profile(
            vm.size,
            needs=Needs(requires, machine_id=self.names.machine[host]),
            groups=tuple(Group(f"{self.names.cluster[host]}/{name}", rule) for name, rule in rules),
            on_failure="stay" if tie or not vm.restarts else None,
            migratable=False if tie else None,
            stopped=not vm.is_on,
            metadata=pairs_of({"name": vm.name} if vm.name else {}),
        )

    def _tie(self, vm: Vm) -> str:
        """Why it is not known to be able to run elsewhere."""
        if vm.is_on_local_disk:
            return "no other has their datastore"
        if vm.connection in ("orphaned", "inaccessible", "invalid"):
            return "they are orphaned, inaccessible or invalid"
        if vm.rules is None or len(vm.rules) > MAX_GROUPS:
            return "their DRS rules do not map to groups"
        return "" if vm.host.cluster or self.choices.across_clusters else "it is in no cluster"


def _nodes(host: Host) -> tuple[Resources, ...]:
    each, rest = divmod(host.memory_bytes >> 20, host.sockets)
    memory = [(each + (node < rest)) << 20 for node in range(host.sockets)]
    memory[0] += host.memory_bytes - sum(memory)
    return tuple(Resources(host.cores // host.sockets * 1000, amount) for amount in memory)


@contextmanager
def _blame(source: tuple[FilePath, int]) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(*source, str(error)) from None
