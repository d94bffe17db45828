"""An agent: reads requests, chooses optimistically, and sends its choices to the reconciler.

It uses no transactions. Every record of `requests` yields one proposal, and each run of proposals
names the offset before it. The reconciler takes only what comes next, so duplicates and zombies do
no harm, and an agent can always start again from the ledger's positions.
"""

import logging
import time
import uuid
from bisect import bisect_right
from collections import Counter
from contextlib import closing
from functools import lru_cache
from itertools import groupby
from operator import methodcaller
from typing import Any

from aiokafka.partitioner import murmur2
from confluent_kafka import Consumer, KafkaError, TopicPartition

from allocator.policy import PolicyError, check_policy
from allocator.proposer import Proposer
from schemas.codec import codec
from schemas.inputs import Request
from schemas.intake import MAX_INPUT_BYTES
from schemas.proposals import Proposals
from streams.agent.gathering import Gatherer
from streams.agent.pacing import Pacer
from streams.kafka.encoding import intake_of
from streams.kafka.lifeline import Lifeline
from streams.kafka.reading import Message, records_among
from streams.kafka.schema_gate import SchemaGate
from streams.kafka.topics import partitions_of
from streams.ledger.replica import Replica
from streams.runtime.meter import Meter
from streams.runtime.timings import Latencies
from streams.runtime.worker import Worker

log = logging.getLogger(__name__)

# So many proposals may be uncommitted. Fewer would not cover a round trip.
WINDOW = 8192
_IDLE_SECONDS = 0.05
# Proposals that the ledger has not dealt with after this long are taken for lost.
_REWIND_SECONDS = 10
# Well above what plain requests take. One that it leaves to the reconciler upsets those after it.
_STEP_SECONDS = 0.25
_NOTHING_TO_CHOOSE = Request("route", "", "")


@lru_cache(maxsize=16384)
def partition_of(tenant: str, partition_count: int) -> int:
    """As Java's producer and Berth's client choose it."""
    return int(murmur2(tenant.encode()) & 0x7FFFFFFF) % partition_count


class Agent(Worker):
    role, keeps_answers = "agent", False
    proposer: Proposer | None = None

    def work(self, replica: Replica) -> None:
        group = self.connection.topic(self.zone, "agents")
        lifeline = Lifeline()
        with closing(self.connection.member(group, **lifeline.settings)) as consumer:
            session = _Session(self, replica, consumer)
            self.proposer = session.proposer
            policy, lack = None, ""
            try:
                while self.goes_on():
                    if policy != replica.zone.policy_text:
                        lack = _lack_for(policy := replica.zone.policy_text)
                        self.report_obstacle(lack)
                        self.ready.set()
                    session.step()
                    lifeline.check()
                    self.report_obstacle(session.undelivered or lack)
            finally:
                self.proposer = None
        replica.save()


def _lack_for(policy: str) -> str:
    """An agent that cannot choose still passes requests on."""
    try:
        check_policy(policy)
    except PolicyError as error:
        return f"the agent leaves every choice to the reconciler: {error}"
    return ""


class _Cursor:
    """How far this agent has come in one partition."""

    def __init__(self, offset: int) -> None:
        self.last_read = offset
        self.uncommitted: list[int] = []
        self.progressed = time.monotonic()


class _Session:
    """An agent's work from one load of its zone to the next."""

    def __init__(self, agent: Agent, replica: Replica, consumer: Consumer) -> None:
        connection, zone = agent.connection, agent.zone
        self._replica, self._consumer, self._counts = replica, consumer, agent.counts
        self._requests = connection.topic(zone, "requests")
        self._proposals = connection.topic(zone, "proposals")
        self._partition_count = len(partitions_of(connection, zone, "requests"))
        self._name = uuid.uuid4().hex[:8]
        self._lifeline = Lifeline()
        self._producer = connection.producer(
            linger_ms=0, message_timeout_ms=_REWIND_SECONDS * 1000, **self._lifeline.settings
        )
        self._gatherer = Gatherer(consumer)
        self._gate = SchemaGate(connection, consumer)
        self._intake = intake_of(connection, Request)
        self._cursors: dict[int, _Cursor] = {}
        self._rebalanced = False
        self.undelivered = ""
        """Why Kafka did not take the last proposals. A rewind sends them again."""
        self._latencies = Latencies(agent.seconds)
        self.proposer = Proposer(replica.zone)
        self._pacer = Pacer(self.proposer, Meter(budget=_STEP_SECONDS))
        replica.apply_events = self.proposer.apply  # type: ignore[method-assign]
        consumer.subscribe(
            [self._requests],
            on_assign=self._assigned,
            on_revoke=self._revoked,
            on_lost=self._revoked,
        )

    def step(self) -> None:
        room = min(self.proposer.most_ahead, WINDOW) - sum(
            len(cursor.uncommitted) for cursor in self._cursors.values()
        )
        messages = self._gatherer.take(room) if room > 0 else []
        self._follow_ledger(0 if room > 0 else _IDLE_SECONDS)
        if self._rebalanced or self._is_stuck():
            # What was just read may be from before the change, and must not be taken for what
            # follows the ledger's position.
            self._rewind()
        elif messages := self._gate.admit(messages):
            self._propose(records_among(messages))
        self._producer.poll(0)
        self._lifeline.check()

    def _follow_ledger(self, timeout: float) -> None:
        for commit in self._replica.poll(timeout):
            for position in commit.records[-1].positions:
                cursor = self._cursors.get(position.partition)
                if cursor and position.source == "requests":
                    self._rebalanced |= position.offset < 0  # the topic was made again
                    self._latencies.passed(position.partition, position.offset)
                    cursor.progressed = time.monotonic()
                    del cursor.uncommitted[: bisect_right(cursor.uncommitted, position.offset)]
                    self.proposer.passed(position.partition, position.offset)

    def _propose(self, messages: list[Message]) -> None:
        self._pacer.start(self._replica.deferrals.tenants)
        runs = groupby(messages, methodcaller("partition"))
        # Sent in the order of choosing, since a create may count on another tenant's delete.
        values = [value for partition, run in runs for value in self._run(partition, list(run))]
        for value in values:  # all at once, so that they share a round trip and a transaction
            self._producer.produce(self._proposals, value, partition=0, on_delivery=self._delivered)
        self._latencies.sample(messages)
        self._counts["proposals"] += len(messages)

    def _delivered(self, error: KafkaError | None, _: Message) -> None:
        self.undelivered = ""
        if error:
            self._counts["undelivered"] += 1
            self.undelivered = f"the agent cannot write to {self._proposals}: {error.str()}"

    def _run(self, partition: int, messages: list[Message]) -> list[bytes]:
        """Chooses, moves the partition's cursor past the run, and returns the records to send."""
        cursor, version = self._cursors[partition], self._replica.zone.policy_version
        offsets = [message.offset() for message in messages]
        contents = [message.value() or b"" for message in messages]
        requests = self._read(contents)
        choices = self._pacer.choose(requests, partition, offsets)
        for tenant, count in Counter([request.tenant for request in requests]).items():
            if tenant and partition != partition_of(tenant, self._partition_count):
                self._counts["unexpected_partition"] += count

        def part(first: int, end: int) -> Proposals:
            previous = offsets[first - 1] if first else cursor.last_read
            columns: list[Any] = [tuple(c[first:end]) for c in (offsets, contents, choices)]
            return Proposals(self._name, partition, previous, version, *columns)

        values = list(codec(Proposals).encode_split(offsets, part))
        if not cursor.uncommitted:
            cursor.progressed = time.monotonic()
        # The partition's last owner may have got further than this agent knew.
        done = self._replica.position("requests", partition)
        counted = self._pacer.in_window(requests, offsets)
        cursor.uncommitted += counted[bisect_right(counted, done) :]
        cursor.last_read = offsets[-1]
        self.proposer.passed(partition, done)
        return values

    def _read(self, contents: list[bytes]) -> list[Request]:
        """Usual records are passed on as they are. Any other is replaced by what it was read as."""
        requests: list[Any] = codec(Request).decode_usual(contents)
        for index, value in enumerate(contents):
            if requests[index] is None or len(value) > MAX_INPUT_BYTES:
                content = self._intake.read(value)
                contents[index] = codec(type(content)).encode(content)
                requests[index] = content if type(content) is Request else _NOTHING_TO_CHOOSE
        return requests

    def _is_stuck(self) -> bool:
        late = time.monotonic() - _REWIND_SECONDS
        return any(c.uncommitted and c.progressed < late for c in self._cursors.values())

    def _rewind(self) -> None:
        self._rebalanced = False
        self._counts["rewinds"] += 1
        self.proposer.withdraw_all()
        self._latencies.forget()
        if self._cursors:
            starts = self._start_over(list(self._cursors))
            self._consumer.incremental_unassign(starts)
            self._consumer.incremental_assign(starts)

    def _start_over(self, partitions: list[int]) -> list[TopicPartition]:
        for partition in partitions:
            self._cursors[partition] = _Cursor(self._replica.position("requests", partition))
        return [
            TopicPartition(self._requests, p, self._cursors[p].last_read + 1) for p in partitions
        ]

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.incremental_assign(self._start_over([p.partition for p in partitions]))
        self._changed_hands(partitions)

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        for partition in partitions:
            self._cursors.pop(partition.partition, None)
        self._changed_hands(partitions)

    def _changed_hands(self, partitions: list[TopicPartition]) -> None:
        if partitions:
            self._rebalanced, self.undelivered = True, ""
            self.proposer.own(self._cursors.keys())
            log.info("zone %s: agent has partitions %s", self._replica.name, sorted(self._cursors))
