"""Judges a plan step by step, with plain dictionaries and none of the allocator's code."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from schemas.ledger import VmChange
from schemas.model import Group, Machine, Needs, Resources
from schemas.units import amounts_of


def _amounts(size: Resources | None) -> Counter[str]:
    return Counter(dict(amounts_of(size))) if size else Counter()


def _usable(machine: Machine) -> Counter[str]:
    left = _amounts(machine.capacity) - _amounts(machine.reserve)
    for name in ("cpu", "memory", "disk"):
        left[name] = left[name] * getattr(machine, f"{name}_overcommit_percent") // 100
    return left


class Referee:
    """It raises AssertionError at a step that breaks a rule."""

    def __init__(
        self, machines: Iterable[Machine], states: Mapping[str, str], vms: Iterable[VmChange]
    ) -> None:
        self.machines, self.states = {m.machine_id: m for m in machines}, states
        self.vms = {(vm.tenant, vm.vm.vm_id): vm for vm in vms}
        self.where = {key: vm.machine_id for key, vm in self.vms.items()}
        self.free = {name: _usable(machine) for name, machine in self.machines.items()}
        self._members, self._in_the_air = defaultdict(list), set()
        for key, vm in self.vms.items():
            self.free[vm.machine_id].subtract(_amounts(vm.vm.size))
            for group in vm.vm.groups:
                self._members[vm.tenant, group.name].append((key, group.fault_domain))

    def machines_in_use(self) -> set[str]:
        return set(self.where.values())

    def density(self) -> float:
        offered = sum(_usable(self.machines[name])["cpu"] for name in self.machines_in_use())
        return sum(vm.vm.size.cpu_millis for vm in self.vms.values()) / offered

    def take_all(self, steps) -> None:
        """A VM that starts at once with the one before it no longer counts in its groups."""
        for unit in units_of(steps):
            self._in_the_air = {(step.tenant, step.vm_id) for step in unit}
            for step in unit:
                self.take(step)

    def take(self, step) -> None:
        key, to = (step.tenant, step.vm_id), step.destination
        vm, size = self.vms[key], _amounts(self.vms[key].vm.size)
        assert (self.where[key], vm.generation) == (step.source, step.generation), step
        assert vm.vm.may_move and vm.cause != "moving" and to != step.source, step
        assert self.states[step.source] not in ("unreachable", "fenced"), step
        assert self._suits(vm, to), step
        assert all(self.free[to][name] >= amount for name, amount in size.items()), step
        assert all(self._group_allows(key, group, to) for group in vm.vm.groups), step
        self.free[to].subtract(size)
        self.free[step.source].update(size)
        self.where[key] = to
        self._in_the_air.discard(key)

    def _suits(self, vm: VmChange, name: str) -> bool:
        machine, needs = self.machines[name], vm.vm.needs or Needs()
        return (
            self.states[name] == "enabled"
            and machine.reserved_for in ("", vm.tenant)
            and machine.hardware_generation >= needs.min_hardware_generation
            and set(needs.requires) <= set(machine.labels)
            and not set(needs.forbids) & set(machine.labels)
            and needs.machine_id in ("", name)
        )

    def _domain(self, name: str, scope: str) -> object:
        machine = self.machines[name]
        rack = (machine.cluster, machine.rack or name)
        return {"machine": name, "rack": rack, "zone": "zone"}.get(scope) or getattr(machine, scope)

    def _group_allows(self, key: tuple[str, str], group: Group, to: str) -> bool:
        here, vm = self._domain(to, group.scope), self.vms[key]
        peers = [
            (self._domain(self.where[peer], group.scope), fault_domain)
            for peer, fault_domain in self._members[vm.tenant, group.name]
            if peer != key and peer not in self._in_the_air
        ]
        counts = Counter(domain for domain, _ in peers)
        if group.rule == "spread":
            least = min(
                counts[self._domain(name, group.scope)]
                for name, machine in self.machines.items()
                if self._suits(vm, name) and _amounts(vm.vm.size) <= _usable(machine)
            )
            return counts[here] + 1 - least <= group.max_skew
        return {
            "apart": here not in counts,
            "together": here in counts or not counts,
            "domains": all(own == group.fault_domain for domain, own in peers if domain == here),
        }[group.rule]


def units_of(steps) -> list[list]:
    units = []
    for step in steps:
        units[-1].append(step) if step.with_previous else units.append([step])
    return units


def referee_of(zone) -> Referee:
    fleet = zone.fleet
    states = {name: fleet.states[slot] for name, slot in fleet.slot_of.items()}
    return Referee(fleet.records.values(), states, zone.vms.values())
