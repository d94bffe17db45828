"""Which zones a request may go to, and in which order, given what each has. Raises Refusal."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from allocator.refusal import Refusal
from allocator.routing.census import Census, Presence, groups_of
from schemas.inputs import Request
from schemas.model import Group
from schemas.outputs import ZoneSummary
from schemas.units import amounts_of
from schemas.validation import InvalidInput

Censuses = Mapping[str, Census]
Presences = Mapping[str, Presence]

_ONE_EACH = "ask for each of its VMs in a request of its own"


def check_fits_one_zone(request: Request, zones: int) -> None:
    """A request is placed whole, which only a single zone can promise."""
    for members in groups_of(request) if zones > 1 else ():
        group, way = members[0][1], ""
        if group.rule == "domains" and len({each.fault_domain for _, each in members}) > 1:
            way = "ask for each of its fault domains in a request of its own"
        elif len(members) > {"apart": 1, "spread": group.max_skew}.get(group.rule, math.inf):
            way = _ONE_EACH
        if way and group.scope == "zone":
            raise InvalidInput(
                f"a request goes whole to one zone of the region, but group {group.name!r} is "
                f"{group.rule}:zone; {way}"
            )


def groups_across_zones(request: Request) -> set[str]:
    """Those whose members in one zone bear on what another may take."""
    groups = (group for vm in request.vms for group in vm.groups)
    return {g.name for g in groups if g.scope == "zone" or g.rule in ("together", "spread")}


def for_create(request: Request, zones: Sequence[ZoneSummary], censuses: Censuses) -> list[str]:
    """Those that keep the hard rules: by the preferred rules, and then by room."""
    allowed = _free_of_its_ids(request, censuses)
    ranks: dict[str, list[tuple[float, float]]] = {zone: [] for zone in allowed}
    for position, members in enumerate(groups_of(request)):
        group = members[0][1]
        found = {zone: census.groups[position] for zone, census in censuses.items()}
        if differing := [zone for zone, presence in found.items() if presence.differs]:
            reason = f"group {group.name!r} has another rule in {_listed(differing)}"
            raise Refusal("group_conflict", reason)
        if group.hard:
            keeping, objection = _keeping(group, len(members), found)
            if not (allowed := [zone for zone in allowed if zone in keeping]):
                raise Refusal(group.rule, objection)
        for zone in allowed:
            ranks[zone].append(_rank(group, len(members), found[zone]))
    room = {zone.zone: _room(zone, request) for zone in zones}
    return sorted(allowed, key=lambda zone: (ranks[zone], -room[zone], zone))


def for_delete_or_resize(request: Request, censuses: Censuses) -> list[str]:
    by_zone: dict[str, list[str]] = {}
    present = {zone: set(census.vms) for zone, census in censuses.items()}
    for position, vm in enumerate(request.vms):
        homes = [zone for zone in present if position in present[zone]]
        if not homes:
            raise Refusal("unknown_vm", f"the tenant has no VM {vm.vm_id!r} in this region")
        if len(homes) > 1:
            reason = f"the tenant has a VM {vm.vm_id!r} in each of {_listed(homes)}; name the zone"
            raise Refusal("ambiguous", reason)
        by_zone.setdefault(homes[0], []).append(vm.vm_id)
    if len(by_zone) > 1:
        parts = "; ".join(
            f"{zone} has {', '.join(map(repr, ids))}" for zone, ids in by_zone.items()
        )
        reason = (
            f"one zone carries out a request whole, so send a {request.op} for each zone: {parts}"
        )
        raise Refusal("several_zones", reason)
    return list(by_zone)


def for_cancel(request: Request, censuses: Censuses) -> list[str]:
    """All that the other request may yet come to, which it cannot where it is barred."""
    live = [zone for zone, census in censuses.items() if census.outcome in ("placed", "waiting")]
    if len(live) > 1:
        reason = f"each of {_listed(live)} has a request {request.cancels!r}; name the zone"
        raise Refusal("ambiguous", reason)
    if unbarred := [zone for zone, census in censuses.items() if census.op != "route"]:
        return unbarred
    raise Refusal("overtaken", f"the request {request.cancels!r} was overtaken, and placed nothing")


def _free_of_its_ids(request: Request, censuses: Censuses) -> list[str]:
    """Only the zone of an earlier copy can wait for it to stop."""
    for zone, census in censuses.items():
        if census.vms:
            vm_id = request.vms[census.vms[0]].vm_id
            raise Refusal("vm_exists", f"the tenant already has a VM {vm_id!r}, in zone {zone}")
    stopping = [zone for zone, census in censuses.items() if census.stopping]
    if len(stopping) > 1:
        reason = f"earlier VMs with these ids may still run in {_listed(stopping)}"
        raise Refusal("vm_stopping", reason)
    return stopping or list(censuses)


def _keeping(group: Group, added: int, found: Presences) -> tuple[list[str], str]:
    """The zones that keep a hard rule, and what to say if none of them will do."""
    name, homes = f"group {group.name!r}", [zone for zone in found if found[zone].members]
    if group.rule == "together" and len(homes) > 1:
        return [], f"{name} already lies in {_listed(homes)}; name the zone"
    if group.rule == "together" and homes:
        return homes, f"{name} is in zone {homes[0]}, where the rest of the request cannot go"
    if group.rule == "spread":
        even = [zone for zone in found if _stays_even(group, added, zone, found)]
        way = _ONE_EACH if added > 1 else "name a zone"
        return even, f"no zone that the request may go to keeps {name} even; {way}"
    if group.rule == "apart" and group.scope == "zone":
        free = [zone for zone in found if zone not in homes]
        return free, f"asked for a zone without a member of {name}, which is in {_listed(homes)}"
    if group.rule == "domains" and group.scope == "zone":
        free = [zone for zone in found if not found[zone].strangers]
        return free, f"asked for a zone free of other fault domains of {name}"
    return list(found), ""


def _stays_even(group: Group, added: int, zone: str, found: Presences) -> bool:
    """A zone keeps within max_skew of its own emptiest domain, which must be the region's too."""
    loads = found[zone].loads
    elsewhere = [min(other.loads) for name, other in found.items() if name != zone and other.loads]
    if not elsewhere:
        return True
    level = min(elsewhere) + (group.max_skew if sum(loads.values()) == 1 else 1)
    return added <= sum(max(level - load, 0) * domains for load, domains in loads.items())


def _rank(group: Group, added: int, presence: Presence) -> tuple[float, float]:
    """Lower is better."""
    if group.rule == "together":
        return -presence.members, 0
    if group.rule == "domains":
        # Each zone that one fault domain takes is lost to the others.
        return (presence.strangers, -presence.members) if group.scope == "zone" else (0, 0)
    least = min(presence.loads, default=None)
    return (math.inf, 0) if least is None else (least, max(added - presence.loads[least], 0))


def _room(zone: ZoneSummary, request: Request) -> float:
    """How many times the request fits in the zone's totals. A type's size is unknown here."""
    asked: Counter[str] = Counter()
    for vm in request.vms:
        asked.update(dict(amounts_of(vm.size)) if vm.size else {"cpu": 1000})
    free = dict(amounts_of(zone.free))
    return min(free.get(name, 0) / amount for name, amount in asked.items())


def _listed(zones: Sequence[str]) -> str:
    return ("zones " if len(zones) > 1 else "zone ") + ", ".join(zones)
