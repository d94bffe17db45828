"""The observer's Prometheus metrics. They are read from its zones when they are scraped."""

import asyncio
from collections.abc import Iterator, Mapping

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streams.client.stalls import stall_metrics
from streams.observer.api import Observed

_LABELS = ["zone", "role"]


class Metrics(Collector):
    def __init__(self, zones: Mapping[str, Observed]) -> None:
        self._zones = zones

    def collect(self) -> Iterator[Metric]:
        def gauge(name: str, meaning: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(name, meaning, labels=_LABELS)

        ready = gauge("berth_ready", "1 if it checks the zone; 0 while it loads or stands by.")
        events = gauge("berth_ledger_events", "Events that it has checked.")
        offsets = gauge("berth_observer_lag", "Ledger offsets that it has yet to check.")
        seconds = gauge("berth_observer_lag_seconds", "How long the oldest of those has waited.")
        silence = gauge("berth_observer_silent_seconds", "Since Kafka last answered it.")
        violations = CounterMetricFamily(
            "berth_observer_violations", "Alerts raised since the ledger began.", labels=_LABELS
        )
        for name, zone in self._zones.items():
            labels, watch = [name, "observer"], zone.watch_if_active()
            ready.add_metric(labels, float(watch is not None))
            silence.add_metric(labels, zone.lag.silent_seconds)
            if watch:
                lag = zone.lag.behind(watch.progress.next_offset)
                events.add_metric(labels, watch.progress.sequence)
                violations.add_metric(labels, watch.progress.alerts)
                offsets.add_metric(labels, lag[0])
                seconds.add_metric(labels, lag[1])
        yield from (ready, events, violations, offsets, seconds, silence)


class _Stalls(Collector):
    def __init__(self, zones: Mapping[str, Observed]) -> None:
        self._watches = {name: zone.stalls for name, zone in zones.items()}

    def collect(self) -> Iterator[Metric]:
        return stall_metrics(self._watches, "observer")


def metrics_route(zones: Mapping[str, Observed]) -> web.RouteDef:
    registry = CollectorRegistry()
    registry.register(Metrics(zones))
    ProcessCollector(registry=registry)

    async def scrape(_: web.Request) -> web.Response:
        kind = "text/plain; version=0.0.4; charset=utf-8"
        stalls = await asyncio.to_thread(generate_latest, _Stalls(zones))  # it waits for Kafka
        return web.Response(body=generate_latest(registry) + stalls, headers={"Content-Type": kind})

    return web.get("/metrics", scrape)
