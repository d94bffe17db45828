"""Whether a VM may draw on a reservation, and what it then is."""

from msgspec.structs import replace

from allocator.model.bookings import Booked
from allocator.model.zone import Zone
from allocator.refusal import Refusal
from schemas.inputs import Request
from schemas.model import Needs, Vm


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
    its_type = zone.types.get(vm.type or terms.type)
    soft = tuple(group for group in vm.groups if group not in terms.groups)
    asked_size = vm.size or (its_type and vm.type not in ("", terms.type) and its_type.size)
    if vm.type not in ("", terms.type) and its_type is None:
        raise Refusal("unknown_type", f"the catalog has no VM type {vm.type!r}")
    differences = {
        "size": bool(asked_size) and asked_size != terms.size,
        "needs": _asks_more(asks, has)
        or bool(vm.type != terms.type and its_type and _asks_more(its_type.needs or Needs(), has)),
        "groups": any(g.hard or g.name in {x.name for x in terms.groups} for g in soft),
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
