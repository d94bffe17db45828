"""Whether a VM may draw on a reservation, and what it then is."""

from msgspec.structs import replace

from allocator.model.bookings import Booked
from allocator.model.zone import Zone
from allocator.refusal import Refusal
from schemas.inputs import Request
from schemas.model import Needs, Vm
from schemas.validation import MAX_GROUPS


def open_booking(zone: Zone, tenant: str, reservation_id: str) -> Booked:
    booked = zone.bookings.get((tenant, reservation_id))
    if booked is None or not booked.is_open:
        reason = f"the tenant has no reservation {reservation_id!r} in this zone, or it is over"
        raise Refusal("unknown_reservation", reason)
    return booked


def check_may_draw(zone: Zone, request: Request) -> None:
    booked = open_booking(zone, request.tenant, name := request.vms[0].reservation)
    if zone.now < booked.start:
        reason = f"the reservation {name!r} starts in {booked.start - zone.now:.10g} s"
        raise Refusal("reservation_not_started", reason)
    others = (w.request for w in zone.waitlist.drawing.get(booked.key, ()))
    left = booked.unclaimed - sum(len(other.vms) for other in others if other is not request)
    if len(request.vms) > left:
        count = booked.booking.reservation.count
        reason = f"asked for {len(request.vms)}; of the {count} VMs of {name!r}, {left} are left"
        raise Refusal("reservation_in_use", reason)


def as_reserved(zone: Zone, tenant: str, vm: Vm) -> Vm:
    """The VM with its reservation's size, needs and groups."""
    terms = zone.bookings[tenant, vm.reservation].booking.reservation
    has, asks = terms.needs or Needs(), vm.needs or Needs()
    its_type, soft = (
        zone.types.get(vm.type or terms.type),
        tuple(g for g in vm.groups if g not in terms.groups),
    )
    sizes, wishes = [vm.size], [asks]
    if vm.type not in ("", terms.type):  # its own type is as it was when it was reserved
        if its_type is None:
            raise Refusal("unknown_type", f"the catalog has no VM type {vm.type!r}")
        sizes.append(its_type.size)
        wishes.append(its_type.needs or Needs())
    names = {group.name for group in terms.groups}
    differences = {
        "size": any(size not in (None, terms.size) for size in sizes),
        "needs": any(_asks_more(each, has) for each in wishes),
        "groups": any(group.hard or group.name in names for group in soft)
        or len(names) + len(soft) > MAX_GROUPS,
    }
    for field in (field for field, differs in differences.items() if differs):
        reason = f"the reservation {vm.reservation!r} does not cover the {field} of {vm.vm_id!r}"
        raise Refusal("reservation_mismatch", reason)
    needs = replace(
        has,
        image=asks.image or has.image,
        prefers=tuple(dict.fromkeys(has.prefers + asks.prefers)),
        tolerates=tuple(dict.fromkeys(has.tolerates + asks.tolerates)),
    )
    return replace(
        vm,
        size=terms.size,
        type=vm.type or terms.type,
        needs=terms.needs if needs == has else needs,
        groups=terms.groups + soft,
        on_failure=vm.on_failure or (its_type.on_failure if its_type else None),
        migratable=its_type.migratable if its_type and vm.migratable is None else vm.migratable,
    )


def _asks_more(asks: Needs, has: Needs) -> bool:
    return (
        not (set(asks.requires) <= set(has.requires) and set(asks.forbids) <= set(has.forbids))
        or asks.min_hardware_generation > has.min_hardware_generation
        or asks.machine_id not in ("", has.machine_id)
        or asks.numa_nodes not in (0, has.numa_nodes)
        or asks.dedicated_cores > has.dedicated_cores
    )
