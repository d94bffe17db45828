"""Turns OpenStack's servers into VMs. The zone supplies what the listings leave out."""

import logging
import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from allocator.model.zone import Zone, size_of
from berth.adopt.listing import Finding, Listing, Resident
from berth.adopt.nova_hardware import with_hardware
from berth.adopt.nova_hosts import HostNames, machines_known
from berth.files.errors import FilePath, InputError, shown
from berth.importers import openstack
from berth.importers.openstack import Flavor, Server
from schemas.inputs import Adoptee
from schemas.keys import key_of
from schemas.ledger import VmChange
from schemas.model import Pair, Resources, Vm

log = logging.getLogger(__name__)


class ServerReader:
    def __init__(
        self,
        flavors: FilePath | None,
        groups: Sequence[FilePath],
        tenant: str,
        shared_storage: bool = False,
    ) -> None:
        self._by_id = openstack.read_flavors(flavors) if flavors else {}
        self._by_name = {flavor.name: flavor for flavor in self._by_id.values()}
        self._groups = openstack.read_server_groups(groups)
        self._tenant, self._shared_storage = tenant, shared_storage

    def add_servers(
        self, listing: Listing, zone: Zone, servers: Iterable[Server], path: FilePath
    ) -> None:
        """`path` is for messages."""
        machines = machines_known(listing, zone)
        names = HostNames([*machines, *listing.elsewhere])
        # A server's id is unique in its cloud, so it is the same VM with a project or without.
        known = {vm.vm.vm_id: vm for vm in zone.vms.values()}
        listing.vms, unsized, unowned = {}, set[str](), 0
        for server in servers:
            before = known.get(server.server_id)
            tenant = before.tenant if before else server.project_id or self._tenant
            key, machine_id = key_of(tenant, server.server_id), names.find(server.host)
            if not server.host:
                why = f"it is {server.status}, and on no host"
                listing.left_out.append(Finding("left_out", key, why))
                if server.status == "UNKNOWN":  # its cell is down
                    listing.unsure.add(key)
            if not server.host or machine_id in listing.elsewhere:
                continue
            own = self._own_flavor(server, zone)
            if flavor := own or self._namesake(server, zone, before):
                vm = self._vm(server, flavor, zone)
                vm = with_hardware(vm, flavor.hardware, machines.get(machine_id))
                listing.vms[key] = Resident(machine_id, Adoptee(tenant, vm))
                unowned += not (before or server.project_id)
                if not (own or before):
                    listing.sized_by_name.add(key)
            else:
                unsized.add(server.flavor_id or server.flavor_name)
        if unsized:
            raise InputError(path, None, _no_size(unsized))
        if unowned:
            log.warning(
                "%s: %d servers have no Project ID, so their tenant is %r",
                path,
                unowned,
                self._tenant,
            )

    def _vm(self, server: Server, flavor: Flavor, zone: Zone) -> Vm:
        disk = flavor.size.disk_bytes + flavor.root_disk_bytes * (not server.boots_from_volume)
        size = replace(flavor.size, disk_bytes=0 if self._shared_storage else disk)
        vm = Vm(server.server_id, size, flavor.name, stopped=server.is_stopped)
        vm.metadata = (Pair("name", server.name),) if server.name else ()
        if vm_type := zone.types.get(vm.type):  # it knows what a flavor has only as extra specs
            vm.needs = vm_type.needs
            vm.size = replace(size, gpu_millis=vm_type.size.gpu_millis, custom=vm_type.size.custom)
        if group := self._groups.get(server.server_id):
            vm.groups = (group,)
        return vm

    def _own_flavor(self, server: Server, zone: Zone) -> Flavor | None:
        """As the listing spells it out, or by its id."""
        flavor_id = self._flavor_id(server)
        if flavor := server.flavor or self._by_id.get(flavor_id):
            return flavor
        vm_type = zone.types.get(flavor_id)
        return _as_flavor(vm_type.name, vm_type.size) if vm_type else None

    def _flavor_id(self, server: Server) -> str:
        """The column Flavor may hold a name, an id, or `name (id)`."""
        name = server.flavor_name
        if server.flavor_id or name in self._by_name:
            return server.flavor_id
        both = re.fullmatch(r".* \((.+)\)", name)
        return both[1] if both else name if name in self._by_id else ""

    def _namesake(self, server: Server, zone: Zone, before: VmChange | None) -> Flavor | None:
        """A flavor can be deleted, and another made under its name."""
        name = server.flavor_name
        if name in self._by_name:
            return None if server.flavor_id else self._by_name[name]
        if name in zone.types:
            return _as_flavor(name, zone.types[name].size)
        if before and before.vm.type == (name or server.flavor_id):
            return Flavor(before.vm.type, size_of(before), 0)
        return None


def _as_flavor(name: str, size: Resources) -> Flavor:
    """A type's disk is taken for the root disk. A server that boots from an image has one."""
    root = max(size.disk_bytes, openstack.LEAST_ROOT_DISK_BYTES)
    return Flavor(name, replace(size, disk_bytes=0), root)


def _no_size(flavors: set[str]) -> str:
    if "" in flavors:
        return "a server has no flavor: list again with --os-compute-api-version 2.46"
    names = ", ".join(map(shown, sorted(flavors)[:10])) + (", ..." if len(flavors) > 10 else "")
    return (
        f"no size is known for the flavor {names}. Give `openstack flavor list --all --long -f "
        "json` as --flavors. Add to it any flavor that has been deleted, even if another now has "
        "its name: `openstack server show` gives the size that a server really has"
    )
