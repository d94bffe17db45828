"""A VM whose terms change keeps its room, but may come to need what has been promised to others."""

from collections.abc import Sequence

from allocator.headroom.kinds import fate_of
from allocator.model.zone import Zone, is_spot
from allocator.refusal import Refusal
from allocator.requests.creating import Creating
from allocator.reserving.earmarking import Earmarking
from allocator.reserving.shifting import find_all
from schemas.ledger import VmChange
from schemas.model import Group
from schemas.reservations import Earmark


def check_promises(
    creating: Creating, befores: Sequence[VmChange], afters: Sequence[VmChange]
) -> list[Earmark]:
    """Returns the earmarks that must shift, as they do for a VM that is no longer spot."""
    zone, pairs = creating.placer.zone, list(zip(befores, afters, strict=True))
    for before, after in pairs:
        if (name := before.vm.reservation) and _hard_groups(before) != _hard_groups(after):
            reason = f"{before.vm.vm_id!r} has the hard groups of its reservation, {name!r}"
            raise Refusal("reservation_mismatch", reason)
    pairs = [(before, after) for before, after in pairs if _asks_more(zone, before, after)]
    if not pairs or not (zone.bookings.on_slot or creating.headroom.is_on):
        return []
    slots = [zone.fleet.slot_of[after.machine_id] for _, after in pairs]
    creating.headroom.look()
    with Earmarking(creating.placer) as plan:
        for (before, after), slot in zip(pairs, slots, strict=True):
            plan.take_out(before)
            plan.add_seated(after, slot)
        if not all(find_all(plan, plan.refit(slot)) for slot in zone.fleet.in_order(slots)):
            raise Refusal("enough_resources", "it runs in reserved room, which only spot VMs may")
        if not creating.headroom.allows([after for _, after in pairs], slots):
            raise creating.headroom.refusal()
        return plan.events()


def _asks_more(zone: Zone, before: VmChange, after: VmChange) -> bool:
    joins = not _hard_groups(after) <= _hard_groups(before)
    if is_spot(zone, after):
        return joins and zone.settings.has_headroom
    return joins or is_spot(zone, before) or fate_of(after.vm) > fate_of(before.vm)


def _hard_groups(vm: VmChange) -> set[Group]:
    return {group for group in vm.vm.groups if group.hard}
