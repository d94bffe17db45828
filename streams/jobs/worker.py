"""A worker: one server's queue, its subprocesses, and its reports."""

import logging
import shlex
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from allocator.jobs.server import ServerQueue
from schemas.codec import codec
from schemas.jobs import ServerLoad, TaskOrder, TaskReport, VmLoad
from streams.jobs.probes import Probes
from streams.jobs.processes import Processes
from streams.jobs.records import read
from streams.jobs.topics import (
    LOAD,
    ORDERS,
    REPORTS,
    create_job_topics,
    partition_for,
    vm_load_topic,
    worker_topics,
)
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.kafka.reading import Message, TopicReader
from streams.kafka.renewal import LastingProducer
from streams.kafka.topics import create_topics

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 1.0
# A change of load is reported at once, but no more often than this.
REPORT_GAP_SECONDS = 0.1
_IDLE_SECONDS = 0.02
_FLUSH_SECONDS = 5


@dataclass(frozen=True)
class Host:
    """`name` is the machine's id in `placements`."""

    name: str
    rack: str
    cpu_millis: int
    memory_bytes: int
    data_folder: Path
    suspend: bool = False


class TaskWorker:
    """Each start is a new incarnation with an empty queue; schedulers retry what the last held.

    It offers no room until a scheduler has told it what VMs hold.
    """

    def __init__(self, connection: Connection, zone: str, host: Host) -> None:
        self.stopping = threading.Event()
        self._connection, self._zone, self._host = connection, zone, host
        self._partitions = create_job_topics(connection, zone)
        create_topics(
            connection, zone, worker_topics(host.name), f"--worker {shlex.quote(host.name)} "
        )
        self._processes = Processes(host.data_folder, host.name)
        self._queue = ServerQueue(
            host.name,
            host.rack,
            host.cpu_millis,
            host.memory_bytes,
            self._processes,
            incarnation=time.time_ns() // 1000,
            suspend=host.suspend,
        )
        # A report that never arrived would leave its job waiting, so none times out.
        self._producer = LastingProducer(connection, self._failed, message_timeout_ms=0)
        self._vms: VmLoad | None = None
        self._queue.set_vm_usage(host.cpu_millis, host.memory_bytes, time.time())
        self.probes = Probes(connection, zone, "job-worker")
        self._changed, self._reported = True, -HEARTBEAT_SECONDS
        self._failure = ""

    def run(self) -> None:
        """Returns once `stopping` is set, with every task ended and reported."""
        with ExitStack() as stack:
            stack.callback(self._processes.close)
            stack.callback(self.probes.ready.clear)
            orders, vm_loads = (
                stack.enter_context(TopicReader(self._connection, self._zone, name))
                for name in (ORDERS, vm_load_topic(self._host.name))
            )
            # Nothing is meant for this incarnation until it has reported, so nothing is missed.
            partition = partition_for(self._host.name, self._partitions)
            orders.start_at({partition: orders.bounds(partition)[1]})
            vm_loads.start_at_end()
            stack.callback(self._leave)
            log.info("server %s waits for a scheduler to say what VMs hold", self._host.name)
            while not self.stopping.is_set():
                messages = orders.poll(_IDLE_SECONDS)
                self._follow_vms(vm_loads.poll(0))
                self._obey(messages)
                for entry, status, output in self._processes.exits(time.time()):
                    self._queue.exited(entry, time.time(), status, output)
                self._report()
                if self._vms:
                    cores = self._queue.used_cpu / 1000, self._vms.cpu_millis / 1000
                    self.probes.step(jobs_task_cores=cores[0], jobs_vm_cores=cores[1])

    def _obey(self, messages: list[Message]) -> None:
        name = self._host.name.encode()
        for message in messages:
            if message.key() == name and (order := read(TaskOrder, message)):
                self._queue.obey(order, time.time())
                self._changed = True

    def _follow_vms(self, messages: list[Message]) -> None:
        if messages and (vms := read(VmLoad, messages[-1])) and vms != self._vms:
            if self._vms is None:
                log.info("server %s takes tasks", self._host.name)
            self._vms, self._changed = vms, True
            self._queue.set_vm_usage(vms.cpu_millis, vms.memory_bytes, time.time())

    def _report(self) -> None:
        self._changed |= bool(self._processes.reports)
        gap = REPORT_GAP_SECONDS if self._changed else HEARTBEAT_SECONDS
        if time.monotonic() - self._reported >= gap:
            self._changed, self._reported = False, time.monotonic()
            self._send(
                LOAD, self._host.name, codec(ServerLoad).encode(self._queue.load(time.time()))
            )
        self._send_task_reports()
        self._producer.poll()
        if self._failure:
            raise StreamError(self._failure)

    def _send_task_reports(self) -> None:
        for report in self._processes.reports:
            self.probes.reports[report.event] += 1
            partition = partition_for(report.job, self._partitions)
            self._send(REPORTS, report.job, codec(TaskReport).encode(report), partition)
        self._processes.reports.clear()

    def _send(self, name: str, key: str, value: bytes | None, partition: int = 0) -> None:
        topic = self._connection.topic(self._zone, name)
        self._producer.produce(topic, value, key, partition)

    def _failed(self, failure: str) -> None:
        self._failure = failure

    def _leave(self) -> None:
        self._queue.shut_down(time.time())
        self._send(LOAD, self._host.name, None)
        self._send_task_reports()
        self._producer.flush(_FLUSH_SECONDS)
