"""The VMs of a vms.csv that says where each runs."""

from collections.abc import Container

from msgspec.structs import replace

from allocator.model.zone import Zone
from berth.adopt.listing import Finding, Listing, Resident, is_elsewhere, unpinned
from berth.files import InputError, Profile, VmTable
from berth.files.errors import FilePath, shown
from berth.files.profiles import ProfileReader
from berth.files.table import Table, clean
from berth.files.vms import _LAYOUT, _check_ids_differ, _read_rows
from schemas.inputs import Adoptee
from schemas.keys import key_of


class _RunningProfiles(ProfileReader):
    """A VM that runs keeps both its size and its type, whatever the catalog says."""

    def __init__(self, table: Table, catalog: Container[str]) -> None:
        super().__init__(table, None, None, are_running=True)
        self._catalog, self._type_at = catalog, table.positions.get("type")

    def read(self, row: list[str], vm_id: str) -> Profile:
        profile = super().read(row, vm_id)
        name = "" if self._type_at is None else clean(row[self._type_at])
        if not profile.size and name not in self._catalog:
            raise ValueError(
                f"the catalog lacks the type {shown(name)}: load it first, or give the VM's size"
            )
        return replace(profile, type=name)


def _read(path: FilePath, zone: Zone) -> VmTable:
    table = Table(path, _LAYOUT)
    with table.blame():
        vms, lines = _read_rows(table, _RunningProfiles(table, zone.types))
    _check_ids_differ(path, vms, lines)
    return vms


def add_vms(listing: Listing, zone: Zone, path: FilePath) -> None:
    """The VMs of a vms.csv that run at its last start."""
    table = _read(path, zone)
    if len(table) and not any(p.needs and p.needs.machine_id for p in table.profiles):
        raise InputError(path, None, "no VM has a machine_id, which must say where it runs")
    rows = [row for row, p in enumerate(table.profiles) if not is_elsewhere(listing, zone, p)]
    if len(table) and not rows:
        raise InputError(path, None, f"none of its VMs is in the zone {zone.name!r}")
    listing.vms, last_start = {}, table.starts.max(initial=-float("inf"))
    for row in rows:
        profile, tenant = table.profiles[row], table.tenants[row]
        machine_id, vm = unpinned(zone, profile, table.vm_ids[row])
        key = key_of(tenant, vm.vm_id)
        if table.ends[row] <= last_start:
            listing.left_out.append(Finding("left_out", key, "it has ended"))
        elif not machine_id:
            listing.left_out.append(Finding("left_out", key, "it has no machine_id"))
        else:
            listing.vms[key] = Resident(machine_id, Adoptee(tenant, vm, profile.priority))
