"""Turns a create into claims, VMs that look for machines, or refuses it before any search."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from allocator.model.groups import terms_of
from allocator.model.zone import Zone, size_of
from allocator.refusal import Refusal
from allocator.reserving.terms import as_reserved, check_may_draw
from schemas.inputs import Request
from schemas.keys import key_of
from schemas.ledger import VmChange
from schemas.model import Group, Needs, Vm


@lru_cache(maxsize=4096)
def _both(own: Needs | None, of_type: Needs | None) -> Needs | None:
    if own is None or of_type is None:
        return own or of_type
    return Needs(
        requires=tuple(sorted({*own.requires, *of_type.requires})),
        forbids=tuple(sorted({*own.forbids, *of_type.forbids})),
        min_hardware_generation=max(own.min_hardware_generation, of_type.min_hardware_generation),
        image=own.image or of_type.image,
        machine_id=own.machine_id or of_type.machine_id,
        numa_nodes=own.numa_nodes or of_type.numa_nodes,
        dedicated_cores=own.dedicated_cores or of_type.dedicated_cores,
        tolerates=tuple(sorted({*own.tolerates, *of_type.tolerates})),
        prefers=tuple(sorted({*own.prefers, *of_type.prefers})),
    )


def resolve_type(zone: Zone, vm: Vm) -> Vm:
    vm_type = zone.types.get(vm.type)
    if vm_type is None:
        raise Refusal("unknown_type", f"the catalog has no VM type {vm.type!r}")
    return replace(
        vm,
        size=vm_type.size,
        needs=_both(vm.needs, vm_type.needs),
        on_failure=vm.on_failure or vm_type.on_failure,
        migratable=vm_type.migratable if vm.migratable is None else vm.migratable,
    )


def claim_again(zone: Zone, stranded: VmChange) -> VmChange:
    """It keeps its age and the id of its create."""
    if len(stranded.failed_on) >= zone.settings.start_attempts:
        raise Refusal("start_failed", f"it failed to start on {len(stranded.failed_on)} machines")
    claim = replace(stranded, cause="placed", previous_machine_id="", generation=0, reason="")
    check_groups_agree(zone, [claim])
    return claim


def claims_of(zone: Zone, request: Request) -> list[VmChange]:
    """Quota is left to `over_quota`, since an eviction may be the way to keep it."""
    tenant, has_groups = request.tenant, False
    claims: list[VmChange] = []
    for vm in request.vms:
        key = key_of(tenant, vm.vm_id)
        waiter = zone.waitlist.by_vm.get(key)
        if zone.table.find(tenant, vm.vm_id) or (waiter and waiter.request is not request):
            raise Refusal("vm_exists", f"the tenant already has a VM {vm.vm_id!r}")
        if key in zone.remnants.by_vm and (remnant := zone.remnants.may_still_run(key)):
            where = remnant.copy.machine_id
            raise Refusal("vm_stopping", f"an earlier VM {vm.vm_id!r} may still run on {where!r}")
        if waiter and waiter.stranded:
            return [claim_again(zone, waiter.stranded.vm)]
        if vm.reservation:
            if not claims:
                check_may_draw(zone, request)
            vm = as_reserved(zone, tenant, vm)
        sized = resolve_type(zone, vm) if vm.size is None else vm
        claim = VmChange(
            "placed", tenant, sized, "", "", request.request_id, request.priority, 0, zone.now
        )
        claim.forecast = zone.packing.forecast(claim, len(claims))
        claim.unstarted, claim.ganged = sized.has_disk, len(request.vms) > 1
        claims.append(claim)
        if vm.groups:
            has_groups = True
    if has_groups:
        check_groups_agree(zone, claims)
    return claims


def over_quota(zone: Zone, claims: Sequence[VmChange]) -> Refusal | None:
    first = claims[0]
    if not zone.quotas.records or first.vm.reservation:
        return None
    waiter = zone.waitlist.by_vm.get(key_of(first.tenant, first.vm.vm_id))
    if waiter and waiter.keeps_quota:
        return None
    return zone.quotas.refusal(first.tenant, [size_of(claim) for claim in claims], None)


def are_alike(claims: Sequence[VmChange]) -> bool:
    first = claims[0].vm
    return all(
        (c.vm.size, c.vm.needs, c.vm.groups) == (first.size, first.needs, first.groups)
        for c in claims
    )


def check_groups_agree(zone: Zone, claims: Sequence[VmChange]) -> None:
    first_seen: dict[tuple[str, str], Group] = {}
    for claim in claims:
        for group in claim.vm.groups:
            members = zone.groups.members.get(name := (claim.tenant, group.name))
            owner = zone.bookings.spread_groups.get(name)
            if owner and owner.key[1] != claim.vm.reservation:
                reason = f"group {group.name!r} takes only VMs of the reservation {owner.key[1]!r}"
                raise Refusal("group_conflict", reason)
            known = members.group if members else first_seen.setdefault(name, group)
            if terms_of(known) != terms_of(group):
                raise Refusal(
                    "group_conflict",
                    f"group {group.name!r} is {_terms_text(known)}, not {_terms_text(group)}",
                )


def _terms_text(group: Group) -> str:
    skew = f" with max_skew {group.max_skew}" if group.max_skew != 1 else ""
    return f"{'hard' if group.hard else 'preferred'} {group.rule}:{group.scope}{skew}"
