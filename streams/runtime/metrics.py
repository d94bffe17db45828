"""A service's Prometheus metrics. They are read from its workers when they are scraped."""

from collections.abc import Iterator

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from schemas.outputs import ZoneSummary
from schemas.settings import settings_in
from streams.agent.agent import Agent
from streams.client.stalls import StallWatch, stall_metrics
from streams.kafka.connection import Connection
from streams.reconciler.leader import Leader
from streams.reconciler.reconciler import Reconciler
from streams.runtime.service import Service
from streams.runtime.timings import Histogram
from streams.runtime.worker import Worker

# A worker's count, the metric's name, and its meaning.
_COUNTS = {
    "agent": (
        ("proposals", "proposals", "Request records that the agent has sent on."),
        ("unexpected_partition", "unexpected_partition", "Requests off their tenant's partition."),
        ("rewinds", "rewinds", "Returns to the ledger's positions, after a rebalance or a loss."),
        ("undelivered", "delivery_errors", "Records of proposals that Kafka did not take."),
    ),
    "gateway": (
        ("relayed", "relayed", "Records of tenants and dispatchers passed on over Kafka."),
        ("refused", "refused", "Records of theirs that the gateway has refused."),
    ),
    "reconciler": (
        ("inputs", "inputs", "Requests, inventory changes and config changes handled."),
        ("commits", "commits", "Transactions committed to the ledger."),
        ("conflicts", "conflicts", "Proposals that no longer held, and were decided again."),
        ("faults", "faults", "Faults in Berth, on which nothing was decided."),
        ("repeats", "repeats", "Inputs whose request id had been answered before."),
        ("dead_letters", "dead_letters", "Records that could not be read."),
        ("out_of_sequence", "proposals_dropped", "Proposals that were duplicates or out of turn."),
        ("deferred", "deferred", "Requests that were put off until their tenant's turn."),
        ("takeovers", "takeovers", "Times that this process became the leader."),
    ),
}
# A field of the zone's summary, the metric's name, and its meaning.
_FIGURES = (
    ("machines", "machines", "Machines in any state."),
    ("machines_in_use", "machines_in_use", "Machines with a VM."),
    ("vms", "vms", "Running VMs."),
    ("waiting", "waiting_requests", "Requests that wait for room."),
    ("held_failovers", "held_failovers", "Fenced machines whose VMs wait for an operator."),
    ("moves", "moves_in_flight", "Moves that no host has confirmed."),
    ("unconfirmed_stops", "unconfirmed_stops", "Copies of VMs that hold room until they stop."),
    ("avoided_machines", "avoided_machines", "Machines on which starts keep failing."),
    ("reservations", "reservations", "Reservations that have yet to end."),
    ("reservations_at_risk", "reservations_at_risk", "Those of them that lack room."),
)


class Metrics(Collector):
    def __init__(self, connection: Connection, service: Service) -> None:
        self._connection, self._service = connection, service
        self._stalls: dict[str, StallWatch] = {}

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for worker in list(self._service.workers.values()):
            if isinstance(worker, Reconciler) and worker.zone not in self._stalls:
                self._stalls[worker.zone] = StallWatch(self._connection, worker.zone)
            for metric in self._of(worker):
                known = families.setdefault(metric.name, metric)
                if known is not metric:
                    known.samples += metric.samples
        yield from families.values()
        if self._stalls:
            yield from stall_metrics(dict(self._stalls), Reconciler.role)

    def _of(self, worker: Worker) -> Iterator[Metric]:
        make, counts = _Maker(worker), dict(worker.counts)
        yield make.gauge(
            "ready", "1 if it works or stands by.", worker.ready.is_set() and not worker.obstacle
        )
        yield make.counter("restarts", "Reloads after a fault.", counts.get("restarts", 0))
        for key, name, meaning in _COUNTS[worker.role]:
            yield make.counter(name, meaning, counts.get(key, 0))
        if replica := worker.replica:
            yield make.gauge("ledger_events", "Events in its copy.", replica.zone.sequence)
        if isinstance(worker, Agent):
            meaning = "From a request's timestamp until the agent sees it committed."
            yield make.histogram("request_latency_seconds", meaning, worker.seconds)
            if proposer := worker.proposer:
                yield from make.caches(proposer.engine.cache_counts())
        elif isinstance(worker, Reconciler):
            meaning = "From opening a transaction until RocksDB has it."
            yield make.histogram("commit_seconds", meaning, worker.seconds)
            for key, count in counts.items():
                if (rule := key.removeprefix("rejected:")) != key:
                    yield make.counter("rejections", "Rejections, by their code.", count, rule=rule)
            leader = worker.leader
            yield make.gauge("leader", "1 if it leads the zone.", leader is not None)
            if leader:
                yield from self._of_leader(make, leader)

    def _of_leader(self, make: "_Maker", leader: Leader) -> Iterator[Metric]:
        yield from make.caches(leader.engine.cache_counts())
        stranded = len(leader.allocator.zone.waitlist.stranded)
        yield make.gauge("stranded_vms", "VMs that have lost their machine, and wait.", stranded)
        if summary := leader.summary:
            for field, name, meaning in _FIGURES:
                yield make.gauge(name, meaning, getattr(summary, field))
            if (density := summary.packing_density) is not None:
                meaning = "Allocated cores over the cores of machines in use."
                yield make.gauge("packing_density", meaning, density)
            yield from _of_resilience(make, summary)


def _of_resilience(make: "_Maker", summary: ZoneSummary) -> Iterator[Metric]:
    settings = settings_in(summary.settings)
    wanted = {"machine": settings.failover_headroom, "rack": settings.failover_headroom_racks}
    for found in summary.resilience:
        for name, meaning, value in (
            ("failures_survived", "Machines or racks that may fail, at least.", found.survives),
            ("failover_headroom", "How many the settings ask for.", wanted[found.scope]),
            ("worst_failure_vms", "VMs that one more failure may strand.", found.stranded_count),
        ):
            yield make.gauge(name, meaning, value, scope=found.scope)


class _Maker:
    """Makes metrics of one sample, labelled with a worker's zone and role."""

    def __init__(self, worker: Worker) -> None:
        self._labels = {"zone": worker.zone, "role": worker.role}

    def gauge(self, name: str, meaning: str, value: float, **labels: str) -> Metric:
        family = GaugeMetricFamily(f"berth_{name}", meaning)
        family.add_sample(family.name, self._labels | labels, float(value))
        return family

    def counter(self, name: str, meaning: str, value: int, **labels: str) -> Metric:
        family = CounterMetricFamily(f"berth_{name}", meaning)
        family.add_sample(f"{family.name}_total", self._labels | labels, value)
        return family

    def histogram(self, name: str, meaning: str, seconds: Histogram) -> Metric:
        family = HistogramMetricFamily(f"berth_{name}", meaning, labels=list(self._labels))
        family.add_metric(list(self._labels.values()), seconds.buckets(), seconds.total)
        return family

    def caches(self, counts: dict[str, tuple[int, int]]) -> Iterator[Metric]:
        for cache, (hits, misses) in counts.items():
            yield self.counter("cache_hits", "Look-ups that a cache answered.", hits, cache=cache)
            yield self.counter("cache_misses", "Look-ups that it did not.", misses, cache=cache)
