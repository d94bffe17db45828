"""Submits and cancels jobs, and reads what the schedulers have saved of them."""

import time
from collections.abc import Generator, Iterable
from functools import cached_property

from confluent_kafka import KafkaError

from schemas.codec import codec
from schemas.jobs import JobChange, JobRequest, JobStatus, ServerLoad, TaskStatus
from state.jobs import status_key, task_key
from streams.jobs.monitor import latest_loads
from streams.jobs.records import check_length
from streams.jobs.topics import JOBS, LOAD, STATE, create_job_topics, partition_for
from streams.kafka.connection import Connection
from streams.kafka.encoding import decoder, publisher
from streams.kafka.errors import StreamError
from streams.kafka.reading import Message, TopicReader, read_all
from streams.kafka.topics import partitions_of

_SEND_SECONDS = 30


class JobExchange:
    def __init__(self, connection: Connection, zone: str) -> None:
        self._connection, self._zone = connection, zone

    def send(self, request: JobRequest) -> None:
        """Returns once Kafka has the request. Raises `InvalidJob` if it is too large."""
        check_length(value := codec(JobRequest).encode(request))
        create_job_topics(self._connection, self._zone)
        errors: list[KafkaError | None] = []
        producer = self._connection.producer(message_timeout_ms=_SEND_SECONDS * 1000)
        publisher(self._connection, self._zone, [JOBS], producer.produce)(
            self._connection.topic(self._zone, JOBS),
            value,
            request.job,
            partition=self._partition_of(request.job),
            on_delivery=lambda error, _: errors.append(error),
        )
        producer.flush()
        if errors[0]:
            raise StreamError(f"Kafka did not confirm job {request.job}: {errors[0].str()}")

    def was_sent(self, job: str) -> bool:
        with self._reader(JOBS, job) as reader:
            return any(message.key() == job.encode() for message in reader.to_end())

    def status(self, job: str) -> JobStatus | None:
        statuses = list(self.follow(job, deadline=0))
        return statuses[0] if statuses else None

    def follow(self, job: str, deadline: float) -> Generator[JobStatus, None, None]:
        """The job's status now, if it has one, and each change until the monotonic deadline."""
        key = status_key(job)
        with self._reader(STATE, job) as reader:
            messages: Iterable[Message] = reader.to_end()
            while True:
                items = self._latest(message for message in messages if message.key() == key)
                yield from (item for item in items if isinstance(item, JobStatus))
                if time.monotonic() >= deadline:
                    return
                messages = reader.poll(0.2)

    def statuses(self) -> list[JobStatus]:
        items = self._latest(read_all(self._connection, self._zone, STATE), status_key(""))
        return [item for item in items if isinstance(item, JobStatus)]

    def tasks(self, job: str) -> list[TaskStatus]:
        with self._reader(STATE, job) as reader:
            items = self._latest(reader.to_end(), task_key(job, ""))
        return [item for item in items if isinstance(item, TaskStatus)]

    def servers(self) -> list[ServerLoad]:
        return latest_loads(read_all(self._connection, self._zone, LOAD))

    @cached_property
    def _partitions(self) -> int:
        return len(partitions_of(self._connection, self._zone, JOBS))

    def _partition_of(self, job: str) -> int:
        return partition_for(job, self._partitions)

    def _reader(self, name: str, job: str) -> TopicReader:
        partition = self._partition_of(job)
        reader = TopicReader(self._connection, self._zone, name)
        return reader.start_at({partition: reader.bounds(partition)[0]})

    def _latest(self, messages: Iterable[Message], prefix: bytes = b"") -> list[object]:
        values = {m.key(): m.value() for m in messages if (m.key() or b"").startswith(prefix)}
        decode = decoder(self._connection, JobChange)
        return [decode(value).item for value in values.values() if value]
