"""A machine as the ledger describes it, and what it may hold."""

from collections import defaultdict
from functools import lru_cache

from schemas.ledger import VmChange
from schemas.model import Machine, Needs, Quota, Resources, Vm
from streams.audit.parts import Part, Parts

VmKey = tuple[str, str]
"""The tenant, and the VM's id."""
Domain = tuple[str, ...]
Amounts = tuple[tuple[str, int], ...]

_LARGEST_AMOUNT = 2**53
_NO_PARTS = Parts(Machine("", Resources()), {})


def _named(size: Resources | Quota) -> list[tuple[str, int | None]]:
    return [
        ("cpu", size.cpu_millis),
        ("memory", size.memory_bytes),
        ("disk", size.disk_bytes),
        ("gpu", size.gpu_millis),
        *((amount.name, amount.millis) for amount in size.custom),
    ]


@lru_cache(maxsize=16384)
def amounts(size: Resources | None) -> Amounts:
    return tuple((name, amount) for name, amount in _named(size) if amount) if size else ()


def limits(quota: Quota) -> dict[str, int]:
    named = [("vms", quota.vms), *_named(quota)]
    return {name: limit for name, limit in named if limit is not None}


def _usable(machine: Machine) -> dict[str, int]:
    kept = dict(amounts(machine.reserve))
    percents = {
        "cpu": machine.cpu_overcommit_percent,
        "memory": machine.memory_overcommit_percent,
        "disk": machine.disk_overcommit_percent,
    }
    return {
        name: min(_LARGEST_AMOUNT, (amount - kept.get(name, 0)) * percents.get(name, 100) // 100)
        for name, amount in amounts(machine.capacity)
    }


class Cluster:
    """Totals over the cluster's machines, whatever their state."""

    __slots__ = ("machines", "name", "usable", "used", "vms")

    def __init__(self, name: str) -> None:
        self.name = name
        self.machines = self.vms = 0
        self.usable: defaultdict[str, int] = defaultdict(int)
        self.used: defaultdict[str, int] = defaultdict(int)


class Host:
    __slots__ = ("cluster", "free", "machine", "parts", "state", "takes_anyone", "usable", "vms")

    def __init__(self, machine: Machine, state: str, cluster: Cluster) -> None:
        self.machine, self.state, self.cluster = machine, state, cluster
        self.usable = _usable(machine)
        self.free = defaultdict(int, self.usable)
        self.vms: set[VmKey] = set()
        has_parts = machine.numa_nodes or machine.devices or machine.capacity.gpu_millis
        self.parts = Parts(machine, self.usable) if has_parts else _NO_PARTS
        self.takes_anyone = not (machine.reserved_for or machine.taints or self.parts.usable)
        """Whether, while it is enabled, only room decides on a VM with no needs and no seat."""

    def taken_by(self, vm: Vm) -> Amounts:
        """A dedicated core takes all that overcommit would make of it."""
        if not (vm.needs and vm.needs.dedicated_cores):
            return amounts(vm.size)
        percent = max(self.machine.cpu_overcommit_percent, 100)
        return tuple((r, -(-n * percent // 100) if r == "cpu" else n) for r, n in amounts(vm.size))

    def parts_taken_by(self, change: VmChange) -> dict[Part, int]:
        return self.parts.taken_by(dict(self.taken_by(change.vm)), change.seat)

    def charge(self, change: VmChange, step: int) -> None:
        free, used = self.free, self.cluster.used
        for name, amount in self.taken_by(change.vm):
            amount *= step
            free[name] -= amount
            used[name] += amount
        if change.seat:
            for part, amount in self.parts_taken_by(change).items():
                self.parts.free[part] -= step * amount

    def domain(self, scope: str) -> Domain:
        machine = self.machine
        if scope == "cluster":
            return (machine.cluster,)
        if scope == "datacenter":
            return (machine.datacenter,)
        if scope == "zone":
            return ()
        if scope == "rack" and machine.rack:
            return (machine.cluster, machine.rack)
        return (machine.machine_id,)

    def objection(self, tenant: str, needs: Needs | None) -> tuple[str, str] | None:
        """The check that keeps such a VM off this machine, room apart, and why."""
        machine = self.machine
        if self.state != "enabled":
            return "enabled", f"is {self.state}"
        if machine.reserved_for and machine.reserved_for != tenant:
            return "reserved", f"is reserved for {machine.reserved_for!r}"
        for taint in machine.taints:
            if not (needs and taint in needs.tolerates):
                return "taints", f"has the taint {taint!r}"
        return self.unmet(needs) if needs else None

    def unmet(self, needs: Needs) -> tuple[str, str] | None:
        machine = self.machine
        if needs.machine_id and needs.machine_id != machine.machine_id:
            return "pinned", f"is not the one it is pinned to, {needs.machine_id!r}"
        if machine.hardware_generation < needs.min_hardware_generation:
            return "hardware_generation", f"is older than {needs.min_hardware_generation}"
        for label in needs.requires:
            if label not in machine.labels:
                return "labels", f"lacks the label {label!r}"
        for label in needs.forbids:
            if label in machine.labels:
                return "labels", f"has the forbidden label {label!r}"
        return None

    def fits_when_empty(self, vm: Vm) -> bool:
        asked, wanted = dict(self.taken_by(vm)), vm.needs.numa_nodes if vm.needs else 0
        fits = all(amount <= self.usable.get(name, 0) for name, amount in asked.items())
        return fits and self.parts.have_seat(asked, wanted, self.parts.usable)
