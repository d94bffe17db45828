"""Moves all the members of a `together` group at once, which is how they can leave its domain."""

from allocator.defrag.sketch import Sketch
from allocator.model.groups import GroupKey
from allocator.model.members import rows_in_groups
from allocator.placing.placer import largest_first
from allocator.table.layout import KEEPS_EVEN
from allocator.table.trial import Trial
from schemas.ledger import VmChange
from schemas.validation import MAX_VMS


def together_groups(vm: VmChange) -> list[GroupKey]:
    return [(vm.tenant, group.name) for group in vm.vm.groups if group.rule == "together"]


def move_whole(sketch: Sketch, key: GroupKey, most: int) -> bool:
    """If the group has over `most` members, or no other place, nothing changes."""
    zone, members = sketch.zone, sketch.zone.groups.members[key]
    if not 1 < (count := sum(members.by_domain.values())) <= min(most, MAX_VMS):
        return False
    vms = [*map(zone.table.vm, rows_in_groups(zone, key[0], [key[1]]).tolist())]
    sources = sorted({zone.fleet.slot_of[vm.machine_id] for vm in vms})
    movable = {vm.generation for slot in sources for vm in sketch.movable_on(slot)}
    if len(vms) != count or not movable.issuperset(vm.generation for vm in vms):
        return False
    vms.sort(key=lambda vm: vm.generation)
    mark = sketch.mark()
    for slot in sources:
        sketch.close(slot)
    with Trial(zone.table) as trial:
        for vm in vms:
            trial.take_out(vm, KEEPS_EVEN)
        slots = sketch.placer.search([*map(sketch.claim, vms)], trial)
    sketch.roll_back(mark)
    if not (slots and all(map(sketch.is_no_worse, vms, slots))):
        return False
    for place, index in enumerate(largest_first(vms)):
        sketch.move(vms[index], slots[index], with_previous=place > 0)
    return True
