"""The observer's JSON API. It only reads."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from aiohttp import web

from streams.observer.rows import WHOLE_ZONE
from streams.observer.watch import ZoneWatch
from streams.observer.windows import KEPT_SECONDS, WINDOW_SECONDS, Window, usage_of

_JSON = "application/json"


def _error(kind: type[web.HTTPError], message: str) -> web.HTTPError:
    return kind(text=msgspec.json.encode({"error": message}).decode(), content_type=_JSON)


def _summary(watch: ZoneWatch) -> dict[str, Any]:
    progress = watch.progress
    return {
        "zone": watch.name,
        "next_offset": progress.next_offset,
        "sequence": progress.sequence,
        "time": progress.time,
        "alerts": progress.alerts,
        "usage": usage_of(watch.zone.clusters.values()),
    }


def _with_rates(window: Window) -> dict[str, Any]:
    answers, rejected = sum(window.outcomes.values()), window.outcomes.get("rejected", 0)
    return msgspec.structs.asdict(window) | {
        "rejection_rate": rejected / answers if answers else None,
        "conflict_rate": window.conflicts / window.creates if window.creates else None,
    }


def _number(request: web.Request, name: str, default: float) -> float:
    try:
        number = float(request.query.get(name, default))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise _error(web.HTTPBadRequest, f"{name} must be a number")
    return number


class Api:
    def __init__(self, watches: Callable[[], Mapping[str, ZoneWatch | None]]) -> None:
        """A zone has no watch while this process is starting, or stands by for another."""
        self._watches = watches

    def routes(self) -> list[web.RouteDef]:
        views = {
            "/healthz": lambda _: {"status": "ok"},
            "/readyz": self._ready,
            "/zones": lambda _: [_summary(self._named(name)) for name in self._watches()],
            "/zones/{zone}": lambda request: _summary(self._watch(request)),
            "/zones/{zone}/clusters": self._clusters,
            "/zones/{zone}/windows": self._windows,
            "/zones/{zone}/alerts": lambda request: self._watch(request).progress.recent_alerts,
        }
        return [web.get(path, _handler(view)) for path, view in views.items()]

    def _named(self, zone: str) -> ZoneWatch:
        watches = self._watches()
        if zone not in watches:
            raise _error(web.HTTPNotFound, f"this observer does not follow the zone {zone!r}")
        if (watch := watches[zone]) is None:
            raise _error(web.HTTPServiceUnavailable, "the observer is starting, or on standby")
        return watch

    def _watch(self, request: web.Request) -> ZoneWatch:
        return self._named(request.match_info["zone"])

    def _ready(self, _: web.Request) -> object:
        return {"status": "ready", "zones": [self._named(name).name for name in self._watches()]}

    def _clusters(self, request: web.Request) -> object:
        clusters = self._watch(request).zone.clusters
        return [{"cluster": name, "usage": usage_of([clusters[name]])} for name in sorted(clusters)]

    def _windows(self, request: web.Request) -> object:
        watch, seconds = self._watch(request), _number(request, "seconds", WINDOW_SECONDS)
        if unknown := set(request.query) - {"seconds", "since", "cluster"}:
            raise _error(web.HTTPBadRequest, f"there is no parameter {min(unknown)!r}")
        if seconds % WINDOW_SECONDS or not 0 < seconds <= KEPT_SECONDS:
            rule = f"a multiple of {WINDOW_SECONDS}, up to {KEPT_SECONDS}"
            raise _error(web.HTTPBadRequest, f"seconds must be {rule}")
        cluster = request.query.get("cluster", WHOLE_ZONE)
        series = watch.windows.series(cluster, int(seconds), _number(request, "since", 0))
        if cluster == WHOLE_ZONE:
            return [_with_rates(window) for window in series]
        if not series and cluster not in watch.zone.clusters:
            raise _error(web.HTTPNotFound, f"the zone has no cluster {cluster!r}")
        return [{"start": w.start, "usage": w.usage, "changes": w.changes} for w in series]


def _handler(view: Callable[[web.Request], object]) -> Any:
    async def handle(request: web.Request) -> web.Response:
        return web.Response(body=msgspec.json.encode(view(request)), content_type=_JSON)

    return handle
