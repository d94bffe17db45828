"""The Kafka route of a zone, as the one gateway that leads it runs it.

A new leader fences the old one, and only then reads the positions that it committed.
"""

import logging
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby
from operator import methodcaller

from confluent_kafka import OFFSET_BEGINNING, KafkaException, TopicPartition

from schemas.access import DEFAULT_RATE, Dispatcher, Tenant
from streams.gateway.following import CATCH_UP_SECONDS, Follower
from streams.gateway.inbound import Inbound
from streams.gateway.outbound import OUTPUTS, Outbound
from streams.gateway.rates import Budget, cost_of
from streams.gateway.replies import Replies
from streams.gateway.routes import Route, Routes
from streams.kafka.connection import REACH_SECONDS, Connection
from streams.kafka.lifeline import Lifeline
from streams.kafka.own_topics import QUESTION_KEY
from streams.kafka.reading import Message, take
from streams.kafka.topics import partitions_of

log = logging.getLogger(__name__)

_AT_A_TIME = 8192
_IDLE_SECONDS, _BUSY_SECONDS = 0.1, 0.005
_COMMIT_SECONDS = 0.5
# Kafka forgets the position of a quiet topic after some days, unless it is committed again.
_RENEW_SECONDS = 3600
_DISPATCHER_RATE = 10 * DEFAULT_RATE
_ANSWERING_THREADS = 16


class Relay:
    def __init__(
        self,
        connection: Connection,
        follower: Follower,
        replies: Replies,
        budgets: defaultdict[str, Budget],
        counts: Counter[str],
    ) -> None:
        zone = follower.zone.name
        self._connection, self._follower, self._replies = connection, follower, replies
        self._budgets, self._counts = budgets, counts
        self._other_budgets: defaultdict[Route, Budget] = defaultdict(Budget)
        self._routes = Routes(connection, follower)
        self._outbound = Outbound(connection, zone, self._routes)
        self._inbound = Inbound(connection, follower, self._outbound)
        self._outputs = {connection.topic(zone, name): name for name in OUTPUTS}
        self._lifeline = Lifeline()
        # What has expired from a topic cannot be waited for.
        self._consumer = connection.consumer(
            connection.topic(zone, "gateway-positions"),
            auto_offset_reset="earliest",
            **self._lifeline.settings,
        )
        self._answering = ThreadPoolExecutor(_ANSWERING_THREADS)
        self._backlogged: dict[Route, None] = {}
        self._positions: dict[tuple[str, int], int] = {}
        self._moved: dict[tuple[str, int], int] = {}
        self._committed_at = self._renewed_at = time.monotonic()

    def take_over(self) -> None:
        self._outbound.fence()
        self._follower.catch_up()
        self._refresh()
        zone = self._follower.zone.name
        self._read(
            [
                TopicPartition(topic, partition)
                for topic, name in self._outputs.items()
                for partition in partitions_of(self._connection, zone, name)
            ]
        )

    def step(self) -> None:
        outputs: dict[str, list[Message]] = {name: [] for name in OUTPUTS}
        timeout = _BUSY_SECONDS if self._backlogged else _IDLE_SECONDS
        messages = self._sound(take(self._consumer, _AT_A_TIME, timeout))
        self._lifeline.check()
        for topic, run in groupby(messages, methodcaller("topic")):
            if topic in self._outputs:
                outputs[self._outputs[topic]] += run
            else:
                route = self._routes.by_topic[topic]
                route.backlog.extend(run)
                self._backlogged[route] = None
        self._serve_senders()
        self._pass_outputs_on(outputs)
        if self._outbound.is_open or time.monotonic() - self._committed_at > _COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        now = self._committed_at = time.monotonic()
        self._positions |= self._moved
        if now - self._renewed_at > _RENEW_SECONDS:
            self._moved, self._renewed_at = dict(self._positions), now
        if self._moved:
            self._outbound.commit(self._consumer, self._moved)
            self._moved = {}

    def close(self) -> None:
        self._answering.shutdown(wait=False, cancel_futures=True)
        self._inbound.abandon()
        self._consumer.close()

    def _sound(self, messages: list[Message]) -> list[Message]:
        """A fault in one sender's topic must not stop the others."""
        for message in messages:
            if error := message.error():
                if error.fatal() or message.topic() in self._outputs:
                    raise KafkaException(error)
                log.warning("while reading %s: %s", message.topic(), error.str())
        return [message for message in messages if not message.error()]

    def _refresh(self) -> None:
        if new := self._routes.refresh():
            self._read([TopicPartition(route.requests, 0) for route in new])

    def _read(self, partitions: list[TopicPartition]) -> None:
        starts = []
        for at in self._consumer.committed(partitions, CATCH_UP_SECONDS):
            if at.offset >= 0:
                self._positions[at.topic, at.partition] = at.offset
            offset = self._positions.get((at.topic, at.partition), OFFSET_BEGINNING)
            starts.append(TopicPartition(at.topic, at.partition, offset))
        with suppress(KafkaException):  # else it learns of new topics only at its next timer
            self._consumer.list_topics(timeout=REACH_SECONDS)
        self._consumer.incremental_assign(starts)

    def _serve_senders(self) -> None:
        """Each gets what its rate allows. The rest waits in its own topic, and in nobody's way."""
        self._refresh()
        for route in list(self._backlogged):
            read_up_to = route.backlog[-1].offset() + 1
            self._serve(route)
            if route.resumes_at is None and len(route.backlog) > bool(route.reply):
                self._consumer.incremental_unassign([TopicPartition(route.requests, 0)])
                route.resumes_at = read_up_to
            elif not route.backlog:
                del self._backlogged[route]
                if route.resumes_at is not None:
                    start, route.resumes_at = route.resumes_at, None
                    self._consumer.incremental_assign([TopicPartition(route.requests, 0, start)])
        self._inbound.flush()

    def _serve(self, route: Route) -> None:
        backlog, (budget, rate) = route.backlog, self._budget_of(route)
        if route.reply:
            if not route.reply.done():
                return
            self._outbound.reply(route, route.reply.result())
            route.reply, self._moved[route.requests, 0] = None, backlog.popleft().offset() + 1
        left = before = budget.requests_left(rate)
        if route.sender is None and backlog:
            if left < rate:  # so that it costs the others one look a second
                return
            self._follower.catch_up()  # it may have been added a moment ago
            self._refresh()
        taken = []
        while backlog and left >= 1 and backlog[0].key() != QUESTION_KEY:
            taken.append(backlog.popleft())
            left -= cost_of(len(taken[-1]))
        if taken:
            handled, admitted, cost = self._inbound.pass_on(route, taken, before)
            backlog.extendleft(reversed(put_back := taken[handled:]))
            left += sum(cost_of(len(message)) for message in put_back) - cost
            self._moved[route.requests, 0] = taken[handled - 1].offset() + 1
            self._counts.update(relayed=admitted, refused=handled - admitted)
        if backlog and left >= 1 and budget.thinking_left() > 0:
            left -= cost_of(len(backlog[0]))
            question = backlog[0].value() or b""
            route.reply = self._answering.submit(self._replies.to, route.sender, question)
        budget.requests.spent += before - left

    def _budget_of(self, route: Route) -> tuple[Budget, int]:
        if isinstance(route.sender, Tenant):
            return self._budgets[route.sender.name], route.sender.rate
        rate = _DISPATCHER_RATE if isinstance(route.sender, Dispatcher) else DEFAULT_RATE // 10
        return self._other_budgets[route], rate

    def _pass_outputs_on(self, outputs: dict[str, list[Message]]) -> None:
        for name, messages in outputs.items():
            if records := self._outbound.read(name, messages):
                # A tenant that was added before these events must be known by now.
                self._follower.when_it_holds(records[-1].sequence).result(CATCH_UP_SECONDS)
                self._refresh()
                self._outbound.pass_on(name, records)
            for partition, run in groupby(messages, methodcaller("partition")):
                *_, last = run
                self._moved[last.topic(), partition] = last.offset() + 1
