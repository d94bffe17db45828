"""The metrics and the health of a job scheduler or a worker."""

import threading
import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streams.kafka.connection import Connection

_STUCK_SECONDS = 120

MEANINGS = {
    "jobs_ready": "1 while it schedules, stands by or takes tasks.",
    "jobs_restarts": "Reloads after a fault.",
    "jobs_running": "Jobs of this scheduler that have not ended.",
    "jobs_servers": "Servers that report.",
    "jobs_partitions": "Partitions of `jobs` that this scheduler has.",
    "jobs_dispatches": "Copies of tasks sent to servers.",
    "jobs_task_reports": "Reports on copies of tasks, by event.",
    "jobs_task_cores": "Cores that tasks hold on this server.",
    "jobs_vm_cores": "Cores that VMs hold on this server.",
}


class Probes(Collector):
    def __init__(self, connection: Connection, zone: str, role: str, *counters: str) -> None:
        self._connection, self._labels = connection, {"zone": zone, "role": role}
        self.ready = threading.Event()
        self.counts = Counter(dict.fromkeys(counters, 0))
        self.reports = Counter(finished=0, failed=0)
        self.gauges: dict[str, float] = {}
        self.stepped_at = time.monotonic()

    def step(self, **gauges: float) -> None:
        self.gauges, self.stepped_at = gauges, time.monotonic()
        self.ready.set()

    def ailments(self) -> list[str]:
        is_stuck = self.ready.is_set() and time.monotonic() - self.stepped_at > _STUCK_SECONDS
        return [f"it has been stuck for {_STUCK_SECONDS} s"] if is_stuck else []

    def obstacles(self) -> list[str]:
        if not self.ready.is_set():
            return ["it is loading"]
        return [] if self._connection.is_answering() else ["no broker answers"]

    def collect(self) -> Iterator[Metric]:
        names, values = list(self._labels), list(self._labels.values())
        gauges = {"jobs_ready": 1, **self.gauges} if self.ready.is_set() else {"jobs_ready": 0}
        for kind, figures in ((GaugeMetricFamily, gauges), (CounterMetricFamily, self.counts)):
            for name, value in list(figures.items()):
                family = kind(f"berth_{name}", MEANINGS[name], labels=names)
                family.add_metric(values, value)
                yield family
        meaning = MEANINGS["jobs_task_reports"]
        reports = CounterMetricFamily("berth_jobs_task_reports", meaning, labels=[*names, "event"])
        for event, count in list(self.reports.items()):
            reports.add_metric([*values, event], count)
        yield reports
