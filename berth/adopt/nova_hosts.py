"""Turns OpenStack's listings of hosts into machines. The zone supplies what they leave out."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from allocator.model.zone import Zone
from berth.adopt.listing import Listing
from berth.adopt.nova_hardware import has_huge_pages
from berth.files.errors import FilePath, InputError, shown
from berth.importers import openstack
from schemas.model import Machine, Resources
from schemas.validation import check_machine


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
    """A machines.csv wins over them. `fields` has what no listing has, as `_changed` takes it."""
    described, known = listing.machines or {}, machines_known(listing, zone)
    names, machines = HostNames([*known, *listing.elsewhere]), dict(described)
    for host, is_up, capacity, used in openstack.read_hypervisors(path):
        if (name := names.find(host)) in listing.elsewhere:
            continue
        if name in listing.is_up:
            raise InputError(path, None, f"several hypervisors match the machine {shown(name)}")
        listing.is_up[name], listing.is_enabled[name] = is_up, None
        if used:
            listing.used[name] = used
        if name in described:
            continue
        machine = _changed(known.get(name) or Machine(name, Resources()), **fields)
        # Nova's figures leave out dedicated cores, and count huge pages as memory.
        is_detailed = machine.numa_nodes or has_huge_pages(machine.capacity)
        if capacity and capacity.cpu_millis and capacity.memory_bytes and not is_detailed:
            cpu, memory = capacity.cpu_millis, capacity.memory_bytes
            machine.capacity = replace(machine.capacity, cpu_millis=cpu, memory_bytes=memory)
        elif name not in known:
            raise InputError(path, None, f"{shown(host)} {_no_size(capacity)} in --machines")
        try:
            check_machine(machine)
        except ValueError as error:
            raise InputError(path, None, f"{shown(host)}: {error}") from None
        machines[name] = machine
    listing.machines = machines


def _changed(
    machine: Machine, reserve: Mapping[str, int] | None = None, disk_bytes: int = 0, **fields: Any
) -> Machine:
    machine = replace(machine, **fields)
    if reserve:
        machine.reserve = replace(machine.reserve or Resources(), **reserve)
    return _with_disk(machine, disk_bytes) if disk_bytes else machine


def _with_disk(machine: Machine, disk_bytes: int) -> Machine:
    return replace(machine, capacity=replace(machine.capacity, disk_bytes=disk_bytes))


def _no_size(capacity: Resources | None) -> str:
    if capacity is None:
        return (
            "has no vCPUs and Memory MB. List with --long and --os-compute-api-version 2.87, or "
            "give its size"
        )
    if capacity.memory_bytes:
        return (
            "is listed with 0 vCPUs, as Nova lists a host that has only dedicated cores "
            "(cpu_dedicated_set). Give its size"
        )
    return "is listed with 0 as its Memory MB. Give its size"


def add_services(listing: Listing, zone: Zone, path: FilePath) -> None:
    """Only these say which hosts are disabled."""
    names = HostNames([*machines_known(listing, zone), *listing.elsewhere])
    for host, is_up, is_enabled in openstack.read_services(path):
        name = names.find(host)
        listing.is_up[name] = is_up and listing.is_up.get(name, True)
        listing.is_enabled[name] = is_enabled and listing.is_enabled.get(name) is not False


def add_unknown_disks(listing: Listing, zone: Zone) -> None:
    """No listing has a host's disk, but it is at least what its servers have there."""
    used: Counter[str] = Counter()
    for machine_id, adoptee in (listing.vms or {}).values():
        used[machine_id] += adoptee.vm.size.disk_bytes if adoptee.vm.size else 0
    fleet, machines = zone.fleet, listing.machines or {}
    for name, machine in machines.items():
        if machine.capacity.disk_bytes:
            continue
        if (slot := fleet.slot_of.get(name)) is not None:
            machines[name] = _with_disk(machine, fleet.records[slot].capacity.disk_bytes)
        elif used[name]:
            machines[name] = _with_disk(machine, used[name])
            listing.guessed_disks.add(name)
