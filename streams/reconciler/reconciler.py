"""The reconciler: the one writer of a zone, or a warm standby for it.

Whoever owns partition 0 of `proposals` in the reconcilers' group may lead. The group only suggests
a leader; safety comes from the zone's one transactional id. A new leader first fences the old, and
only then reads the ledger to its end, so nothing can be committed that it has not seen. A leader
that fails to commit no longer knows what is true: it drops its memory and leaves the group, so that
it cannot fence its successor on the strength of an old assignment.
"""

import logging
from contextlib import closing
from functools import cached_property

from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from streams.kafka.encoding import RECONCILER_OUTPUTS
from streams.kafka.errors import BrokerDown, Unfit
from streams.kafka.reading import records_among
from streams.ledger.replica import Replica
from streams.reconciler.clock import CheckedClock
from streams.reconciler.committer import Deposed
from streams.reconciler.fitness import Fitness
from streams.reconciler.leader import Leader
from streams.reconciler.quarantine import Quarantine
from streams.runtime.worker import Worker

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.1
_UNFIT_SECONDS = 1.0


class Reconciler(Worker):
    role, keeps_answers = "reconciler", True
    publishes = RECONCILER_OUTPUTS
    leader: Leader | None = None

    @cached_property
    def quarantine(self) -> Quarantine:
        return Quarantine()

    def work(self, replica: Replica) -> None:
        fitness = Fitness(CheckedClock(self.connection, self.zone))
        if not self._await_fitness(fitness, replica):
            return
        with closing(_Election(self)) as election:
            self.ready.set()
            while not election.is_won():
                if not self.goes_on():
                    return
                for _ in replica.poll(_IDLE_SECONDS):
                    pass
                fitness.now(replica.zone.policy_text)
            with closing(Leader(self, replica, fitness, self.quarantine)) as leader:
                leader.take_over()
                self.leader = leader
                try:
                    while self.goes_on():
                        if not election.is_won():
                            raise Deposed("another reconciler has been chosen")
                        leader.step()
                    leader.finish()
                finally:
                    self.leader = None

    def _await_fitness(self, fitness: Fitness, replica: Replica) -> bool:
        """It follows the ledger meanwhile, since a new policy may be one that it can run."""
        while self.goes_on():
            try:
                fitness.now(replica.zone.policy_text)
            except (Unfit, BrokerDown) as error:
                self.report_obstacle(f"the reconciler does not lead, since {error}")
                self.stopping.wait(_UNFIT_SECONDS)
                for _ in replica.catch_up():
                    pass
            else:
                self.report_obstacle("")
                return True
        return False


class _Election:
    def __init__(self, worker: Worker) -> None:
        self._won = False
        self._consumer = worker.connection.member(
            worker.connection.topic(worker.zone, "reconcilers")
        )
        self._consumer.subscribe(
            [worker.connection.topic(worker.zone, "proposals")],
            on_assign=self._assigned,
            on_revoke=self._revoked,
            on_lost=self._revoked,
        )

    def is_won(self) -> bool:
        if message := self._consumer.poll(0):
            records_among([message])
        return self._won

    def close(self) -> None:
        self._consumer.close()

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.incremental_assign(
            [TopicPartition(p.topic, p.partition, OFFSET_END) for p in partitions]
        )
        consumer.pause(partitions)  # this consumer is only a ballot
        self._won |= any(partition.partition == 0 for partition in partitions)

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._won &= all(partition.partition != 0 for partition in partitions)
