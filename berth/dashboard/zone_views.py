"""What the page asks about a zone and its machines. These routes may change with the page."""

import asyncio
import time
from typing import Any

from aiohttp import web
from msgspec.structs import asdict

from berth.dashboard import fleet, heat, upkeep
from berth.dashboard.bookings import booking_row
from berth.dashboard.questions import Section, minutes_in, missing, page_in, text_in
from berth.dashboard.series import series_of
from schemas.keys import split_key
from schemas.reservations import Resilience
from streams.audit.hosts import VmKey
from streams.audit.zone import Zone
from streams.observer.answers import View

_STALLS_EVERY_SECONDS = 3


def _resilience(found: Resilience, zone: Zone) -> dict[str, Any]:
    settings, is_of_racks = zone.settings, found.scope == "rack"
    return asdict(found) | {
        "promised": settings.failover_headroom_racks if is_of_racks else settings.failover_headroom,
        "stranded": [split_key(key) for key in found.stranded],
    }


class ZoneViews(Section):
    def views(self) -> dict[str, View]:
        return {
            "overview": self._overview,
            "series": self._series,
            "map": self._map,
            "machine": self._machine,
            "fleet": self._fleet,
            "jobs": self._jobs,
            "job": self._job,
        }

    async def _overview(self, request: web.Request) -> object:
        stalls = self._api.zones[self._api.watch(request).name].stalls
        stalls.refresh(if_older_than=_STALLS_EVERY_SECONDS)
        if stalls.is_stale:  # nobody has had the page open
            await asyncio.to_thread(stalls.wait, time.monotonic() + _STALLS_EVERY_SECONDS)
        reading = stalls.reading()
        watch, sources = self._api.watch(request), self._of(request)
        lag, progress, span = self._api.zones[watch.name].lag, watch.progress, sources.index.span
        summary = sources.summary.last
        return fleet.overview_of(self._columns(request), summary.reserved if summary else None) | {
            "now": time.time(),
            "sequence": progress.sequence,
            "alerts": progress.alerts,
            "lag_seconds": lag.behind(progress.next_offset)[1],
            "silent_seconds": lag.silent_seconds,
            "unanswered_seconds": reading.seconds if reading else 0,
            "unanswered": sum(each.offsets for each in reading.pending.values()) if reading else 0,
            "problems": reading.problems if reading else [],
            "waiting": summary and summary.waiting,
            "flaws": summary and summary.flaw_count,
            "at_risk": summary and summary.reservations_at_risk,
            "resilience": [_resilience(each, watch.zone) for each in summary.resilience]
            if summary
            else [],
            "running_jobs": sum(
                job.state == "running" for job in [*sources.jobs.statuses.values()]
            ),
            "history_since": span and span.start.time,
            "indexed": min(span.end.sequence if span else 0, sources.vms.sequence),
            "troubles": {name: f.trouble for name, f in sources.feeds.items() if f.trouble},
        }

    def _series(self, request: web.Request) -> object:
        windows, latencies = self._api.watch(request).windows, self._of(request).latency.matcher
        return series_of(windows, latencies, minutes_in(request), time.time())

    def _map(self, request: web.Request) -> object:
        columns, name, page = self._columns(request), text_in(request, "by"), page_in(request)
        is_stranded = text_in(request, "share") == "stranded"
        by = heat.Measure(name if name in columns.resources else None, is_stranded)
        if "cluster" not in request.query:
            return heat.zone_map(columns, by, page)
        if (cluster := text_in(request, "cluster")) not in columns.zone.clusters:
            raise missing("cluster", cluster)
        layout, rack = columns.layout(cluster), request.query.get("rack")
        if rack is None:
            slots, found = layout.slots, heat.cluster_map(columns, layout, by, page)
        elif rack in layout.racks:
            slots = layout.slots[layout.racks[rack]]
            found = heat.rack_map(columns, layout, rack, by, page)
        else:
            raise missing("rack", rack)
        whole = {"machines": len(slots), "states": heat.states_of(columns, slots)}
        return found | whole | heat.totals_of(columns, slots)

    async def _machine(self, request: web.Request) -> object:
        """Null for one that is not there: it may still have a history."""
        columns, name = self._columns(request), text_in(request, "id")
        if name not in columns.zone.hosts:
            return None
        found, keys = fleet.machine_of(columns, name), fleet.residents_of(columns.zone, name)
        return found | {"residents": await self._vms(request, keys, "page", heat.PAGE)}

    async def _fleet(self, request: web.Request) -> object:
        watch, columns, sources = (
            self._api.watch(request),
            self._columns(request),
            self._of(request),
        )
        summary, vms = sources.summary.last, sources.vms
        found = {
            "flaws": summary.flaws if summary else (),
            "machines": fleet.machines_to_watch(columns, page_in(request)),
            "moves": fleet.copies_of(columns.zone, True, page_in(request, "moves")),
            "stops": fleet.copies_of(columns.zone, False, page_in(request, "stops")),
            "consolidation": upkeep.consolidation_in(watch.windows, time.time()),
            "stranded": await self._vms(request, fleet.stranded_vms(columns), "stranded"),
        }
        waiting, at_risk = (
            await vms.read(watch.progress.sequence, lambda it: (it.waiting(), it.at_risk()))
            if vms.is_ready
            else ([], [])
        )
        shown, paging = heat.paged(at_risk, page_in(request, "at_risk"), fleet.ROWS)
        return found | {
            "waiting": await self._vms(request, waiting, "waiting"),
            "at_risk": paging | {"rows": [booking_row(booking) for booking in shown]},
        }

    async def _vms(
        self, request: web.Request, keys: list[VmKey], parameter: str, size: int = fleet.ROWS
    ) -> dict[str, Any]:
        shown, paging = heat.paged(keys, page_in(request, parameter), size)
        sequence = self._api.watch(request).progress.sequence
        return paging | {"rows": await self._of(request).vms.shown(sequence, shown)}

    def _jobs(self, request: web.Request) -> object:
        rows, paging = heat.paged(self._of(request).jobs.in_order(), page_in(request))
        return paging | {"rows": rows}

    async def _job(self, request: web.Request) -> object:
        jobs, name = self._of(request).jobs, text_in(request, "id")
        if (status := jobs.statuses.get(name)) is None:
            raise missing("job", name)
        progress = await jobs.progress(status, page_in(request), page_in(request, "stages"))
        return {"status": status, "progress": progress}
