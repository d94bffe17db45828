"""Overfull machines and broken groups, which only an adoption can bring into a zone."""

from collections import Counter
from collections.abc import Iterable, Iterator

from allocator.model.fleet import usable_amounts
from allocator.model.zone import Zone, size_of
from berth.adopt.listing import Finding
from schemas.keys import key_of
from schemas.model import Machine, Resources
from schemas.units import amounts_of, describe, number_text


def flaws_of(zone: Zone) -> Iterator[Finding]:
    fleet = zone.fleet
    least_free = fleet.machines.free.min(axis=0).tolist()
    for slot, vms in zone.residents.items():
        machine = fleet.records[slot]
        if least_free[slot] < 0 and (
            excess := excess_on(machine, _usage_of(map(size_of, vms.values())))
        ):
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


def _usage_of(sizes: Iterable[Resources]) -> Counter[str]:
    used: Counter[str] = Counter()
    for size in sizes:
        used.update(dict(amounts_of(size)))
    return used


def excess_on(machine: Machine, used: Counter[str]) -> str:
    """In words. Empty if it all fits."""
    usable = usable_amounts(machine)
    return "; ".join(
        f"its VMs use {describe(name, amount)}, and it offers {number_text(name, offer)}"
        for name, amount in sorted(used.items())
        if amount > (offer := usable.get(name, 0))
    )
