"""Whether the VMs of some failed machines could all be restarted.

It says no only with proof. So wherever it simplifies, it errs towards yes: `spread` groups are left
out, and VMs of different kinds do not compete for a node or a device, only for a machine's totals.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from schemas.hardware import NODE_RESOURCES, WHOLE
from schemas.ledger import VmChange
from schemas.model import Group, Needs, Resources
from streams.audit.hosts import Domain, Host, amounts
from streams.audit.parts import Part
from streams.audit.promises.firm import left_by
from streams.audit.zone import Zone

_ROOMIEST = 32
"""Most failures are absorbed by so few machines, and then no other is looked at."""
_MOST_STEPS = 3000

Kind = tuple[str, Needs | None, Resources | None]
"""The tenant if any machine is reserved for it, the needs, and the size."""
_Members = defaultdict[tuple[str, str], Counter[tuple[Domain, str]]]
"""For each tenant's group, how many it has of each domain and fault domain."""


def rules_of(vm: VmChange) -> list[Group]:
    return [group for group in vm.vm.groups if group.hard and group.rule != "spread"]


class Restarts:
    def __init__(self, zone: Zone, firm: Mapping[str, Sequence[VmChange]]) -> None:
        """`firm` has what takes room on each machine."""
        self._hosts = zone.hosts
        self.work = len(firm) + sum(map(len, firm.values()))
        """How many machines and VMs have been looked at."""
        self.free: dict[str, Counter[str]] = {}
        self._free_parts: dict[str, Counter[Part]] = {}
        self._members: defaultdict[tuple[str, str], list[tuple[str, Group]]] = defaultdict(list)
        for name, vms in firm.items():
            if zone.hosts[name].state == "enabled":
                self.free[name], self._free_parts[name] = left_by(zone.hosts[name], vms)
            for vm in vms:
                for group in rules_of(vm) if vm.vm.groups else ():
                    self._members[vm.tenant, group.name].append((name, group))
        self._roomiest = sorted(self.free, key=lambda name: (-self.free[name]["cpu"], name))
        self._owners = {host.machine.reserved_for for host in zone.hosts.values()}
        self._copies: dict[tuple[Kind, int], dict[str, int]] = {}

    def are_impossible(self, failed: Collection[str], vms: Sequence[VmChange]) -> bool:
        vms = sorted(vms, key=_hardest_first)
        if self._search(failed, vms, _ROOMIEST, len(vms)):
            return False
        everywhere = len(self._roomiest)
        return (
            self._lack_room(failed, vms)
            or any(self._search(failed, [vm], everywhere, 1) is False for vm in vms if rules_of(vm))
            or self._search(failed, vms, everywhere, len(vms) + _MOST_STEPS) is False
        )

    def _kind_of(self, vm: VmChange) -> Kind:
        return vm.tenant if vm.tenant in self._owners else "", vm.vm.needs, vm.vm.size

    def _copies_of(self, vm: VmChange, among: int) -> dict[str, int]:
        """At most how many of its kind each of the roomiest machines could take, if any."""
        key = self._kind_of(vm), min(among, len(self._roomiest))
        if key not in self._copies:
            self.work += key[1]
            found = ((name, self._most_copies(name, vm)) for name in self._roomiest[:among])
            self._copies[key] = {name: copies for name, copies in found if copies > 0}
        return self._copies[key]

    def _most_copies(self, name: str, vm: VmChange) -> int:
        host, free, parts = self._hosts[name], self.free[name], self._free_parts[name]
        asked, wanted = dict(host.taken_by(vm.vm)), vm.vm.needs.numa_nodes if vm.vm.needs else 0
        copies = min((free[r] // amount for r, amount in asked.items()), default=WHOLE)
        if copies <= 0 or host.objection(vm.tenant, vm.vm.needs):
            return 0
        if wanted and host.parts.nodes:
            each = {r: asked[r] // wanted for r in NODE_RESOURCES if asked.get(r, 0) >= wanted}
            on_nodes = [
                max(0, min((parts[Part(r, node)] // n for r, n in each.items()), default=copies))
                for node in range(host.parts.nodes)
            ]
            copies = min(copies, sum(on_nodes) // wanted) * (sum(map(bool, on_nodes)) >= wanted)
        elif wanted > 1:
            return 0
        for resource, needed in host.parts.devices_needed(asked).items():
            working = (p for p, d in host.parts.devices.items() if not d.failed)
            share = min(asked[resource], WHOLE)
            shares = sum(max(parts[p], 0) // share for p in working if p.resource == resource)
            copies = min(copies, shares // needed)
        return copies

    def _lack_room(self, failed: Collection[str], vms: Sequence[VmChange]) -> bool:
        """By counts and totals, which hold however the VMs are arranged."""
        counts, samples = Counter(map(self._kind_of, vms)), {self._kind_of(vm): vm for vm in vms}
        homes: defaultdict[object, set[str]] = defaultdict(set)
        loads: defaultdict[object, Counter[str]] = defaultdict(Counter)
        for kind, vm in samples.items():
            copies = self._copies_of(vm, len(self._roomiest))
            room = {name: count for name, count in copies.items() if name not in failed}
            self.work += len(copies) + len(counts)
            if sum(n for other, n in counts.items() if _holds(other, kind)) > sum(room.values()):
                return True
            for family in (None, kind[:2]):  # all the VMs, and those of the same needs
                homes[family].update(room)
                loads[family].update({r: n * counts[kind] for r, n in amounts(kind[2])})
        return any(
            amount > sum(max(self.free[name][resource], 0) for name in homes[family])
            for family, load in loads.items()
            for resource, amount in load.items()
        )

    def _search(
        self, failed: Collection[str], vms: Sequence[VmChange], among: int, steps: int
    ) -> bool | None:
        """Whether they fit on the roomiest machines. None if so many steps do not tell."""
        taken: defaultdict[str, Counter[object]] = defaultdict(Counter)
        """On each machine, by resource, and how many VMs of each kind."""
        members, chosen = self._surviving_members(failed, vms), [0] * len(vms)

        def count(vm: VmChange, host: Host, step: int) -> None:
            for what, amount in (*host.taken_by(vm.vm), (self._kind_of(vm), 1)):
                taken[host.machine.machine_id][what] += step * amount
            for group in rules_of(vm):
                members[vm.tenant, group.name][host.domain(group.scope), group.fault_domain] += step

        def choices(index: int) -> Iterator[bool]:
            """While it is paused, the VM is on its machine."""
            vm, rules, kind = vms[index], rules_of(vms[index]), self._kind_of(vms[index])
            is_twin = index and _terms_of(vm) == _terms_of(vms[index - 1])
            first = chosen[index - 1] if is_twin else 0  # like VMs need not be tried in each order
            for place, (name, copies) in enumerate(self._copies_of(vm, among).items()):
                self.work += 1
                if place < first or name in failed or taken[name][kind] >= copies:
                    continue
                host, used, free = self._hosts[name], taken[name], self.free[name]
                if all(used[r] + n <= free[r] for r, n in host.taken_by(vm.vm)) and all(
                    _keeps(group, host, members[vm.tenant, group.name]) for group in rules
                ):
                    chosen[index] = place
                    count(vm, host, 1)
                    yield True
                    count(vm, host, -1)

        stack: list[Iterator[bool]] = []
        while len(stack) < len(vms):
            if (steps := steps - 1) < 0:
                return None
            stack.append(choices(len(stack)))
            while not next(stack[-1], False):
                stack.pop()
                if not stack:
                    return False
        return True

    def _surviving_members(self, failed: Collection[str], vms: Sequence[VmChange]) -> _Members:
        members: _Members = defaultdict(Counter)
        for key in {(vm.tenant, group.name) for vm in vms for group in rules_of(vm)}:
            self.work += len(self._members[key])
            for name, group in self._members[key]:
                if name not in failed:
                    members[key][self._hosts[name].domain(group.scope), group.fault_domain] += 1
        return members


def _terms_of(vm: VmChange) -> object:
    """VMs with the same terms can take each other's place."""
    return vm.tenant, vm.vm.size, vm.vm.needs, vm.vm.groups


def _hardest_first(vm: VmChange) -> tuple[object, ...]:
    size, names = vm.vm.size or Resources(), [group.name for group in rules_of(vm)]
    return not names, -size.gpu_millis, -size.cpu_millis, -size.memory_bytes, vm.tenant, names


def _holds(larger: Kind, smaller: Kind) -> bool:
    """Whether a VM of the smaller kind would fit wherever one of the larger does."""
    has = dict(amounts(larger[2]))
    return larger[:2] == smaller[:2] and all(has.get(r, 0) >= n for r, n in amounts(smaller[2]))


def _keeps(group: Group, host: Host, members: Counter[tuple[Domain, str]]) -> bool:
    domain = host.domain(group.scope)
    if group.rule == "apart":
        return not members[domain, group.fault_domain]
    present = [place for place, count in members.items() if count]
    if group.rule == "domains":
        return all(there != domain or fault == group.fault_domain for there, fault in present)
    return not present or any(there == domain for there, _ in present)
