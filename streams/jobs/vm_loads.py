"""Tells each worker what VMs hold on its machine, on a topic that no other worker may read.

Whoever submits a job can run code with a worker's credentials, so workers see no placements.
Every scheduler follows the zone, and the one that has partition 0 of `jobs` does the telling.
"""

import logging
import threading
import time
from contextlib import ExitStack
from itertools import islice
from queue import SimpleQueue

from confluent_kafka import KafkaException

from schemas.binary import DecodeError
from schemas.codec import codec
from schemas.jobs import VmLoad
from schemas.outputs import Placement
from schemas.snapshots import Checkpoint
from state.layout import REMNANTS, items_in
from streams.jobs.topics import vm_load_topic
from streams.jobs.vm_tally import VmTally
from streams.kafka.connection import Connection
from streams.kafka.encoding import decoder
from streams.kafka.errors import StreamError
from streams.kafka.reading import Message, TopicReader
from streams.kafka.renewal import LastingProducer
from streams.kafka.topics import TOPICS, create_topics
from streams.ledger.commits import CommitReader
from streams.ledger.snapshots import read_snapshot, starting_points

log = logging.getLogger(__name__)

# All are told again this often, which mends a record that was lost, or came from an old scheduler.
REPEAT_SECONDS = 15
_IDLE_SECONDS = 0.02
_PAUSE_SECONDS = 2
_AT_A_TIME = 2048


class VmLoads:
    def __init__(self, connection: Connection, zone: str) -> None:
        self._connection, self._zone = connection, zone
        self.arrivals: SimpleQueue[str] = SimpleQueue()
        """Servers whose worker has started, or is heard again."""
        self.is_in_charge = False
        self._servers: set[str] = set()

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                with ExitStack() as stack:
                    self._serve(_Follower(self._connection, self._zone, stack), stopping)
            except Exception as error:
                trace = None if isinstance(error, StreamError | KafkaException) else error
                log.warning("workers are not told what VMs hold: %s", error, exc_info=trace)
                stopping.wait(_PAUSE_SECONDS)

    def _serve(self, follower: "_Follower", stopping: threading.Event) -> None:
        connection, tally, repeat_at = self._connection, follower.tally, 0.0
        producer = LastingProducer(
            connection, log.warning, message_timeout_ms=REPEAT_SECONDS * 1000
        )
        topics: dict[str, str] = {}
        while not stopping.is_set():
            follower.step()
            due = {self.arrivals.get() for _ in range(self.arrivals.qsize())}
            self._servers |= due
            if not self.is_in_charge:
                repeat_at = 0.0
                continue
            if time.monotonic() > repeat_at:
                due, topics, repeat_at = self._servers, {}, time.monotonic() + REPEAT_SECONDS
            topics |= self._topics_of(due)
            for server in (due | tally.changed) & topics.keys():
                value = codec(VmLoad).encode(tally.load_of(server))
                producer.produce(topics[server], value, None, 0)
            tally.changed.clear()
            producer.poll()

    def _topics_of(self, servers: set[str]) -> dict[str, str]:
        """Those that exist."""
        known = self._connection.metadata().topics if servers else {}
        named = (
            (name, self._connection.topic(self._zone, vm_load_topic(name))) for name in servers
        )
        return {server: topic for server, topic in named if topic in known}


class _Follower:
    """Only the ledger says when a remnant ends. A zone that has only jobs has none, at first."""

    def __init__(self, connection: Connection, zone: str, stack: ExitStack) -> None:
        self._connection, self._zone, self._stack = connection, zone, stack
        self.tally, self._decode = VmTally(), decoder(connection, Placement)
        self._commits: CommitReader | None = None
        create_topics(connection, zone, {"placements": TOPICS["placements"]})
        self._placements = stack.enter_context(TopicReader(connection, zone, "placements"))
        messages = self._placements.start_at_first().to_end(_AT_A_TIME)
        while run := list(islice(messages, _AT_A_TIME)):
            self._place(run)
        self._read_ledger(to_end=True)

    def step(self) -> None:
        self._place(messages := self._placements.poll(_IDLE_SECONDS, 16 * _AT_A_TIME))
        # The commit that has taken a VM off its machine also says what room is still held there.
        self._read_ledger(to_end=bool(messages))

    def _place(self, messages: list[Message]) -> None:
        usual = codec(Placement).decode_usual([message.value() or b"" for message in messages])
        for message, placement in zip(messages, usual, strict=True):
            try:
                if placement is None and (value := message.value()):
                    placement = self._decode(value)
            except DecodeError as error:
                log.warning("skipped a placement: %s", error)
            self.tally.place(message.key(), placement)

    def _read_ledger(self, to_end: bool) -> None:
        if to_end and not self._commits:
            self._commits = self._open_ledger()
        if self._commits:
            for commit in self._commits.to_end() if to_end else self._commits.poll(0):
                self.tally.follow(event for record in commit.records for event in record.events)

    def _open_ledger(self) -> CommitReader | None:
        connection, zone = self._connection, self._zone
        if connection.topic(zone, "ledger") not in connection.metadata().topics:
            return None
        snapshot = starting_points(connection, zone)[-1]
        entries = read_snapshot(connection, zone, snapshot)
        self.tally.follow(items_in(entry for entry in entries if entry[0].startswith(REMNANTS)))
        ledger = self._stack.enter_context(TopicReader(connection, zone, "ledger"))
        return CommitReader(ledger, snapshot.checkpoint if snapshot else Checkpoint())
