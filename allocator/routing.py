"""Takes a request that names a region from zone to zone. The caller does the sending.

Zones know nothing of each other, so what prevents two placements is a fixed order. One zone, chosen
by a hash, keeps the first order that is proposed for the request id. Every sender then follows that
order and goes on only after a rejection, which is final. A retry, or a second sender at the same
moment, gets the same answers and stops at the same zone.
"""

import hashlib
from collections import Counter
from collections.abc import Generator, Sequence

from msgspec.structs import replace

from schemas.digests import REUSED
from schemas.inputs import Request
from schemas.outputs import Decision, ZoneSummary
from schemas.units import amounts_of

Route = Generator[tuple[str, Request], Decision, tuple[str, Decision]]
"""Yields what to send to which zone, is sent each answer, and returns the last zone and answer."""

# Another zone would say the same, or the VM would then exist twice.
_FINAL_CODES = ("invalid", "vm_exists", "group_conflict", REUSED, "internal_error")


def route(request: Request, zones: Sequence[ZoneSummary]) -> Route:
    names = [zone.zone for zone in zones]
    if tie := _hard_tie(request):
        order = [_by_hash(names, request.tenant, tie)]
    else:
        order = [z.zone for z in sorted(zones, key=lambda z: (-_room(z, request), z.zone))]
    route_id = "route:" + _digest(request.request_id)
    proposal = Request("route", route_id, request.tenant, zones=tuple(order))
    agreed = (yield _by_hash(names, request.tenant, route_id), proposal).zones
    for zone in agreed[:-1]:
        decision = yield zone, replace(request, wait_seconds=None)
        if decision.outcome != "rejected" or decision.code in _FINAL_CODES:
            return zone, decision
    return agreed[-1], (yield agreed[-1], request)


def _hard_tie(request: Request) -> str:
    """The members of a `together` group must all come to one zone, whenever they are asked for."""
    groups = (group for vm in request.vms for group in vm.groups)
    return next((group.name for group in groups if group.rule == "together" and group.hard), "")


def _room(zone: ZoneSummary, request: Request) -> float:
    """How many times the request fits in the zone's totals. A type's size is unknown here."""
    asked: Counter[str] = Counter()
    for vm in request.vms:
        asked.update(dict(amounts_of(vm.size)) if vm.size else {"cpu": 1000})
    free = dict(amounts_of(zone.free))
    return min(free.get(name, 0) / amount for name, amount in asked.items())


def _digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _by_hash(names: Sequence[str], *parts: str) -> str:
    """Adding or removing one zone changes the choice for as few keys as can be."""
    return max(names, key=lambda name: _digest(name, *parts))
