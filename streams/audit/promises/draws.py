"""A create that draws on a reservation gets what was reserved, and is refused only with cause."""

from collections.abc import Iterable

from msgspec.structs import replace

from schemas.inputs import Request
from schemas.model import Needs, Vm
from streams.audit.promises.bookings import Promised
from streams.audit.zone import Zone

_NO_NEEDS = Needs()


def covers(kept: Needs, asked: Needs) -> bool:
    return kept is asked or (
        set(kept.requires) >= set(asked.requires)
        and set(kept.forbids) >= set(asked.forbids)
        and kept.min_hardware_generation >= asked.min_hardware_generation
        and asked.machine_id in ("", kept.machine_id)
        and asked.numa_nodes in (0, kept.numa_nodes)
        and kept.dedicated_cores >= asked.dedicated_cores
    )


def as_drawn(zone: Zone, promised: Promised, asked: Vm) -> Vm:
    """With what the reservation and the VM's type supply."""
    terms = promised.booking.reservation
    own_groups = (group for group in asked.groups if group not in terms.groups)
    vm = replace(asked, size=asked.size or terms.size, groups=(*terms.groups, *own_groups))
    if vm_type := zone.types.get(asked.type or terms.type):
        vm.on_failure = asked.on_failure or vm_type.on_failure
        vm.migratable = vm_type.migratable if asked.migratable is None else asked.migratable
    return vm


def is_as_reserved(promised: Promised, vm: Vm) -> bool:
    """For a VM that has been placed."""
    terms = promised.booking.reservation
    has, reserved = vm.needs or _NO_NEEDS, terms.needs or _NO_NEEDS
    return (
        vm.size == terms.size
        and covers(has, reserved)
        and covers(reserved, has)
        and {g for g in vm.groups if g.hard} == {g for g in terms.groups if g.hard}
    )


def fault_in_refusal(
    promised: Promised | None, request: Request, code: str, time: float, waiting: Iterable[Vm]
) -> str:
    """`waiting` are the tenant's other VMs that wait, running once or not."""
    if promised is None or not promised.is_open or time >= promised.end:
        return ""
    if code == "unknown_reservation":
        is_true = False
    elif code == "reservation_not_started":
        is_true = time < promised.start
    elif code == "reservation_in_use":
        ahead = sum(vm.reservation == promised.key[1] for vm in waiting)
        is_true = len(request.vms) > promised.yet_to_give - ahead
    elif code == "reservation_mismatch":
        is_true = any(_may_ask_more(promised, vm) for vm in request.vms)
    else:
        is_true = promised.booking.state != "confirmed"
    return "" if is_true else f"is refused as {code}, which is not true of {promised}"


def _may_ask_more(promised: Promised, vm: Vm) -> bool:
    terms = promised.booking.reservation
    names = {group.name for group in terms.groups}
    return (
        vm.size not in (None, terms.size)
        or vm.type not in ("", terms.type)
        or not covers(terms.needs or _NO_NEEDS, vm.needs or _NO_NEEDS)
        or any(g.hard or g.name in names for g in vm.groups if g not in terms.groups)
    )
