"""What each tenant holds, beside its quota, and what it has used over time."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from berth.dashboard.bookings import StateIndex
from berth.dashboard.readings import Readings
from schemas.reservations import Booking
from schemas.views import UsageReport
from streams.audit.hosts import amounts, limits
from streams.audit.terms import keeps_quota
from streams.audit.zone import Zone
from streams.kafka.connection import Connection
from streams.views.usage import UsageIndex

Holdings = dict[str, Counter[str]]
"""For each tenant, its `vms` and its resources. The tenant with the most cores comes first."""

USAGE_DAYS = (1, 7, 30)
_EVERYONE = "*"


class Tenants:
    """Each answer is None until it has first been worked out."""

    def __init__(self, connection: Connection, zone: str, usage_path: Path) -> None:
        self._connection, self._zone, self._usage_path = connection, zone, usage_path
        self._holdings, self._usage = Readings[Holdings](), Readings[UsageReport]()

    async def holdings(self, zone: Zone, index: StateIndex) -> Holdings | None:
        return await self._holdings.get((), lambda: holdings_in(zone, index.bookings()))

    async def usage(self, tenant: str, days: int) -> UsageReport | None:
        """What `berth usage --by type` says. Its index is kept up only while someone asks."""

        def read() -> UsageReport:
            with UsageIndex(self._connection, self._zone, self._usage_path) as index:
                index.catch_up()
                return index.report(time.time() - days * 86400, None, ["type"], tenant)

        return await self._usage.get((tenant, days), read)


def holdings_in(zone: Zone, bookings: Iterable[Booking]) -> Holdings:
    """As quotas count them. Any thread may call it, since it first copies what may change."""
    notes = filter(keeps_quota, [*zone.stranded.values()])
    stranded = (note.vm for note in notes if not note.vm.vm.reservation)  # which counts for it
    sizes = Counter((vm.tenant, vm.vm.size) for vm in [*zone.vms.values(), *stranded])
    for booking in bookings:
        if booking.state != "closing":  # its VMs count whether they run or not
            terms = booking.reservation
            sizes[booking.tenant, terms.size] += max((terms.count or 0) - booking.drawn, 0)
    held: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for (tenant, size), vms in sizes.items():
        held[tenant].update({"vms": vms} | {name: vms * each for name, each in amounts(size)})
    held.update({name: held[name] for name in [*zone.quotas] if name != _EVERYONE})
    return dict(sorted(held.items(), key=lambda item: (-item[1]["cpu"], item[0])))


def tenant_of(zone: Zone, holdings: Holdings, name: str) -> dict[str, Any]:
    quota = zone.quotas.get(name) or zone.quotas.get(_EVERYONE)
    return {
        "tenant": name,
        "held": holdings.get(name, {}),
        "limits": limits(quota) if quota else {},
        "has_own_quota": name in zone.quotas,
    }
