"""Tries a failover as it goes with no plan: the most urgent VM first, by the zone's policy."""

from collections.abc import Sequence

from allocator.placing.holds import FIRST, lift_holds
from allocator.placing.placer import Placer
from allocator.preempting.planner import Preemption
from allocator.table.trial import Trial
from schemas.ledger import VmChange


def by_urgency(vm: VmChange) -> tuple[bool, int, int]:
    """A reservation's VMs were promised their room."""
    return not vm.vm.reservation, -vm.priority, vm.generation


def left_without_room(
    placer: Placer, preemption: Preemption, vms: Sequence[VmChange]
) -> list[VmChange]:
    """The VMs must be out of their groups, and their machines out of bounds."""
    zone, stranded = placer.zone, []
    with Trial(zone.table) as trial:
        for vm in sorted(vms, key=by_urgency):
            slots = placer.place([vm])
            if not slots and lift_holds(zone, trial, vm.priority, [vm], FIRST):
                slots = placer.place([vm])
            if not slots and (found := preemption.plan([vm])):
                slots = found[0]
                for victim in found[1]:
                    trial.take_out(victim)
            if slots:
                trial.add(vm, slots[0])
            else:
                stranded.append(vm)
    return stranded
