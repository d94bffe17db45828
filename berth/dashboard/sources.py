"""All that the dashboard reads of one zone, beyond what the observer's checks keep."""

from pathlib import Path

from berth.dashboard.index import Index
from berth.dashboard.indexer import Indexer
from berth.dashboard.jobs import JobsFeed
from berth.dashboard.latency import LatencyFeed
from berth.dashboard.summary import SummaryFeed
from berth.dashboard.tenants import Tenants
from berth.dashboard.vms import VmsFeed
from streams.kafka.connection import Connection
from streams.kafka.topics import origin_of

_STOP_SECONDS = 3


class Sources:
    def __init__(self, connection: Connection, zone: str, state: Path) -> None:
        folder = state / connection.prefix / zone / "dashboard"
        self.index = Index(folder, origin_of(connection, zone))
        self.latency = LatencyFeed(connection, zone, self.index)
        self.jobs, self.summary = JobsFeed(connection, zone), SummaryFeed(connection, zone)
        self.vms = VmsFeed(connection, zone, folder.with_name("dashboard-vms.db"))
        self.tenants = Tenants(connection, zone, folder.with_name("dashboard-usage.db"))
        self.feeds = {
            "vms": self.vms,
            "history": Indexer(connection, zone, self.index, self.latency.matcher.commit),
            "latency": self.latency,
            "jobs": self.jobs,
            "summary": self.summary,
        }
        for feed in self.feeds.values():
            feed.thread.start()

    def close(self) -> None:
        for feed in self.feeds.values():
            feed.stopping.set()
        for feed in self.feeds.values():
            feed.thread.join(_STOP_SECONDS)
        # A feed that waits for a broker may yet write. RocksDB's log covers an exit without this.
        if not any(feed.thread.is_alive() for feed in self.feeds.values()):
            self.index.close()
