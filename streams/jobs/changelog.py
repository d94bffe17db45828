"""Saves one partition's state and sends its orders, both or neither.

Each partition has one transactional id. Its new owner first fences the old one, which settles any
transaction left open, and only then reads the changelog to its end. So what it restores is exactly
what the workers have been told, and the input positions in it say where to go on reading. After
any doubt about a commit, an owner simply drops its memory and takes the partition over again.
"""

from itertools import islice
from pathlib import Path

from confluent_kafka import KafkaError

from schemas.codec import codec
from schemas.jobs import JobChange, TaskOrder
from state.jobs import Changes, JobStore
from streams.jobs.topics import ORDERS, STATE, partition_for
from streams.kafka.connection import Connection
from streams.kafka.encoding import publisher, unframer
from streams.kafka.reading import Message, TopicReader

# Workers read no orders past an open transaction, so a dead scheduler's must not last long.
TRANSACTION_SECONDS = 15
_RESTORE_BATCH = 5000


class Changelog:
    def __init__(self, connection: Connection, zone: str, number: int, folder: Path, origin: str):
        self.store = JobStore(folder / str(number), origin)
        self._number = number
        self._state, self._orders = connection.topic(zone, STATE), connection.topic(zone, ORDERS)
        self._producer = connection.producer(
            transactional_id=connection.topic(zone, f"job-scheduler-{number}"),
            transaction_timeout_ms=TRANSACTION_SECONDS * 1000,
            linger_ms=50,  # The commit flushes.
        )
        self._publish = publisher(connection, zone, [STATE], self._producer.produce)
        self._plain = unframer(connection, JobChange)
        self._partitions = self._next_offset = 0

    def take_over(self, reader: TopicReader) -> None:
        self._producer.init_transactions(TRANSACTION_SECONDS)
        self._partitions = len(reader.partitions)
        first, _ = reader.bounds(self._number)
        messages = reader.start_at({self._number: max(self.store.offset, first)}).to_end()
        while batch := list(islice(messages, _RESTORE_BATCH)):
            changes = {m.key(): self._plain(m.value()) for m in batch if m.key()}
            self.store.write(changes, batch[-1].offset() + 1)
        reader.stop()

    def commit(self, orders: list[TaskOrder], changes: Changes) -> None:
        producer, encode = self._producer, codec(TaskOrder).encode
        producer.begin_transaction()
        for order in orders:
            partition = partition_for(order.server, self._partitions)
            producer.produce(self._orders, encode(order), order.server, partition=partition)
        for key, value in changes.items():
            self._publish(self._state, value, key, partition=self._number, on_delivery=self._stored)
        producer.commit_transaction(TRANSACTION_SECONDS)
        self.store.write(changes, self._next_offset)

    def close(self, discard: bool = False) -> None:
        self._producer.purge(blocking=False)
        self._producer.poll(0)
        self.store.close(discard)

    def _stored(self, error: KafkaError | None, message: Message) -> None:
        if error is None:
            self._next_offset = max(self._next_offset, message.offset() + 1)
