"""Which VMs must be decided together because they share groups."""

from collections.abc import Callable, Iterable

from schemas.ledger import VmChange
from schemas.model import Group


def by_priority(vm: VmChange) -> tuple[int, int]:
    return -vm.priority, vm.generation


class GroupClosure:
    def __init__(self, vms: Iterable[VmChange], binds: Callable[[Group], bool]) -> None:
        self._binds = binds
        self._members: dict[tuple[str, str], list[VmChange]] = {}
        for vm in vms:
            for group in filter(binds, vm.vm.groups):
                self._members.setdefault((vm.tenant, group.name), []).append(vm)

    def around(self, vms: Iterable[VmChange], counts: Callable[[VmChange], bool]) -> list[VmChange]:
        """These, and all that count and are tied to them, directly or through others."""
        found = {vm.generation: vm for vm in vms}
        unvisited = list(found.values())
        seen: set[tuple[str, str]] = set()
        while unvisited:
            vm = unvisited.pop()
            groups = {(vm.tenant, group.name) for group in vm.vm.groups if self._binds(group)}
            for group in groups - seen:
                for member in self._members.get(group, ()):
                    if member.generation not in found and counts(member):
                        found[member.generation] = member
                        unvisited.append(member)
            seen |= groups
        return sorted(found.values(), key=by_priority)
