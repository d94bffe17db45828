"""Words why a drain cannot move a VM.

A create's rejection would mislead here: it leaves out the VM's own machine as not enabled, and
blames a `together` rule for what another member lacks.
"""

from collections.abc import Sequence

import numpy as np

from allocator.operations import moves
from allocator.placing.funnel import sieves
from allocator.refusal import Refusal
from allocator.requests.creating import Creating
from allocator.table.trial import Trial
from schemas.ledger import VmChange
from schemas.model import Group

_MACHINES_NAMED = 3


def holds_together(group: Group) -> bool:
    return group.rule == "together" and group.hard


def fixed_in_place(vm: VmChange) -> Refusal | None:
    """What keeps a VM on its machine whatever room there is."""
    if not vm.vm.may_move:
        return moves.not_migratable(vm)
    if vm.vm.needs and vm.vm.needs.machine_id == vm.machine_id:
        return Refusal("pinned", "the VM is pinned to this machine")
    return None


def no_place_for(
    creating: Creating,
    vm: VmChange,
    members: Sequence[VmChange],
    staying: tuple[VmChange, Refusal] | None,
) -> Refusal:
    """`members` could go with it, and include it. `staying` is tied to it too, and cannot go."""
    zone = creating.placer.zone
    groups = [group for group in vm.vm.groups if holds_together(group)]
    with Trial(zone.table) as trial:
        for member in members:
            trial.take_out(member)
        anchored = [group for group in groups if (vm.tenant, group.name) in zone.groups.members]
        if len(members) > 1 and not anchored and not staying:
            refusal = _reworded(creating, vm, creating.refusals.of(members))
            whole = f"{len(members)} VMs must move together, for group {groups[0].name!r}"
            return Refusal(refusal.code, f"{whole}; {refusal.reason}")
    with Trial(zone.table) as trial:
        trial.take_out(vm)
        refusal = creating.refusals.of([vm])
        if refusal.code != "together":
            refusal = _reworded(creating, vm, refusal)
            return Refusal(refusal.code, refusal.reason + _elsewhere(creating, vm, refusal.code))
        return _held_by_group(creating, vm, (anchored or groups)[0], staying)


def _held_by_group(
    creating: Creating, vm: VmChange, group: Group, staying: tuple[VmChange, Refusal] | None
) -> Refusal:
    reason = f"it must share a {group.scope} with group {group.name!r}"
    if group.scope != "machine":
        reason += ", where no machine in service suits it"
    if staying:
        reason += f"; {staying[0].vm.vm_id!r} cannot go with it: {staying[1].reason}"
    else:
        reason += "; the other members are on machines that do not drain"
    return Refusal("together", reason + _elsewhere(creating, vm, "together"))


def _reworded(creating: Creating, vm: VmChange, refusal: Refusal) -> Refusal:
    if refusal.code != "enabled":
        return refusal
    if vm.vm.needs and (pin := vm.vm.needs.machine_id):
        state = creating.placer.zone.fleet.state_of(pin)
        return Refusal("pinned", f"the VM is pinned to {pin!r}, which is {state}")
    return Refusal("no_other_machine", "no other machine is in service")


def _elsewhere(creating: Creating, vm: VmChange, code: str) -> str:
    """What the machines that are out of service have to offer."""
    placer, zone = creating.placer, creating.placer.zone
    fleet, validators = zone.fleet, {rule.name for rule in placer.engine.rulebook.validators}
    out = [name for name, status in zone.statuses.items() if status.state != "enabled"]
    slots = np.array([fleet.slot_of[name] for name in sorted(out) if name != vm.machine_id], int)
    for sieve in sieves(placer, vm):
        if sieve.rule == "enough_resources" and code in validators:
            break
        if len(slots) and sieve.rule != "enabled":
            slots = slots[sieve.passes(slots)]
    if not len(slots):
        return "; no machine but its own suits it" if code in validators else ""
    named = slots[:_MACHINES_NAMED].tolist()
    listed = ", ".join(f"{fleet.records[s].machine_id!r} ({fleet.states[s]})" for s in named)
    more = f" and {len(slots) - len(named):,} more" if len(slots) > len(named) else ""
    return f"; out of service, but would do: {listed}{more}"
