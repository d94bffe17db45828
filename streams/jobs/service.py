"""A scheduler process: it runs the jobs of the partitions that its consumer group gives it."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from confluent_kafka import OFFSET_END, Consumer, KafkaException, TopicPartition

from allocator.jobs.settings import Settings
from allocator.jobs.warm_up import warm_up
from schemas.jobs import JobRequest, TaskReport
from state.folder import StateFolder
from state.layout import NewerFormat
from streams.jobs.changelog import Changelog
from streams.jobs.monitor import DEFAULT_SERVER_TIMEOUT, ResourceMonitor
from streams.jobs.partition import JobPartition
from streams.jobs.probes import Probes
from streams.jobs.records import read
from streams.jobs.topics import JOBS, REPORTS, STATE, create_job_topics, state_origin
from streams.jobs.vm_loads import VmLoads
from streams.kafka.connection import Connection
from streams.kafka.encoding import decoder, register
from streams.kafka.errors import FatalError, StreamError
from streams.kafka.lifeline import Lifeline
from streams.kafka.reading import TopicReader, records_among, take
from streams.kafka.topics import DEFAULT_PARTITIONS

log = logging.getLogger(__name__)

REVIEW_SECONDS = 1.0
# Time for workers to be heard after a start or an outage, before their tasks are given up.
GRACE_SECONDS = 3.0
_IDLE_SECONDS = 0.02
_PAUSE_SECONDS = 1.0
_STOP_SECONDS = 5


class JobService:
    def __init__(
        self,
        connection: Connection,
        zone: str,
        state: Path,
        *,
        partitions: int = DEFAULT_PARTITIONS,
        server_timeout: float = DEFAULT_SERVER_TIMEOUT,
        settings: Settings | None = None,
    ) -> None:
        self.connection, self.zone, self.server_timeout = connection, zone, server_timeout
        self.settings = settings or Settings()
        self.folder = state / connection.prefix / zone / "jobs"
        self.stopping = threading.Event()
        self.probes = Probes(connection, zone, "job-scheduler", "jobs_restarts", "jobs_dispatches")
        self.vm_loads = VmLoads(connection, zone)
        self._partitions = partitions

    def run(self) -> None:
        """Returns once `stopping` is set. After any passing fault it starts over from Kafka."""
        create_job_topics(self.connection, self.zone, self._partitions)
        with closing(StateFolder(self.folder)), self._telling_workers():
            warm_up()
            while not self.stopping.is_set():
                try:
                    with ExitStack() as stack:
                        stack.callback(self.probes.ready.clear)
                        stack.callback(setattr, self.vm_loads, "is_in_charge", False)
                        tenure = _Tenure(self, stack)
                        while not self.stopping.is_set():
                            tenure.step()
                except (FatalError, NewerFormat, PermissionError):
                    raise
                except Exception as error:
                    self.probes.counts["jobs_restarts"] += 1
                    trace = None if isinstance(error, StreamError | KafkaException) else error
                    log.warning("the job scheduler starts over: %s", error, exc_info=trace)
                    self.stopping.wait(_PAUSE_SECONDS)

    @contextmanager
    def _telling_workers(self) -> Iterator[None]:
        ending = threading.Event()
        thread = threading.Thread(target=self.vm_loads.run, args=[ending], daemon=True)
        thread.start()
        try:
            yield
        finally:
            ending.set()
            thread.join(_STOP_SECONDS)


class _Tenure:
    """A process's work from joining the group until it stops, or something goes wrong."""

    def __init__(self, service: JobService, stack: ExitStack) -> None:
        connection, zone = service.connection, service.zone
        self._service = service
        register(connection, zone, [STATE])  # before joining, since it may have to wait
        self._decode_request = decoder(connection, JobRequest)
        self._origin = state_origin(connection, zone)
        self._monitor = ResourceMonitor(
            connection, zone, service.server_timeout, service.vm_loads.arrivals.put
        )
        stack.callback(self._monitor.close)
        self._monitor.catch_up()
        self._next_review = time.monotonic() + GRACE_SECONDS
        self._requests, self._reports, self._state = (
            stack.enter_context(TopicReader(connection, zone, name))
            for name in (JOBS, REPORTS, STATE)
        )
        self._assigned: set[int] = set()
        self._reassigned = False
        self._changelogs: dict[int, Changelog] = {}
        self._partitions: dict[int, JobPartition] = {}
        # The group only says who owns what. Positions are in the changelog, so readers do the rest.
        group, self._lifeline = connection.topic(zone, "job-schedulers"), Lifeline()
        self._member = connection.member(group, **self._lifeline.settings)
        stack.callback(self._member.close)
        stack.push(self._leave)
        self._member.subscribe(
            [self._requests.topic],
            on_assign=self._on_assign,
            on_revoke=self._on_revoke,
            on_lost=self._on_revoke,
        )

    def step(self) -> None:
        records_among(take(self._member, 1000, 0))
        self._lifeline.check()
        if self._reassigned:
            self._take_over()
        # A task looks late while its report is unread, so a review first reads them all.
        review_at = time.time() if time.monotonic() >= self._next_review else None
        reports = self._reports.poll(_IDLE_SECONDS, limit=10_000)
        if review_at and any(partition.running for partition in self._partitions.values()):
            reports += self._reports.to_end(limit=10_000)
        self._monitor.follow()
        now, probes = time.time(), self._service.probes
        for message in reports:
            partition = self._partitions[message.partition()]
            partition.positions.reports = message.offset() + 1
            if report := read(TaskReport, message):
                probes.reports[report.event] += 1
                partition.hear(report, now)
        for message in self._requests.poll(0, limit=100):
            partition = self._partitions[message.partition()]
            partition.positions.requests = message.offset() + 1
            if request := read(JobRequest, message, self._decode_request):
                partition.request(request, now)
        if review_at:
            self._monitor.check_silence()
            for partition in self._partitions.values():
                partition.review(review_at)
            self._next_review = time.monotonic() + REVIEW_SECONDS
        for number, partition in self._partitions.items():
            orders, changes = partition.step(time.time())
            if orders or changes:
                self._changelogs[number].commit(orders, changes)
                probes.counts["jobs_dispatches"] += sum(order.run is not None for order in orders)
        probes.step(
            jobs_partitions=len(self._partitions),
            jobs_running=sum(partition.running for partition in self._partitions.values()),
            jobs_servers=self._monitor.reporting,
        )

    def _take_over(self) -> None:
        self._reassigned = False
        self._service.vm_loads.is_in_charge = 0 in self._assigned
        for number in sorted(self._assigned - self._partitions.keys()):
            self._partitions[number] = self._restore(number)
        owned = self._partitions.items()
        self._requests.start_at({number: own.positions.requests for number, own in owned})
        self._reports.start_at({number: own.positions.reports for number, own in owned})
        # Reports that piled up meanwhile are heard before any task is thought slow or lost.
        self._next_review = max(self._next_review, time.monotonic() + REVIEW_SECONDS)
        log.info("scheduling the jobs of partitions %s", sorted(self._partitions))

    def _restore(self, number: int) -> JobPartition:
        service = self._service
        changelog = self._changelogs[number] = Changelog(
            service.connection, service.zone, number, service.folder, self._origin
        )
        changelog.take_over(self._state)
        first_request, first_report = (r.bounds(number)[0] for r in (self._requests, self._reports))
        missed_reports = changelog.store.positions().reports < first_report
        partition = JobPartition(
            changelog.store, self._monitor.view, service.settings, missed_reports
        )
        positions = partition.positions
        if positions.requests < first_request:
            log.warning(
                "partition %d: requests before offset %d have expired", number, first_request
            )
        positions.requests = max(positions.requests, first_request)
        positions.reports = max(positions.reports, first_report)
        return partition

    def _on_assign(self, member: Consumer, assigned: list[TopicPartition]) -> None:
        member.incremental_assign(
            [TopicPartition(p.topic, p.partition, OFFSET_END) for p in assigned]
        )
        self._assigned.update(p.partition for p in assigned)
        self._reassigned = True

    def _on_revoke(self, _: Consumer, revoked: list[TopicPartition]) -> None:
        for number in (p.partition for p in revoked):
            self._assigned.discard(number)
            self._partitions.pop(number, None)
            if changelog := self._changelogs.pop(number, None):
                changelog.close()
        self._reassigned = True

    def _leave(self, _: object, error: BaseException | None, __: object) -> None:
        # A fault that is not Kafka's may be a damaged folder, and Kafka can rebuild that.
        suspect = isinstance(error, Exception) and not isinstance(
            error, StreamError | KafkaException
        )
        while self._changelogs:
            self._changelogs.popitem()[1].close(discard=suspect)
