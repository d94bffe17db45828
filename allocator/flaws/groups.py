"""Groups whose rule does not hold."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from allocator.model.columns import Ints
from allocator.model.groups import GroupKey, Members
from allocator.placing.limiter import Limiter
from schemas.ledger import VmChange
from schemas.model import Vm

# A `spread` group with more kinds of member is judged by the domains that suit the commonest.
_KINDS_COMPARED = 8


def strays_of(limiter: Limiter, key: GroupKey) -> int:
    """0 if the rule holds. Each move of one member that brings that nearer makes it smaller."""
    members = limiter.zone.groups.members[key]
    counts, rule = members.by_domain, members.group.rule
    if rule == "spread":
        most = _most_in_a_domain(limiter, key)
        is_skewed = max(counts.values()) > most
        return sum(count * count for count in counts.values()) if is_skewed else 0
    total = sum(members.by_priority.values())
    if rule == "domains":
        commonest: dict[int, int] = {}
        for tally in members.by_fault_domain.values():
            commonest |= {d: count for d, count in tally.items() if count > commonest.get(d, 0)}
        return total - sum(commonest.values())
    return total - (len(counts) if rule == "apart" else max(counts.values()))


def crowded_among(limiter: Limiter, key: GroupKey, domains: list[int]) -> list[int]:
    """Those that a member might leave to the good."""
    members = limiter.zone.groups.members[key]
    rule, tallies = members.group.rule, members.by_fault_domain.values()
    if rule == "domains":
        return [domain for domain in domains if sum(domain in tally for tally in tallies) > 1]
    most = _most_in_a_domain(limiter, key) if rule == "spread" else int(rule == "apart")
    return [domain for domain in domains if members.by_domain.get(domain, 0) > most]


def could_be_skewed(members: Members) -> bool:
    group = members.group
    return group.rule == "spread" and max(members.by_domain.values()) > group.max_skew


def _most_in_a_domain(limiter: Limiter, key: GroupKey) -> int:
    """For a `spread` group. Only domains that would suit any of its members can be too empty."""
    members = limiter.zone.groups.members[key]
    counts, skew = members.by_domain, members.group.max_skew
    if not could_be_skewed(members):
        return skew
    domains = reduce(np.intersect1d, _domains_by_kind(limiter, key[0], members))
    if len(domains) > len(counts):
        return skew
    least = min((counts.get(domain, 0) for domain in domains.tolist()), default=None)
    return max(counts.values()) if least is None else least + skew


def _domains_by_kind(limiter: Limiter, tenant: str, members: Members) -> Iterator[Ints]:
    kinds = sorted(members.by_kind.items(), key=lambda item: (-item[1], repr(item[0])))
    for (size, needs), _ in kinds[:_KINDS_COMPARED]:
        claim = VmChange("placed", tenant, Vm("", size, needs=needs), "", "", "", 0, 0, 0.0)
        yield limiter.eligible_domains(claim, members.group.scope)


def kind_of(members: Members) -> str:
    if not members.group.hard:
        return "soft_group"
    return "skewed_group" if members.group.rule == "spread" else "broken_group"


def breach_text(members: Members) -> str:
    group, counts = members.group, members.by_domain.values()
    domains = f"{len(counts)} {group.scope}{'s' * (len(counts) > 1)}"
    text = f"{group.rule}:{group.scope}, with {sum(counts)} VMs in {domains}"
    if group.rule == "spread":
        return f"{text}; one has {max(counts)}, over max_skew {group.max_skew} above another"
    return text
