"""A machine as the ledger describes it, and what it may hold."""

from collections import defaultdict
from functools import lru_cache

from schemas.model import Machine, Needs, Quota, Resources

VmKey = tuple[str, str]
"""The tenant, and the VM's id."""
Domain = tuple[str, ...]
Amounts = tuple[tuple[str, int], ...]

_LARGEST_AMOUNT = 2**53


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
    __slots__ = ("cluster", "free", "machine", "state", "usable", "vms")

    def __init__(self, machine: Machine, state: str, cluster: Cluster) -> None:
        self.machine, self.state, self.cluster = machine, state, cluster
        self.usable = _usable(machine)
        self.free = defaultdict(int, self.usable)
        self.vms: set[VmKey] = set()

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

    def fits_when_empty(self, size: Resources | None) -> bool:
        return all(amount <= self.usable.get(name, 0) for name, amount in amounts(size))
