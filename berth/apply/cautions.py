"""What an operator should be asked about, as far as the steps themselves show it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from allocator.model.fleet import usable_amounts
from allocator.model.zone import Zone
from berth.apply.plan import Kind, Step
from berth.files.quotas import limit_text, limits_for
from schemas.hardware import devices_of
from schemas.model import Machine, Quota
from schemas.units import amounts_of, describe, number_text

_COUNTED: tuple[Kind, ...] = ("machine", "type", "quota")
_ALWAYS_MANY = 50


def cautions(zone: Zone, steps: Sequence[Step]) -> Iterator[str]:
    machines, types, quotas = ([s for s in steps if s.kind == kind] for kind in _COUNTED)
    before = zone.quotas.records
    after = {t: q for t, q in (before | {s.name: s.after for s in quotas}).items() if q}
    cut_quotas = (s.before and (not s.after or _is_lowered(s.name, before, after)) for s in quotas)
    yield from _if_many("machines", sum(map(_cuts_machine, machines)), len(zone.fleet.records))
    yield from _if_many("types", sum(map(_cuts_type, types)), len(zone.types))
    yield from _if_many("quotas", sum(map(bool, cut_quotas)), len(before))
    yield from _lost_capacity(zone, machines)
    yield from _repairs(machines)
    yield from _over_quota(zone, after)


def _if_many(what: str, cut: int, total: int) -> Iterator[str]:
    if cut > min(max(total / 10, 1), _ALWAYS_MANY):
        yield f"{cut:,} of the {total:,} {what} would be removed or cut down"


def _is_less(before: Mapping[str, int], after: Mapping[str, int]) -> bool:
    return any(after.get(name, 0) < amount for name, amount in before.items())


def _cuts_machine(step: Step) -> bool:
    """A new taint or reservation takes a machine away from most VMs."""
    if step.action != "change":
        return step.action == "remove"
    old, new = step.before, step.after
    is_closed = set(new.taints) - set(old.taints) or new.reserved_for not in ("", old.reserved_for)
    return bool(is_closed) or _is_less(usable_amounts(old), usable_amounts(new))


def _cuts_type(step: Step) -> bool:
    if step.action != "change":
        return step.action == "remove"
    return _is_less(dict(amounts_of(step.before.size)), dict(amounts_of(step.after.size)))


def _is_lowered(tenant: str, before: Mapping[str, Quota], after: Mapping[str, Quota]) -> bool:
    old = limits_for(tenant, before)
    return any(n < old.get(name, n + 1) for name, n in limits_for(tenant, after).items())


def _lost_capacity(zone: Zone, steps: Sequence[Step]) -> Iterator[str]:
    lost: Counter[str] = Counter()
    for step in steps:
        lost.update(usable_amounts(step.before) if step.before else {})
        lost.subtract(usable_amounts(step.after) if step.after else {})
    totals = zone.fleet.machines.capacity.sum(axis=1, dtype=float).tolist()
    for name, total in zip(zone.fleet.resources, totals, strict=True):
        if lost[name] > total / 2:
            amounts = number_text(name, lost[name]), describe(name, total)
            yield "the zone would lose {} of its {}".format(*amounts)


def _repairs(steps: Sequence[Step]) -> Iterator[str]:
    """`fail-device` may have been run since the file was written."""
    for step in steps:
        if step.action == "change" and step.before.devices:
            whole = {(d.resource, d.index) for d in devices_of(step.after) if not d.failed}
            if back := [f"{r}:{n}" for r, n in sorted(whole & _failed(step.before))]:
                yield f"{step.subject}: the failed {' '.join(back)} would take VMs again"


def _failed(machine: Machine) -> set[tuple[str, int]]:
    return {(device.resource, device.index) for device in machine.devices if device.failed}


def _over_quota(zone: Zone, after: Mapping[str, Quota]) -> Iterator[str]:
    for tenant in sorted(zone.table.tenants):
        old = limits_for(tenant, zone.quotas.records)
        for name, limit in limits_for(tenant, after).items():
            if limit < min(used := zone.quotas.used(tenant, name), old.get(name, used)):
                yield (
                    f"tenant {tenant} would be over its quota: it uses {limit_text(name, used)}"
                    f" of {name}, and would have {limit_text(name, limit)}"
                )
