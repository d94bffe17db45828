"""Overfull machines, nodes and devices, and broken groups, which a zone can only inherit."""

from collections import Counter
from collections.abc import Iterable, Iterator

from allocator.model.fleet import Fleet, usable_amounts
from allocator.model.zone import Zone, size_of
from berth.adopt.listing import Finding
from berth.analysis.parts import usage_of_parts
from schemas.keys import key_of
from schemas.ledger import VmChange
from schemas.model import Machine
from schemas.units import amounts_of, describe, number_text


def flaws_of(zone: Zone) -> Iterator[Finding]:
    fleet = zone.fleet
    least_free = fleet.machines.free.min(axis=0).tolist()
    for slot, vms in zone.residents.items():
        machine = fleet.records[slot]
        excess = (
            excess_on(machine, _usage_of(machine, vms.values())) if least_free[slot] < 0 else ""
        )
        excess = excess or _excess_on_parts(fleet, slot) or _lack_of_nodes(machine, vms.values())
        if excess:
            yield Finding("overfull", machine.machine_id, excess)
    for (tenant, name), members in zone.groups.members.items():
        group, domains = members.group, len(members.by_domain)
        count = sum(members.by_domain.values())
        is_broken = {
            "apart": count > domains,
            "together": domains > 1,
            "domains": sum(map(len, members.by_fault_domain.values())) > domains,
        }.get(group.rule)
        if is_broken and group.hard:
            plural = "s" if domains > 1 else ""
            detail = (
                f"{group.rule}:{group.scope}, with {count} VMs in {domains} {group.scope}{plural}"
            )
            yield Finding("broken_group", key_of(tenant, name), detail)


def _usage_of(machine: Machine, vms: Iterable[VmChange]) -> Counter[str]:
    used: Counter[str] = Counter()
    for vm in vms:
        used.update(dict(amounts_of(size := size_of(vm))))
        if vm.vm.needs and vm.vm.needs.dedicated_cores:
            used["cpu"] += -(-size.cpu_millis * max(machine.cpu_overcommit_percent - 100, 0) // 100)
    return used


def _excess_on_parts(fleet: Fleet, slot: int) -> str:
    return "; ".join(
        f"its VMs use {describe(part.resource, part.used)} on {part.name},"
        f" which offers {number_text(part.resource, part.usable)}"
        for part in usage_of_parts(fleet, slot)
        if part.used > part.usable
    )


def _lack_of_nodes(machine: Machine, vms: Iterable[VmChange]) -> str:
    most = max((vm.vm.needs.numa_nodes for vm in vms if vm.vm.needs), default=0)
    count = len(machine.numa_nodes) or 1
    return f"a VM asks for {most} NUMA nodes, and it has {count}" if most > count else ""


def excess_on(machine: Machine, used: Counter[str]) -> str:
    """In words. Empty if it all fits."""
    usable = usable_amounts(machine)
    return "; ".join(
        f"its VMs use {describe(name, amount)}, and it offers {number_text(name, offer)}"
        for name, amount in sorted(used.items())
        if amount > (offer := usable.get(name, 0))
    )
