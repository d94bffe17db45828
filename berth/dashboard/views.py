"""What the page asks for. These routes are the page's own, and may change with it."""

import asyncio
import time
from collections.abc import Mapping
from itertools import islice
from typing import Any

from aiohttp import web

from berth.dashboard import fleet, heat
from berth.dashboard.explainer import Explainer, Question
from berth.dashboard.index import MACHINE, REJECTION, REQUEST, VM, Name
from berth.dashboard.series import STEP_SECONDS, series_of
from berth.dashboard.sources import Sources
from streams.observer.answers import View, json_routes, number_in, refusal
from streams.observer.api import Api
from streams.observer.columns import Columns

_KINDS = {"vm": VM, "request": REQUEST, "machine": MACHINE, "rejection": REJECTION}
_FOUND, _HISTORY = 20, 50
_LONGEST_POSITION = 24
_STALLS_EVERY_SECONDS = 3


def _text(request: web.Request, name: str) -> str:
    return request.query.get(name, "")


def _page(request: web.Request, name: str = "page") -> int:
    return int(number_in(request, name, 1))


def _name(request: web.Request) -> Name:
    return Name(_text(request, "id"), _text(request, "tenant"))


def _missing(what: str, name: str) -> web.HTTPError:
    return refusal(web.HTTPNotFound, f"the zone has no {what} {name!r}")


class Views:
    def __init__(self, api: Api, sources: Mapping[str, Sources], explainer: Explainer) -> None:
        self._api, self._sources, self._explainer = api, sources, explainer

    def routes(self) -> list[web.RouteDef]:
        of_a_zone: dict[str, View] = {
            "overview": self._overview,
            "series": self._series,
            "map": self._map,
            "machine": self._machine,
            "fleet": self._fleet,
            "search": self._search,
            "vm": self._vm,
            "history": self._history,
            "explanation": self._explanation,
            "jobs": self._jobs,
            "job": self._job,
        }
        views = {f"/dashboard/{{zone}}/{name}": view for name, view in of_a_zone.items()}
        return json_routes({"/dashboard/zones": self._zones, **views})

    def _of(self, request: web.Request) -> Sources:
        return self._sources[self._api.watch(request).name]

    def _columns(self, request: web.Request) -> Columns:
        return self._api.watch(request).windows.columns()

    def _zones(self, _: web.Request) -> object:
        watches = {name: zone.watch_if_active() for name, zone in self._api.zones.items()}
        return [{"zone": n, "machines": w and len(w.zone.hosts)} for n, w in watches.items()]

    async def _overview(self, request: web.Request) -> object:
        stalls = self._api.zones[self._api.watch(request).name].stalls
        stalls.refresh(if_older_than=_STALLS_EVERY_SECONDS)
        if stalls.is_stale:  # nobody has had the page open
            await asyncio.to_thread(stalls.wait, time.monotonic() + _STALLS_EVERY_SECONDS)
        reading = stalls.reading()
        watch, sources = self._api.watch(request), self._of(request)
        lag, progress, span = self._api.zones[watch.name].lag, watch.progress, sources.index.span
        summary = sources.summary.last
        return fleet.overview_of(self._columns(request)) | {
            "now": time.time(),
            "sequence": progress.sequence,
            "alerts": progress.alerts,
            "lag_seconds": lag.behind(progress.next_offset)[1],
            "silent_seconds": lag.silent_seconds,
            "unanswered_seconds": reading.seconds if reading else 0,
            "problems": reading.problems if reading else [],
            "waiting": summary and summary.waiting,
            "flaws": summary and summary.flaw_count,
            "running_jobs": sum(
                job.state == "running" for job in [*sources.jobs.statuses.values()]
            ),
            "history": span and {"since": span.start.time, "sequence": span.end.sequence},
            "troubles": {name: f.trouble for name, f in sources.feeds.items() if f.trouble},
        }

    def _series(self, request: web.Request) -> object:
        watch, minutes = self._api.watch(request), number_in(request, "minutes", 60)
        if minutes not in STEP_SECONDS:
            raise refusal(web.HTTPBadRequest, f"minutes must be one of {list(STEP_SECONDS)}")
        return series_of(
            watch.windows, self._of(request).latency.matcher, int(minutes), time.time()
        )

    def _map(self, request: web.Request) -> object:
        columns, by, page = self._columns(request), _text(request, "by"), _page(request)
        if by != heat.STRANDED and by not in columns.resources:
            by = heat.FULLEST
        if "cluster" not in request.query:
            return heat.zone_map(columns, by, page)
        if (cluster := _text(request, "cluster")) not in columns.zone.clusters:
            raise _missing("cluster", cluster)
        layout, rack = columns.layout(cluster), request.query.get("rack")
        if rack is None:
            slots, found = layout.slots, heat.cluster_map(columns, layout, by, page)
        elif rack in layout.racks:
            slots = layout.slots[layout.racks[rack]]
            found = heat.rack_map(columns, layout, rack, by, page)
        else:
            raise _missing("rack", rack)
        whole = {"machines": len(slots), "states": heat.states_of(columns, slots)}
        return found | whole | heat.totals_of(columns, slots)

    def _machine(self, request: web.Request) -> object:
        """Null for one that is not there: it may still have a history."""
        columns, name = self._columns(request), _text(request, "id")
        return (
            fleet.machine_of(columns, name, _page(request)) if name in columns.zone.hosts else None
        )

    def _vm(self, request: web.Request) -> object:
        zone, (vm_id, tenant) = self._api.watch(request).zone, _name(request)
        return fleet.vm_named(zone, tenant, vm_id)

    def _fleet(self, request: web.Request) -> object:
        columns, summary = self._columns(request), self._of(request).summary.last
        return {
            "flaws": summary.flaws if summary else (),
            "machines": fleet.machines_to_watch(columns, _page(request)),
            "stranded": fleet.stranded_vms(columns.zone, _page(request, "stranded")),
            "moves": fleet.copies_of(columns.zone, True, _page(request, "moves")),
            "stops": fleet.copies_of(columns.zone, False, _page(request, "stops")),
        }

    def _search(self, request: web.Request) -> object:
        """By the start of a name or of a value in a VM's metadata, or by TENANT/NAME."""
        index, text = self._of(request).index, _text(request, "q")
        if not text:
            raise refusal(web.HTTPBadRequest, "give the start of a name")
        splits = [(text[at + 1 :], text[:at]) for at, letter in enumerate(text) if letter == "/"]
        found: dict[str, Any] = {"places": fleet.places_named(self._columns(request), text, _FOUND)}
        for label in ("vm", "request", "machine"):
            kind = _KINDS[label]
            names = [name for split in splits[:_FOUND] for name in index.names(kind, *split)]
            names += islice(index.names(kind, text), _FOUND + 1)
            if kind == VM:
                names = list(dict.fromkeys([*names, *islice(index.vms_with(text), 8 * _FOUND)]))
            rows = [
                {"id": name.name, "tenant": name.tenant, "last": index.history(kind, name, 1)}
                for name in names[:_FOUND]
            ]
            found[label] = {"rows": rows, "more": len(names) > _FOUND}
        return found

    def _history(self, request: web.Request) -> object:
        kind, before = _KINDS.get(_text(request, "kind")), _text(request, "before")
        if kind is None:
            raise refusal(web.HTTPBadRequest, f"kind must be one of {', '.join(_KINDS)}")
        if before and not (before.isdecimal() and len(before) <= _LONGEST_POSITION and int(before)):
            raise refusal(web.HTTPBadRequest, "before must be the position of a row")
        index = self._of(request).index
        rows = index.history(kind, _name(request), _HISTORY + 1, int(before) if before else None)
        return {"rows": rows[:_HISTORY], "more": len(rows) > _HISTORY}

    def _explanation(self, request: web.Request) -> object:
        name, zone = _name(request), request.match_info["zone"]
        if not (rows := self._of(request).index.history(REQUEST, name, 1)):
            raise _missing("request in its history named", name.name)
        machine_id, sequence = _text(request, "machine"), rows[0]["sequence"]
        return self._explainer.ask(Question(zone, name.tenant, name.name, machine_id, sequence))

    def _jobs(self, request: web.Request) -> object:
        rows, paging = heat.paged(self._of(request).jobs.in_order(), _page(request))
        return paging | {"rows": rows}

    async def _job(self, request: web.Request) -> object:
        jobs, name = self._of(request).jobs, _text(request, "id")
        if (status := jobs.statuses.get(name)) is None:
            raise _missing("job", name)
        return {"status": status} | await jobs.tasks(name)
