"""The room that the zone cannot take back: that of earmarks, and of VMs that are not spot."""

from collections import Counter
from collections.abc import Iterable, Iterator

from schemas.ledger import VmChange
from streams.audit.hosts import Host
from streams.audit.parts import Part
from streams.audit.promises.bookings import Bookings
from streams.audit.terms import is_spot
from streams.audit.zone import Zone


def firm_on(
    zone: Zone, bookings: Bookings, machine_id: str, time: float, with_spot: bool = False
) -> Iterator[VmChange]:
    """What the machine must be able to run at that time, which is now or later."""
    for key in zone.hosts[machine_id].vms:
        vm = zone.vms[key]
        if not vm.vm.reservation:
            if with_spot or not is_spot(vm, zone.settings):
                yield vm
        elif (promised := bookings.of(vm.tenant, vm.vm)) is None or time < promised.gone_by:
            yield vm
    if machine_id in bookings.on_machine:
        for promised, vm in bookings.earmarks_on(machine_id):
            if promised.start <= time < promised.gone_by:
                yield vm


def left_by(host: Host, vms: Iterable[VmChange]) -> tuple[Counter[str], Counter[Part]]:
    """What would be free with only these VMs on it: in all, and on each node and device."""
    free, free_parts = Counter(host.usable), Counter(host.parts.usable)
    for vm in vms:
        for name, amount in host.taken_by(vm.vm):
            free[name] -= amount
        if vm.seat:
            free_parts.subtract(host.parts_taken_by(vm))
    return free, free_parts
