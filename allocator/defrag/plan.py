"""A plan, as it is shown, saved and applied."""

from collections.abc import Sequence

from allocator.defrag.sketch import Move
from allocator.model.zone import Zone
from schemas.model import Record


class PlannedMove(Record):
    """One step. It is valid once those in `after` are complete, whatever becomes of the rest."""

    tenant: str
    vm_id: str
    generation: int
    """If the VM has changed since, the step is refused."""
    source: str
    destination: str
    serves: str
    """The machine that it helps to empty, to mend or to make room on."""
    after: tuple[int, ...] = ()
    """Earlier steps, counted from 1."""
    with_previous: bool = False
    """It starts at once with the step before it, as members of a `together` group must."""


class Usage(Record):
    machines_in_use: int
    packing_density: float | None


class Room(Record):
    """How many VMs of a type are wanted, and how many fit without the plan and with it."""

    wanted: int
    before: int
    after: int


class Plan(Record):
    zone: str
    vms: int
    """How many were running."""
    before: Usage
    after: Usage
    fewest_machines: int
    """No arrangement of these VMs uses fewer."""
    moves: tuple[PlannedMove, ...]
    emptied: tuple[str, ...]
    goal_met: bool
    room: Room | None = None
    flaws_before: int = 0
    flaws_after: int = 0


def in_order(zone: Zone, moves: Sequence[Move], keeps_order: bool) -> tuple[PlannedMove, ...]:
    """A step comes after those that leave its destination, and after the last one of its groups.

    Seats, and validators that read usage, depend on more: then each machine's steps keep order.
    """
    records, steps, first = zone.fleet.records, [], 0
    leaving: dict[int, list[int]] = {}
    last: dict[object, int] = {}
    for number, (vm, source, destination, serves, with_previous) in enumerate(moves, 1):
        first = first if with_previous else number
        shared: list[object] = [(vm.tenant, group.name) for group in vm.vm.groups]
        shared += [source, destination] if keeps_order else []
        after = {*leaving.get(destination, ()), *(last[key] for key in shared if key in last)}
        last.update(dict.fromkeys(shared, number))
        leaving.setdefault(source, []).append(number)
        ends = vm.machine_id, records[destination].machine_id, records[serves].machine_id
        earlier = tuple(sorted(step for step in after if step < first))
        steps.append(
            PlannedMove(vm.tenant, vm.vm.vm_id, vm.generation, *ends, earlier, with_previous)
        )
    return tuple(steps)
