"""Limits on where one VM may go that differ with each request, and so stay outside the caches."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from allocator.model.columns import EVERY, IN_MACHINE, PRESENT, SCOPE_ROWS, Ints, Mask
from allocator.model.fleet import Fleet
from schemas.ledger import VmChange

Domains = Collection[int] | Mask
"""Some domains: listed, or for a large group as a mask over all."""


def _mark(marks: Mask, domains: Domains) -> None:
    if isinstance(domains, np.ndarray):
        marks[: len(domains)] |= domains
    else:
        marks[list(domains)] = True


class Limit(NamedTuple):
    rule: str
    subject: str
    """The group, or the machine of a pin."""
    scope: str
    domains: Domains
    inside: bool
    """Whether the VM must be in one of the domains, or in none of them."""

    def listed(self) -> Collection[int]:
        domains = self.domains
        return np.flatnonzero(domains).tolist() if isinstance(domains, np.ndarray) else domains

    def admits(self, fleet: Fleet, slot: int) -> bool:
        domain, domains = fleet.machines.facts.item(SCOPE_ROWS[self.scope], slot), self.domains
        is_in = domains.item(domain) if isinstance(domains, np.ndarray) else domain in domains
        return bool(is_in == self.inside)

    def mask(self, fleet: Fleet, slots: Ints | slice) -> Mask:
        listed = np.zeros(fleet.topology.domain_count + 1, bool)
        _mark(listed, self.domains)
        return np.equal(listed[fleet.machines.facts[SCOPE_ROWS[self.scope], slots]], self.inside)

    def ban(self, fleet: Fleet, banned: Mask) -> None:
        """Marks the domains that it rules out. Not for one that is narrow."""
        if not self.inside:
            _mark(banned, self.domains)
        elif self.scope in ("machine", "rack"):
            facts = fleet.machines.facts
            outside = ~self.mask(fleet, EVERY) & (facts[PRESENT] > 0)
            banned[facts[SCOPE_ROWS[self.scope], outside]] = True
        else:
            _mark(banned, fleet.topology.domains.get(self.scope, set()).difference(self.listed()))

    def is_narrow(self) -> bool:
        """It leaves so few machines that choosing among clusters first would be pointless."""
        is_listed = not isinstance(self.domains, np.ndarray)
        return self.inside and is_listed and self.scope in ("machine", "rack")

    def objection(self) -> str:
        group, scope, count = f"group {self.subject!r}", self.scope, len(self.listed())
        return {
            "pinned": f"asked for machine {self.subject!r}, which the zone does not have",
            "start_failed": "it has failed to start on each machine that suits it",
            "failover_headroom": "the zone would lack failover headroom",
            "kept_for_reservation": "it is kept for a reservation at risk",
            "apart": f"asked for a {scope} without a member of {group}, which is in {count}",
            "together": f"asked for the {scope} of {group}, which has no suitable machine",
            "domains": f"asked for a {scope} free of other fault domains of {group}, "
            f"which are in {count}",
            "spread": f"asked for a {scope} that keeps {group} even, which rules out {count}",
        }[self.rule]


Limits = Sequence[Limit]


def is_free_to_roam(claim: VmChange) -> bool:
    """Whether no limit can apply to it."""
    vm = claim.vm
    return not (vm.groups or claim.failed_on or (vm.needs and vm.needs.machine_id))


def domains_of(fleet: Fleet, machine_ids: Iterable[str]) -> list[int]:
    slots = [fleet.slot_of[name] for name in machine_ids if name in fleet.slot_of]
    return list(fleet.machines.facts[IN_MACHINE, slots].tolist())
