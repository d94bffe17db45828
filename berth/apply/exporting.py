"""Writes a zone as the files that it agrees with."""

from pathlib import Path

from allocator.model.zone import Zone
from allocator.policy import preset_text
from berth.files.folder import MACHINES, POLICY, QUOTAS, SETTINGS, TYPES
from berth.files.machines import write_zone_machines
from berth.files.quotas import write_quotas
from berth.files.settings import write_settings
from berth.files.vm_types import write_vm_types


def write_zone(zone: Zone, folder: Path) -> None:
    """In order of name, so that an unchanged zone gives the same bytes."""
    folder.mkdir(parents=True, exist_ok=True)
    fleet = zone.fleet
    machines = (fleet.records[slot] for _, slot in sorted(fleet.slot_of.items()))
    write_zone_machines(folder / MACHINES, machines)
    write_vm_types(folder / TYPES, (each for _, each in sorted(zone.types.items())))
    write_quotas(folder / QUOTAS, (each for _, each in sorted(zone.quotas.records.items())))
    (folder / POLICY).write_bytes((zone.policy_text or preset_text()).encode())
    write_settings(folder / SETTINGS, zone.settings)
