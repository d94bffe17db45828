"""How a listing differs from the zone."""

from collections.abc import Iterator

from allocator.model.zone import Zone
from berth.adopt.listing import Finding, Listing
from berth.files.hardware import hardware_cells
from schemas.model import OUT_OF_TOUCH, Machine, Resources
from schemas.units import amounts_of, describe

# These come and go in the normal course of things.
_NOT_COMPARED = ("images", "maintenance_due")


def drift(zone: Zone, listing: Listing) -> list[Finding]:
    return [*_of_machines(zone, listing), *_of_vms(zone, listing)]


def _of_machines(zone: Zone, listing: Listing) -> Iterator[Finding]:
    if listing.machines is None:
        return
    fleet = zone.fleet
    for name, machine in listing.machines.items():
        if (slot := fleet.slot_of.get(name)) is None:
            state = listing.state_of(name)
            yield Finding("machine_new", name, "" if state == "enabled" else state)
            continue
        changes = list(_differences(fleet.records[slot], machine))
        if listing.is_up.get(name) == (fleet.states[slot] in OUT_OF_TOUCH):
            listed = "up" if listing.is_up[name] else "down"
            changes.append(f"{fleet.states[slot]} in the zone, listed as {listed}")
        elif fleet.states[slot] == "enabled" and listing.is_enabled.get(name) is False:
            changes.append("enabled in the zone, listed as disabled")
        elif fleet.states[slot] == "cordoned" and listing.is_enabled.get(name):
            changes.append("cordoned in the zone, listed as enabled")
        if changes:
            yield Finding("machine_changed", name, "; ".join(changes))
    for name in sorted(fleet.slot_of.keys() - listing.machines.keys()):
        yield Finding("machine_gone", name)


def _differences(known: Machine, listed: Machine) -> Iterator[str]:
    for field in Machine.__struct_fields__ if known != listed else ():
        ours, theirs = (_text(_field(machine, field)) for machine in (known, listed))
        if field not in _NOT_COMPARED and ours != theirs:
            yield f"{field} {ours} in the zone, listed as {theirs}"


def _field(machine: Machine, name: str) -> object:
    if name == "numa_nodes":
        return " + ".join(map(_text, machine.numa_nodes))
    return hardware_cells(machine)[name] if name == "devices" else getattr(machine, name)


def _text(value: object) -> str:
    if isinstance(value, Resources):
        value = tuple(describe(*amount) for amount in amounts_of(value))
    elif isinstance(value, tuple):
        value = tuple(sorted(value))
    return (", ".join(value) if isinstance(value, tuple) else str(value or "")) or "none"


def _of_vms(zone: Zone, listing: Listing) -> Iterator[Finding]:
    if listing.vms is None:
        return
    for key, (machine_id, adoptee) in listing.vms.items():
        if (known := zone.vms.get(key)) is None:
            yield Finding("vm_new", key, f"on {machine_id}")
            continue
        # In the middle of a move, either end is right.
        source = zone.remnants.sources.get(key)
        if source and source.copy.machine_id == machine_id:
            known = source.copy
        if known.machine_id != machine_id:
            detail = f"on {known.machine_id} in the zone, listed on {machine_id}"
            yield Finding("vm_elsewhere", key, detail)
        if known.vm.size != adoptee.vm.size:
            detail = f"{_text(known.vm.size)} in the zone, listed as {_text(adoptee.vm.size)}"
            yield Finding("vm_resized", key, detail)
        if known.vm.stopped != adoptee.vm.stopped:
            ours, theirs = ("stopped" if vm.stopped else "running" for vm in (known.vm, adoptee.vm))
            yield Finding("vm_switched", key, f"{ours} in the zone, listed as {theirs}")
    for key in sorted(zone.vms.keys() - listing.vms.keys() - listing.unsure):
        yield Finding("vm_gone", key, f"on {zone.vms[key].machine_id} in the zone")
