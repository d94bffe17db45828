"""One scheduler process and 1,000 stand-in workers, live on a real broker.

Each stand-in is a real server queue that reports as a worker does, and whose tasks only hold their
room. They share one process, one consumer and one producer. Figures are wall time.
"""

import heapq
import os
import time
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from allocator.jobs.server import Entry, ServerQueue
from allocator.jobs.warm_up import warm_up
from benchmarks.report import figure
from benchmarks.rig import cpu_seconds
from berth.local.broker import LocalKafka
from berth.local.processes import Processes
from schemas.codec import codec
from schemas.jobs import JobRequest, JobSpec, ServerLoad, StageSpec, TaskOrder, TaskReport
from schemas.units import GIB
from streams.jobs.client import JobExchange
from streams.jobs.topics import LOAD, ORDERS, REPORTS, create_job_topics, partition_for
from streams.jobs.worker import HEARTBEAT_SECONDS, REPORT_GAP_SECONDS
from streams.kafka.connection import Connection
from streams.kafka.reading import TopicReader

ZONE = "z1"
SERVERS, CORES, JOBS, TASKS, TASK_SECONDS = 1000, 16, 8, 5000, 2.0


class StandIns:
    """The `Runner` of all the queues."""

    def __init__(self, connection: Connection, orders: TopicReader) -> None:
        self._connection, self._orders = connection, orders
        self._producer = connection.producer(linger_ms=5)
        self._queues = {
            f"m{n}": ServerQueue(f"m{n}", f"r{n // 40}", CORES * 1000, 64 * GIB, self)
            for n in range(SERVERS)
        }
        self._reported = dict.fromkeys(self._queues, -HEARTBEAT_SECONDS)
        self._changed: set[str] = set()
        self._ends: list[tuple[float, int, str, Entry]] = []
        self._serial, self._acting = count(), ""
        self.dispatches, self.finished = 0, set[tuple[str, int]]()
        self.first_order = self.last_order = 0.0

    def start(self, entry: Entry, displaces: bool) -> None:
        end = time.time() + TASK_SECONDS
        heapq.heappush(self._ends, (end, next(self._serial), self._acting, entry))

    def stop(self, entry: Entry) -> None:
        """Its queue ignores its exit."""

    suspend = resume = stop

    def report(self, report: TaskReport) -> None:
        if report.event == "finished":
            self.finished.add((report.job, report.task))
        partition = partition_for(report.job, len(self._orders.partitions))
        self._send(REPORTS, report.job, codec(TaskReport).encode(report), partition)

    def step(self) -> None:
        for message in self._orders.poll(0.02, limit=5000):
            order = codec(TaskOrder).decode(message.value())
            self._act_as(order.server).obey(order, time.time())
            if order.run:
                self.dispatches += 1
                self.last_order = time.monotonic()
                self.first_order = self.first_order or self.last_order
        while self._ends and self._ends[0][0] <= time.time():
            _, _, server, entry = heapq.heappop(self._ends)
            self._act_as(server).exited(entry, time.time())
        now = time.monotonic()
        for name, at in self._reported.items():
            if now - at >= (REPORT_GAP_SECONDS if name in self._changed else HEARTBEAT_SECONDS):
                self._reported[name] = now
                self._changed.discard(name)
                self._send(
                    LOAD, name, codec(ServerLoad).encode(self._queues[name].load(time.time()))
                )
        self._producer.poll(0)

    def _act_as(self, server: str) -> ServerQueue:
        self._acting = server
        self._changed.add(server)
        return self._queues[server]

    def _send(self, name: str, key: str, value: bytes, partition: int = 0) -> None:
        self._producer.produce(self._connection.topic(ZONE, name), value, key, partition=partition)


def main() -> None:
    print(f"{JOBS} jobs of {TASKS:,} tasks of {TASK_SECONDS:g} s, on {SERVERS:,} stand-in workers")
    warm_up()
    with LocalKafka() as kafka, TemporaryDirectory() as state:
        connection = Connection(kafka.bootstrap)
        create_job_topics(connection, ZONE)
        exchange = JobExchange(connection, ZONE)
        with (
            Processes(connection, Path(state)) as processes,
            TopicReader(connection, ZONE, ORDERS) as orders,
        ):
            servers = StandIns(connection, orders.start_at_first())
            scheduler = processes.launch("scheduler", ["jobs", "scheduler", f"--zone={ZONE}"])

            def run(jobs: int, tasks: int) -> None:
                stage = StageSpec("s", count=tasks, seconds=TASK_SECONDS)
                spec = JobSpec("job", (stage,), SERVERS * CORES // JOBS * 1000)
                for number in range(jobs):  # with no wait, or the stand-ins would fall silent
                    exchange.send(JobRequest(f"job-{tasks}-{number}", spec))
                servers.finished.clear()
                servers.dispatches, servers.first_order = 0, 0.0
                while len(servers.finished) < jobs * tasks:
                    processes.check()
                    servers.step()

            run(1, 1)  # until the scheduler is up
            theirs, ours = cpu_seconds(scheduler.pid), time.process_time()
            run(JOBS, TASKS)
            theirs, ours = cpu_seconds(scheduler.pid) - theirs, time.process_time() - ours
    copies, seconds = servers.dispatches, servers.last_order - servers.first_order
    figure("copies dispatched", f"{copies:,}")
    figure("dispatches a second", f"{copies / seconds:,.0f}")
    figure("the scheduler's CPU, µs a dispatch", f"{theirs / copies * 1e6:.0f}")
    figure("the stand-ins' CPU, µs a dispatch", f"{ours / copies * 1e6:.0f}")
    figure("load average at the end", f"{os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
