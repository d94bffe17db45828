"""What somebody else says that a zone holds, whichever files it came from."""

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from allocator.model.zone import Zone
from allocator.placing.claims import resolve_type
from berth.files import InputError, MachinesFile, Profile
from berth.files.errors import FilePath
from berth.files.machines import DEFAULT_ZONE
from schemas.inputs import Adoptee
from schemas.model import Machine, MachineState, Needs, Resources, Vm


class Finding(Struct):
    kind: str
    subject: str
    """A machine, tenant/VM or tenant/group."""
    detail: str = ""


class Resident(NamedTuple):
    machine_id: str
    """It may be a machine that neither the listing nor the zone has."""
    adoptee: Adoptee
    """With its size."""


@dataclass
class Listing:
    machines: dict[str, Machine] | None = None
    """None if no file lists them, so that none can be called gone. The same goes for `vms`."""
    is_up: dict[str, bool] = field(default_factory=dict)
    is_enabled: dict[str, bool | None] = field(default_factory=dict)
    """None where the other scheduler may have disabled the machine, and no file tells."""
    used: dict[str, Resources] = field(default_factory=dict)
    """What the other scheduler counts on each machine, with the host's reserve."""
    vms: dict[str, Resident] | None = None
    left_out: list[Finding] = field(default_factory=list)
    """VMs that are on no machine."""
    unsure: set[str] = field(default_factory=set)
    """Those of them that may run all the same."""
    elsewhere: set[str] = field(default_factory=set)
    """The machines of other zones."""
    sized_by_name: set[str] = field(default_factory=set)
    """VMs with the size that their flavor's name has today, which may not be theirs."""
    doubts: dict[str, str] = field(default_factory=dict)
    """Why what is listed of a machine cannot be trusted."""
    guessed_disks: set[str] = field(default_factory=set)
    """New machines whose disk is taken to be what their VMs have."""

    def state_of(self, machine_id: str) -> MachineState:
        if not self.is_up.get(machine_id, True):
            return "unreachable"
        return "enabled" if self.is_enabled.get(machine_id, True) else "cordoned"


def read_fleet(path: FilePath, zone: str | None) -> tuple[str | None, Listing]:
    """One zone of a machines.csv, and its name if that is settled."""
    file = MachinesFile(path)
    fleet = file.machines()
    if list(fleet) == [DEFAULT_ZONE]:
        name = DEFAULT_ZONE
    elif zone in fleet or (zone is None and len(fleet) == 1):
        name = zone = zone or next(iter(fleet))
    else:
        raise InputError(path, None, f"give one of its zones as --zone: {', '.join(fleet)}")
    own = {machine.machine_id: machine for machine in fleet[name]}
    others = {machine.machine_id for machines in fleet.values() for machine in machines}
    listing = Listing(own, elsewhere=others - own.keys())
    for machine_id, state in file.states[name].items():
        listing.is_up[machine_id] = state != "unreachable"
        if state != "unreachable":
            listing.is_enabled[machine_id] = state == "enabled"
    return zone, listing


def unpinned(zone: Zone, profile: Profile, vm_id: str) -> tuple[str, Vm]:
    """In these files `machine_id` says where a VM is, and not where it must be."""
    vm, machine_id = profile.vm(vm_id), ""
    if vm.needs:
        machine_id, needs = vm.needs.machine_id, replace(vm.needs, machine_id="")
        vm.needs = None if needs == Needs() else needs
    return machine_id, vm if vm.size else resolve_type(zone, vm)


def is_elsewhere(listing: Listing, zone: Zone, profile: Profile) -> bool:
    if profile.zone:
        return profile.zone != zone.name
    return profile.needs is not None and profile.needs.machine_id in listing.elsewhere
