"""The observer's JSON API. It only reads."""

from collections.abc import Mapping
from typing import Any, Protocol

import msgspec
from aiohttp import web

from streams.client.stalls import StallWatch
from streams.observer.answers import View, json_routes, number_in, refusal
from streams.observer.lag import Lag
from streams.observer.rows import WHOLE_ZONE
from streams.observer.watch import ZoneWatch
from streams.observer.windows import KEPT_SECONDS, WINDOW_SECONDS, Window, usage_of

_SILENT_SECONDS = 10


class Observed(Protocol):
    """One zone of a running observer."""

    lag: Lag
    stalls: StallWatch

    def watch_if_active(self) -> ZoneWatch | None:
        """None while this process is starting, or stands by for another."""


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


class Api:
    def __init__(self, zones: Mapping[str, Observed]) -> None:
        self.zones = zones

    def routes(self) -> list[web.RouteDef]:
        views: dict[str, View] = {
            "/healthz": lambda _: {"status": "ok"},
            "/readyz": self._ready,
            "/zones": lambda _: [_summary(self._named(name)) for name in self.zones],
            "/zones/{zone}": lambda request: _summary(self.watch(request)),
            "/zones/{zone}/clusters": self._clusters,
            "/zones/{zone}/windows": self._windows,
            "/zones/{zone}/alerts": lambda request: self.watch(request).progress.recent_alerts,
        }
        return json_routes(views)

    def _named(self, zone: str) -> ZoneWatch:
        if zone not in self.zones:
            raise refusal(web.HTTPNotFound, f"this observer does not follow the zone {zone!r}")
        if (watch := self.zones[zone].watch_if_active()) is None:
            raise refusal(web.HTTPServiceUnavailable, "the observer is starting, or on standby")
        return watch

    def watch(self, request: web.Request) -> ZoneWatch:
        """Of the zone in the request's path."""
        return self._named(request.match_info["zone"])

    def _ready(self, _: web.Request) -> object:
        if (silence := max(z.lag.silent_seconds for z in self.zones.values())) > _SILENT_SECONDS:
            raise refusal(web.HTTPServiceUnavailable, f"Kafka has not answered for {silence:.0f} s")
        return {"status": "ready", "zones": [self._named(name).name for name in self.zones]}

    def _clusters(self, request: web.Request) -> object:
        clusters = self.watch(request).zone.clusters
        return [{"cluster": name, "usage": usage_of([clusters[name]])} for name in sorted(clusters)]

    def _windows(self, request: web.Request) -> object:
        watch, seconds = self.watch(request), number_in(request, "seconds", WINDOW_SECONDS)
        if unknown := set(request.query) - {"seconds", "since", "cluster"}:
            raise refusal(web.HTTPBadRequest, f"there is no parameter {min(unknown)!r}")
        if seconds % WINDOW_SECONDS or not 0 < seconds <= KEPT_SECONDS:
            rule = f"a multiple of {WINDOW_SECONDS}, up to {KEPT_SECONDS}"
            raise refusal(web.HTTPBadRequest, f"seconds must be {rule}")
        cluster = request.query.get("cluster", WHOLE_ZONE)
        series = watch.windows.series(cluster, int(seconds), number_in(request, "since", 0))
        if cluster == WHOLE_ZONE:
            return [_with_rates(window) for window in series]
        if not series and cluster not in watch.zone.clusters:
            raise refusal(web.HTTPNotFound, f"the zone has no cluster {cluster!r}")
        return [{"start": w.start, "usage": w.usage, "changes": w.changes} for w in series]
