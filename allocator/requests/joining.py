"""Running VMs that join or leave groups. They stay where they are, so a rule may not hold."""

from collections.abc import Sequence

from msgspec.structs import replace

from allocator.model.columns import SCOPE_ROWS
from allocator.model.groups import terms_of
from allocator.model.zone import Zone
from allocator.placing.claims import check_groups_agree
from allocator.placing.limiter import Limiter
from allocator.refusal import Refusal
from allocator.table.layout import GROUPS
from allocator.table.trial import Trial
from schemas.inputs import Change
from schemas.ledger import VmChange
from schemas.model import Group, Vm
from schemas.validation import MAX_GROUPS


def regrouped(vm: Vm, terms: Change) -> tuple[Group, ...]:
    groups = {group.name: group for group in vm.groups + terms.groups}
    for name in terms.leave_groups:
        groups.pop(name, None)
    if len(groups) > MAX_GROUPS:
        raise Refusal("invalid", f"{vm.vm_id!r} would be in more than {MAX_GROUPS} groups")
    return tuple(groups.values())


def check_joining(limiter: Limiter, changes: Sequence[VmChange], as_flaw: bool) -> None:
    """Each VM is judged with all the others in their new groups."""
    zone = limiter.zone
    had = [zone.table.vm(zone.table.find(vm.tenant, vm.vm.vm_id)).vm.groups for vm in changes]
    homes = {group.name: _domains_of(zone, changes[0], group) for group in changes[0].vm.groups}
    slots = [zone.fleet.slot_of[vm.machine_id] for vm in changes]
    if len(changes) > 1:  # they change one at a time, so a group cannot change its terms with them
        check_groups_agree(zone, changes)
    with Trial(zone.table) as trial:
        for vm in changes:
            trial.take_out(vm, GROUPS)
        check_groups_agree(zone, changes)
        rows = [trial.add_to_groups(vm, slot) for vm, slot in zip(changes, slots, strict=True)]
        for vm, before, slot, row in () if as_flaw else zip(changes, had, slots, rows, strict=True):
            mark = trial.mark()
            trial.lift([row])
            for group in (group for group in vm.vm.groups if group.hard and group not in before):
                home = homes[group.name] or {_domain(zone, slots[0], group)}
                if not _holds(limiter, vm, slot, group, home):
                    raise Refusal(group.rule, _objection(vm, group))
            trial.roll_back(mark)


def _holds(limiter: Limiter, vm: VmChange, slot: int, group: Group, home: set[int]) -> bool:
    if group.rule == "together":
        return _domain(limiter.zone, slot, group) in home
    limits = limiter.hard(replace(vm, vm=replace(vm.vm, groups=(group,))))
    return all(x.admits(limiter.zone.fleet, slot) for x in limits if x.rule == group.rule)


def _domains_of(zone: Zone, vm: VmChange, group: Group) -> set[int]:
    """Where the group is, if it is on these terms."""
    members = zone.groups.members.get((vm.tenant, group.name))
    return (
        set(members.by_domain) if members and terms_of(members.group) == terms_of(group) else set()
    )


def _domain(zone: Zone, slot: int, group: Group) -> int:
    return int(zone.fleet.machines.facts.item(SCOPE_ROWS[group.scope], slot))


def _objection(vm: VmChange, group: Group) -> str:
    return (
        f"{group.rule}: where it runs, {vm.vm.vm_id!r} breaks {group.rule}:{group.scope} of group "
        f"{group.name!r}; prefer the group, or have an operator move it or record the flaw"
    )
