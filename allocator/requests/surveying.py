"""Answers a route, by which the sender of a regional request learns what this zone has of it."""

from bisect import bisect_left
from collections import Counter, defaultdict

import msgspec

from allocator.model.groups import terms_of
from allocator.model.zone import Zone
from allocator.placing.claims import resolve_type
from allocator.placing.limiter import Limiter
from allocator.recorder import Recorder
from allocator.routing.census import Census, Presence, groups_of
from schemas.inputs import Request
from schemas.keys import key_of
from schemas.ledger import VmChange
from schemas.model import Group, Vm


def survey(recorder: Recorder, limiter: Limiter, request: Request) -> str:
    if request.zones or not (request.vms or request.cancels):
        return ""
    zone, tenant, census = recorder.zone, request.tenant, Census()
    for position, vm in enumerate(request.vms):
        if (key := key_of(tenant, vm.vm_id)) in zone.vms or key in zone.waitlist.by_vm:
            census.vms.append(position)
        elif zone.remnants.may_still_run(key):
            census.stopping.append(position)
    if groups := groups_of(request):
        waiting = _waiting_members(zone, tenant)
        for (vm, group), *_ in groups:
            presence = _presence(zone, tenant, group, waiting[group.name])
            if group.rule in ("apart", "spread") and (vm.size or vm.type in zone.types):
                presence.loads = _loads(zone, limiter, tenant, vm, group, len(waiting[group.name]))
            census.groups.append(presence)
    if waiter := zone.waitlist.by_request.get(key := key_of(tenant, request.cancels)):
        census.op, census.outcome = waiter.request.op, "waiting"
    elif decision := recorder.answer_to(key):
        census.op, census.outcome = decision.op, decision.outcome
    return msgspec.json.encode(census).decode()


def _waiting_members(zone: Zone, tenant: str) -> defaultdict[str, list[Group]]:
    members = defaultdict(list)
    for waiter in zone.waitlist.in_order:
        for vm in waiter.request.vms if waiter.request.tenant == tenant else ():
            for group in vm.groups:
                members[group.name].append(group)
    return members


def _presence(zone: Zone, tenant: str, group: Group, waiting: list[Group]) -> Presence:
    presence = Presence(
        members=len(waiting),
        strangers=sum(other.fault_domain != group.fault_domain for other in waiting),
        differs=any(terms_of(other) != terms_of(group) for other in waiting),
    )
    if placed := zone.groups.members.get((tenant, group.name)):
        by_name = placed.by_fault_domain.items()
        presence.members += sum(placed.by_domain.values())
        presence.strangers += sum(
            sum(n.values()) for name, n in by_name if name != group.fault_domain
        )
        presence.differs |= terms_of(placed.group) != terms_of(group)
    return presence


def _loads(
    zone: Zone, limiter: Limiter, tenant: str, vm: Vm, group: Group, waiting: int
) -> dict[int, int]:
    """Each member that waits is taken to go to the emptiest domain."""
    claim = VmChange(
        "placed", tenant, vm if vm.size else resolve_type(zone, vm), "", "", "", 0, 0, 0
    )
    suitable = limiter.eligible_domains(claim, group.scope).tolist()
    placed = zone.groups.members.get((tenant, group.name))
    loads = Counter(
        count
        for domain, count in (placed.by_domain.items() if placed else ())
        if (at := bisect_left(suitable, domain)) < len(suitable) and suitable[at] == domain
    )
    loads += {0: len(suitable) - loads.total()}
    for _ in range(waiting if loads else 0):
        loads += {min(loads): -1, min(loads) + 1: 1}
    return dict(sorted(loads.items()))
