"""Turns OpenStack's listings into Berth's terms. The zone supplies what they leave out."""

import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from allocator.model.zone import Zone, size_of
from berth.adopt.listing import Finding, Listing, Resident
from berth.files.errors import FilePath, InputError, shown
from berth.importers import openstack
from berth.importers.openstack import Flavor, Server
from schemas.inputs import Adoptee
from schemas.keys import key_of
from schemas.ledger import VmChange
from schemas.model import Machine, Resources, Vm
from schemas.validation import check_machine

log = logging.getLogger(__name__)


class HostNames:
    """Matches `cmp1` with `cmp1.example.org`, either way round, if only one can be meant."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._by_short: dict[str, list[str]] = {}
        for name in self._names:
            self._by_short.setdefault(name.lower().partition(".")[0], []).append(name)

    def find(self, host: str) -> str:
        """The host itself if no machine matches."""
        if host in self._names:
            return host
        wanted = host.lower() + "."
        matches = [
            name
            for name in self._by_short.get(wanted.partition(".")[0], ())
            if wanted.startswith(own := name.lower() + ".") or own.startswith(wanted)
        ]
        return matches[0] if len(matches) == 1 else host


def machines_known(listing: Listing, zone: Zone) -> dict[str, Machine]:
    return {m.machine_id: m for m in zone.fleet.records.values()} | (listing.machines or {})


def add_hypervisors(
    listing: Listing, zone: Zone, path: FilePath, fields: Mapping[str, Any]
) -> None:
    """A machines.csv wins over them. `fields` are those of Machine that no listing has."""
    described, known = listing.machines or {}, machines_known(listing, zone)
    names, machines = HostNames([*known, *listing.elsewhere]), dict(described)
    for host, is_up, capacity in openstack.read_hypervisors(path):
        if (name := names.find(host)) in listing.elsewhere:
            continue
        if name in listing.is_up:
            raise InputError(path, None, f"several hypervisors match the machine {shown(name)}")
        listing.is_up[name] = is_up
        if name in described:
            continue
        if capacity is None and name not in known:
            raise InputError(
                path,
                None,
                f"{shown(host)} has no vCPUs and Memory MB. List with --long and "
                "--os-compute-api-version 2.87, or give its size in --machines",
            )
        machine = replace(known.get(name) or Machine(name, Resources()), **fields)
        if capacity:
            cpu, memory = capacity.cpu_millis, capacity.memory_bytes
            machine.capacity = replace(machine.capacity, cpu_millis=cpu, memory_bytes=memory)
        try:
            check_machine(machine)
        except ValueError as error:
            raise InputError(path, None, f"{shown(host)}: {error}") from None
        machines[name] = machine
    listing.machines = machines


class ServerReader:
    def __init__(self, flavors: FilePath | None, groups: FilePath | None, tenant: str) -> None:
        self._by_id = openstack.read_flavors(flavors) if flavors else {}
        self._by_name = {flavor.name: flavor for flavor in self._by_id.values()}
        self._groups = openstack.read_server_groups(groups) if groups else {}
        self._tenant = tenant

    def add_servers(self, listing: Listing, zone: Zone, path: FilePath) -> None:
        machines = machines_known(listing, zone)
        names = HostNames([*machines, *listing.elsewhere])
        # A server's id is unique in its cloud, so it is the same VM with a project or without.
        known = {vm.vm.vm_id: vm for vm in zone.vms.values()}
        listing.vms, unsized, unowned = {}, set[str](), 0
        for server in openstack.read_servers(path):
            before = known.get(server.server_id)
            tenant = before.tenant if before else server.project_id or self._tenant
            key, machine_id = key_of(tenant, server.server_id), names.find(server.host)
            if not server.host:
                why = f"it is {server.status}, and on no host"
                listing.left_out.append(Finding("left_out", key, why))
                if server.status == "UNKNOWN":  # its cell is down
                    listing.unsure.add(key)
            elif machine_id in listing.elsewhere:
                continue
            elif vm := self._vm(server, zone, machines.get(machine_id), before):
                listing.vms[key] = Resident(machine_id, Adoptee(tenant, vm))
                unowned += not (before or server.project_id)
            else:
                unsized.add(server.flavor_name or server.flavor_id)
        if unsized:
            raise InputError(path, None, _no_size(unsized))
        if unowned:
            log.warning(
                "%s: %d servers have no Project ID, so their tenant is %r",
                path,
                unowned,
                self._tenant,
            )

    def _vm(
        self, server: Server, zone: Zone, machine: Machine | None, before: VmChange | None
    ) -> Vm | None:
        vm = Vm(server.server_id, type=server.flavor_name or server.flavor_id)
        if flavor := self._flavor(server):
            disk = flavor.size.disk_bytes + flavor.root_disk_bytes * (not server.boots_from_volume)
            vm.type, size = flavor.name, replace(flavor.size, disk_bytes=disk)
        elif vm.type in zone.types:
            size = zone.types[vm.type].size
        elif before and before.vm.type == vm.type:
            size = size_of(before)
        else:
            return None
        if vm_type := zone.types.get(vm.type):  # it knows what a flavor has only as extra specs
            vm.needs = vm_type.needs
            size = replace(size, gpu_millis=vm_type.size.gpu_millis, custom=vm_type.size.custom)
        # Hypervisors are listed without their disks.
        vm.size = size if machine and machine.capacity.disk_bytes else replace(size, disk_bytes=0)
        if group := self._groups.get(server.server_id):
            vm.groups = (group,)
        return vm

    def _flavor(self, server: Server) -> Flavor | None:
        """The column Flavor may hold a name, an id, or `name (id)`."""
        name = server.flavor_name
        both = re.fullmatch(r".* \((.+)\)", name)
        return (
            server.flavor
            or self._by_id.get(server.flavor_id)
            or self._by_name.get(name)
            or self._by_id.get(both[1] if both else name)
        )


def _no_size(flavors: set[str]) -> str:
    if "" in flavors:
        return "a server has no flavor: list again with --os-compute-api-version 2.46"
    names = ", ".join(map(shown, sorted(flavors)[:10])) + (", ..." if len(flavors) > 10 else "")
    return (
        f"no size is known for the flavor {names}. Give `openstack flavor list --all -f json` as "
        "--flavors. A flavor that has been deleted must be added to it, or to the catalog"
    )
