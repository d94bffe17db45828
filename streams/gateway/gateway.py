"""A gateway's work for one zone.

Every gateway follows the ledger, and so can serve HTTP. One of them also leads the Kafka route.
"""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import KafkaException

from streams.gateway.answering import Answers, ExplainPast
from streams.gateway.election import Election
from streams.gateway.following import Follower, Kept
from streams.gateway.rates import Budget
from streams.gateway.relay import Relay
from streams.gateway.replies import Replies
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.kafka.own_topics import owners_by_zone
from streams.kafka.topics import DEFAULT_PARTITIONS
from streams.ledger.replica import Replica
from streams.runtime.worker import Worker
from streams.views.usage import UsageIndex
from streams.views.vms import VmIndex

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.1
_PAUSE_SECONDS = 0.5
_FORESEEN = (StreamError, KafkaException, TimeoutError)


class Loaded(NamedTuple):
    follower: Follower
    answers: Answers


class Gateway(Worker):
    role, keeps_answers = "gateway", False
    loaded: Loaded | None = None
    leads = False

    def __init__(
        self,
        connection: Connection,
        zone: str,
        state: Path,
        partitions: int = DEFAULT_PARTITIONS,
        *,
        explain_past: ExplainPast,
    ) -> None:
        super().__init__(connection, zone, state, partitions)
        self._explain_past = explain_past
        self._indexes = self._folder.with_name("gateway-indexes")
        self.budgets: defaultdict[str, Budget] = defaultdict(Budget)

    def work(self, replica: Replica) -> None:
        where, ending = (self.connection, self.zone), threading.Event()
        with ExitStack() as stack:

            def beside(work: Callable[..., None], *arguments: object) -> threading.Thread:
                name = threading.current_thread().name  # which gives the log its zone
                thread = threading.Thread(target=work, args=arguments, name=name, daemon=True)
                thread.start()
                stack.callback(thread.join)
                return thread

            follower = Follower(self.connection, replica)
            stack.callback(follower.close)
            self._indexes.mkdir(mode=0o700, exist_ok=True)
            vms = Kept(VmIndex(*where, self._indexes / "vms.sqlite"), follower)
            stack.callback(vms.close)
            usage = Kept(UsageIndex(*where, self._indexes / "usage.sqlite"), follower)
            stack.callback(usage.close)
            answers = Answers(follower, vms, usage, self.budgets, self._explain_past)
            keepers = [beside(index.keep_up, ending) for index in (vms, usage)]
            relay = beside(self._relay, follower, Replies(*where, answers), ending)
            stack.callback(ending.set)
            self.loaded = Loaded(follower, answers)
            stack.callback(setattr, self, "loaded", None)
            self.ready.set()
            while self.goes_on():
                follower.step(_IDLE_SECONDS)
                if not all(keeper.is_alive() for keeper in keepers):
                    raise StreamError("an index has failed")
            ending.set()
            while relay.is_alive():  # its last step may wait for the ledger
                follower.step(0.02)
            with follower.still():
                replica.save()

    def _relay(self, follower: Follower, replies: Replies, ending: threading.Event) -> None:
        """A fault here leaves HTTP as it is. A zone that has no own topics is left alone."""
        access = follower.zone.access
        while not ending.is_set():
            try:
                is_needed = self.zone in owners_by_zone(self.connection)
                while not (is_needed or access.revision or ending.wait(_IDLE_SECONDS)):
                    pass
                with closing(Election(self.connection, self.zone)) as ballot:
                    while not (ending.is_set() or ballot.is_won()):
                        ending.wait(_IDLE_SECONDS)
                    if not ending.is_set():
                        self._lead(follower, replies, ballot.is_won, ending)
            except Exception as error:
                self.counts["restarts"] += 1
                trace = None if isinstance(error, _FORESEEN) else error
                log.warning(
                    "zone %s: the Kafka route starts over: %s", self.zone, error, exc_info=trace
                )
                ending.wait(_PAUSE_SECONDS)

    def _lead(
        self,
        follower: Follower,
        replies: Replies,
        is_won: Callable[[], bool],
        ending: threading.Event,
    ) -> None:
        relay = Relay(self.connection, follower, replies, self.budgets, self.counts)
        try:
            relay.take_over()
            self.leads = True
            log.info("zone %s: this gateway leads the Kafka route", self.zone)
            while not ending.is_set() and is_won():
                relay.step()
            relay.commit()
        finally:
            self.leads = False
            relay.close()
