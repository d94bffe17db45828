"""How the drains of a roll's machines stand."""

from collections.abc import Iterable, Iterator

from allocator.model.zone import Zone
from allocator.operations.stuck_causes import fixed_in_place
from berth.roll.steps import Host
from schemas.hosts import Left
from schemas.keys import key_of

UNTOLD = "stuck"
"""The code of a VM beyond those that its machine's status names."""


def fixed_on(zone: Zone, machine_id: str) -> list[Left]:
    """The VMs that no drain will move."""
    return [
        Left(vm.tenant, vm.vm.vm_id, refusal.code, refusal.reason)
        for vm in zone.residents_of(machine_id)
        if (refusal := fixed_in_place(vm))
    ]


def left_on(zone: Zone, host: Host) -> list[Left] | None:
    """Each of its VMs, once none can move and no move or stop is unconfirmed. Until then, None."""
    name = host.machine_id
    if zone.remnants.on(name) or host.status.stuck < zone.residents.count(zone.fleet.slot_of[name]):
        return None
    if any(vm.cause == "moving" for vm in zone.residents_of(name)):
        return None
    told = {(left.tenant, left.vm_id): left for left in (*host.status.left, *fixed_on(zone, name))}
    untold = UNTOLD, "it cannot move; `berth machines drain --dry-run` says why"
    return [
        told.get((vm.tenant, vm.vm.vm_id)) or Left(vm.tenant, vm.vm.vm_id, *untold)
        for vm in zone.residents_of(name)
    ]


def unconfirmed_on(zone: Zone, machine_id: str) -> Iterator[str]:
    for remnant in zone.remnants.on(machine_id):
        vm = key_of(remnant.copy.tenant, remnant.copy.vm.vm_id)
        is_move = remnant.kind == "source"
        yield f"the move of {vm} to {remnant.destination}" if is_move else f"the stop of {vm}"
    for arriving in zone.residents_of(machine_id):
        if arriving.cause == "moving":
            yield f"the move of {key_of(arriving.tenant, arriving.vm.vm_id)} to {machine_id}"


class Stillness:
    """Since when each drain has not changed."""

    def __init__(self, zone: Zone) -> None:
        self._zone = zone
        self._seen: dict[str, tuple[object, float]] = {}
        self.since = 0.0
        """The last change to any."""

    def look(self, machine_ids: Iterable[str], now: float) -> None:
        before, self._seen = self._seen, {}
        for name in machine_ids:
            status = self._zone.statuses.of(name)
            sight = status.vms, status.stuck, [r.generation for r in self._zone.remnants.on(name)]
            if name in before and before[name][0] == sight:
                self._seen[name] = before[name]
            else:
                self._seen[name], self.since = (sight, now), now
        if before.keys() - self._seen.keys():
            self.since = now

    def of(self, machine_id: str) -> float:
        """One that only waits for its turn is as lively as the others."""
        return self._seen[machine_id][1] if self._zone.remnants.on(machine_id) else self.since
