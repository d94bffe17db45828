"""The trace that a comparison plays, from files that may describe a fleet as it runs."""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from berth.analysis.trace import Trace, reservations_in
from berth.files import InputError, MachinesFile, Profile, read_vm_types, read_vms
from schemas.model import Needs


def read_trace(
    machines: Path,
    vms: Path,
    types: Path | None,
    lifetimes_known: bool,
    keep_pins: bool,
    reservations: Path | None = None,
) -> tuple[Trace, bool]:
    """Also says whether it dropped the pins, as it does if they leave a policy no choice."""
    fleet, catalog = (
        (file := MachinesFile(machines)).machines(),
        read_vm_types(types) if types else (),
    )
    table = read_vms(vms, fleet, catalog)
    if not len(table):
        raise InputError(vms, None, "there are no VMs to place")
    if unpin := not keep_pins and all(p.needs and p.needs.machine_id for p in table.profiles):
        free = {profile: _unpinned(profile) for profile in set(table.profiles)}
        table = dataclasses.replace(table, profiles=[free[each] for each in table.profiles])
    asked = reservations_in(reservations, fleet, table, catalog)
    return Trace(fleet, table, (), lifetimes_known, catalog, (), file.states, asked), unpin


def _unpinned(profile: Profile) -> Profile:
    needs = replace(profile.needs or Needs(), machine_id="")
    return replace(profile, needs=None if needs == Needs() else needs)
