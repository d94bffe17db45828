"""Which waiters stand or fall together, and which changes could let them in."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from allocator.hardware.fitting import could_hold
from allocator.model.columns import Mask
from allocator.model.waitlist import Waiter
from allocator.model.zone import Zone, size_of
from allocator.placing.claims import are_alike
from allocator.placing.funnel import add_until_stuck
from allocator.requests.creating import Creating
from allocator.table.interning import terms_of
from allocator.table.trial import Trial
from schemas.keys import key_of
from schemas.ledger import VmChange

MACHINES = "machines"


class Kind(NamedTuple):
    key: Hashable
    minds: set[Hashable]
    """It wakes at a change to any of these: MACHINES, or what `subjects_of` gives."""


def usage_of(tenant: str) -> Hashable:
    return ("usage", tenant, None)


def subjects_of(vm: VmChange) -> list[Hashable]:
    """What changes when the VM comes or goes, besides its machine's room."""
    groups = ((vm.tenant, group.name) for group in vm.vm.groups)
    return [key_of(vm.tenant, vm.vm.vm_id), usage_of(vm.tenant), *groups]


def tenant_matters(zone: Zone) -> bool:
    return bool(zone.quotas.records or zone.fleet.reservations or zone.policy.validators)


def kind_of(zone: Zone, waiter: Waiter, alone_minding: Hashable = None) -> Kind:
    """A waiter that something of its own keeps back is a kind by itself."""
    request, key = waiter.request, (waiter, alone_minding)
    groups = {group for vm in request.vms for group in vm.groups}
    minds: set[Hashable] = {(request.tenant, group.name) for group in groups}
    if any(group.rule == "spread" for group in groups):
        minds.add(MACHINES)  # which domains count depends on them
    if alone_minding:
        names = (key_of(request.tenant, vm.vm_id) for vm in request.vms)
        return Kind(key, {*minds, alone_minding, MACHINES, *names})
    has_failed = waiter.stranded and waiter.stranded.vm.failed_on
    if len(request.vms) > 1 or waiter.until is not None or has_failed or waiter.booking:
        return Kind(key, minds)
    vm, tenant = request.vms[0], request.tenant if groups or tenant_matters(zone) else ""
    terms = terms_of(vm), vm.lifetime_seconds, request.priority, tenant, waiter.keeps_quota
    return Kind(terms, minds)


def machines_to_watch(
    creating: Creating, waiter: Waiter, claims: list[VmChange], trial: Trial
) -> Mask:
    """Those on which more room could let it in. It leaves claims in the trial."""
    placer, first = creating.placer, claims[0]
    zone, fleet = placer.zone, placer.zone.fleet
    if waiter.until is not None or not are_alike(claims) or creating.preemption.has_peers(first):
        return np.ones(fleet.machines.facts.shape[1], bool)
    # A `together` group that has yet to start may do so anywhere.
    new = {g.name for g in first.vm.groups if (first.tenant, g.name) not in zone.groups.members}
    if len(claims) > 1:
        add_until_stuck(placer, claims, trial)
    hard = placer.limiter.hard(first)
    limits = [limit for limit in hard if limit.rule != "together" or limit.subject not in new]
    allowed = placer.limiter.allowed(first, limits)
    allowed = could_hold(fleet, allowed, size_of(first), first.vm.needs)
    allowed |= placer.engine.rulebook.reads_usage
    return allowed
