"""A VM's seat is what it asked for, and promises no node or device twice."""

from collections import Counter

from schemas.hardware import NODE_RESOURCES
from schemas.ledger import Seated, VmChange
from schemas.model import Seat
from schemas.units import amounts_of
from streams.audit.findings import Finding
from streams.audit.hosts import Host
from streams.audit.parts import Part, devices_in, is_near
from streams.audit.zone import Zone

_NO_SEAT = Seat()


def fault_in_seat(host: Host, change: VmChange, before: VmChange | None) -> Finding:
    """Call it once the zone has the change. `before` is the VM as it was on this same machine."""
    if before and (before.seat, before.vm.size) == (change.seat, change.vm.size):
        return None
    had, taken = host.parts_taken_by(before) if before else {}, host.parts_taken_by(change)
    grown = [part for part, amount in taken.items() if amount > had.get(part, 0)]
    # An adopted VM may have fewer nodes than it asks for, and go on so.
    is_as_it_was = before and (before.seat, before.vm.needs) == (change.seat, change.vm.needs)
    if fault := _in_nodes(host, change, bool(is_as_it_was)) or _in_devices(
        host, change, taken.keys() - had.keys()
    ):
        return fault
    for part in grown:
        if excess := host.parts.excess(part):
            return "capacity", f"brings machine {change.machine_id!r} to {excess}"
    return None


def fault_in_new_seat(host: Host, change: VmChange) -> Finding:
    """Room apart."""
    return _in_nodes(host, change, False) or _in_devices(host, change, {*host.parts.devices})


def fault_in_seating(zone: Zone, note: Seated) -> str:
    """Call it before the zone has the event."""
    vm = zone.vms.get((note.tenant, note.vm_id))
    if vm is None:
        return "is given a seat, but does not run"
    host = zone.hosts[vm.machine_id]
    if vm.seat and not (_in_nodes(host, vm, False) or _in_devices(host, vm, set())):
        return "is given a seat, but has one, and its host is not told"
    return ""


def _in_nodes(host: Host, change: VmChange, any_number_will_do: bool) -> Finding:
    seat, needs, count = change.seat or _NO_SEAT, change.vm.needs, host.parts.nodes
    nodes, wanted = seat.numa_nodes, needs.numa_nodes if needs else 0
    if list(nodes) != sorted(set(nodes) & set(range(max(count, 1)))):
        return "numa_nodes", f"sits on the NUMA nodes {list(nodes)} of {max(count, 1)}"
    if wanted and ((len(nodes) != wanted and not any_number_will_do) or seat.numa_shares):
        return "numa_nodes", f"is not split evenly over the {wanted} NUMA nodes that it asks for"
    asked = {name: n for name, n in host.taken_by(change.vm) if name in NODE_RESOURCES}
    if count and asked and not nodes:
        return "numa_nodes", f"sits on no NUMA node of {change.machine_id!r}"
    if seat.numa_shares:
        shares = sum((Counter(dict(amounts_of(share))) for share in seat.numa_shares), Counter())
        if shares != asked or len(seat.numa_shares) != len(nodes):
            return "numa_nodes", "has shares of NUMA nodes that do not add up to its size"
    return None


def _in_devices(host: Host, change: VmChange, new: set[Part]) -> Finding:
    seat, needs, devices = change.seat or _NO_SEAT, change.vm.needs, host.parts.devices
    given = devices_in(seat)
    counts = Counter(part.resource for part in devices.keys() & given)
    needed = host.parts.devices_needed(dict(host.taken_by(change.vm)))
    if counts != needed or counts.total() != len(given):
        return "devices", f"has the devices [{', '.join(map(str, given))}], but needs {needed}"
    for part in sorted(new.intersection(given)):
        if devices[part].failed:
            return "devices", f"is given {part} of {change.machine_id!r}, which has failed"
        if needs and needs.numa_nodes and not is_near(devices[part], seat.numa_nodes):
            return "devices", f"is given {part}, which belongs to none of its NUMA nodes"
    return None
