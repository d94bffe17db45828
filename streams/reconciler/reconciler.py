"""The reconciler: the one writer of a zone, or a warm standby for it.

Whoever owns partition 0 of `proposals` in the reconcilers' group may lead. The group only suggests
a leader; safety comes from the zone's one transactional id. A new leader first fences the old, and
only then reads the ledger to its end, so nothing can be committed that it has not seen. A leader
that fails to commit no longer knows what is true: it drops its memory and leaves the group, so that
it cannot fence its successor on the strength of an old assignment.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from allocator.engine.cached import CachedEngine
from allocator.model.summary import summary_of
from allocator.reconcile import Allocator
from allocator.recorder import Batch
from schemas.inputs import OPERATOR
from schemas.keys import key_of
from schemas.ledger import Verdict
from schemas.outputs import Decision, ZoneSummary
from schemas.releases import FORMAT
from streams.client.backlog import Positions
from streams.kafka.encoding import RECONCILER_OUTPUTS
from streams.kafka.errors import BrokerDown, Unfit
from streams.kafka.reading import records_among
from streams.ledger.replica import Replica
from streams.reconciler.clock import CheckedClock, restart_waits_from_the_future
from streams.reconciler.committer import Committer, Deposed
from streams.reconciler.fitness import Fitness
from streams.reconciler.inputs import Arrivals, Inputs
from streams.reconciler.snapshotter import Snapshotter
from streams.reconciler.upgrade import have_hosts_reported
from streams.runtime.worker import Worker

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.1
_SUMMARY_SECONDS = _UNFIT_SECONDS = 1.0
# The VMs that one commit fails over or drains: about a tenth of a second's work.
FAILOVER_STEP = 512


class Reconciler(Worker):
    role, keeps_answers = "reconciler", True
    publishes = RECONCILER_OUTPUTS
    leader: "Leader | None" = None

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
            with closing(Leader(self, replica, fitness)) as leader:
                leader.take_over()
                self.leader = leader
                try:
                    while self.goes_on():
                        if not election.is_won():
                            raise Deposed("another reconciler has been chosen")
                        leader.step()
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


class Leader:
    def __init__(self, worker: Worker, replica: Replica, fitness: Fitness) -> None:
        self._connection, self._fitness = worker.connection, fitness
        self._replica, self._counts, self._seconds = replica, worker.counts, worker.seconds
        self._committer = Committer(worker.connection, worker.zone)
        self._inputs = Inputs(worker.connection, replica, worker.counts)
        self._snapshotter = Snapshotter(worker.connection, replica)
        self._recalled: dict[str, Decision | None] = {}
        self._decided_at = float("inf")
        self.summary: ZoneSummary | None = None
        self._summarised_at, self._is_summary_stale = -_SUMMARY_SECONDS, True

    @property
    def positions(self) -> Positions:
        return dict(self._replica.positions)

    def take_over(self) -> None:
        replica = self._replica
        self._committer.fence()
        for _ in replica.catch_up():
            pass
        replica.stop_following()
        self.engine = CachedEngine(replica.zone)
        self.allocator = Allocator(replica.zone, self._recall, self.engine, FAILOVER_STEP)
        is_upgrade = replica.zone.format < FORMAT
        self._hosts_answered = is_upgrade and have_hosts_reported(self._connection, replica.name)
        self._inputs.start()
        self._counts["takeovers"] += 1
        log.info("zone %s: leading from ledger offset %d", replica.name, replica.ledger_offset + 1)

    def step(self) -> None:
        patience = 0.005 if self._snapshotter.is_writing else _IDLE_SECONDS
        arrivals = self._inputs.take(0 if self.allocator.has_work else patience)
        batch = self.decide(arrivals)
        if (
            batch.events
            or any(source != "proposals" for source, _ in arrivals.moved)
            or arrivals.letters
        ):
            began, self._is_summary_stale = time.monotonic(), True
            self.commit(batch, arrivals)
            self._seconds.add(time.monotonic() - began)
            self._count(batch, arrivals)
        elif self._is_summary_due(arrivals):
            self._committer.begin()
            self._write_summary(self.positions)
            self._committer.commit()
        self._snapshotter.step()

    def decide(self, arrivals: Arrivals) -> Batch:
        allocator, zone = self.allocator, self._replica.zone
        keys = [key_of(getattr(i, "tenant", OPERATOR), i.request_id) for i, _, _ in arrivals.items]
        self._recalled = dict.fromkeys(keys) | self._replica.store.answers(keys) if keys else {}
        self._advance()
        for record, machine_ids, policy_version in arrivals.items:
            allocator.handle(record, machine_ids if policy_version == zone.policy_version else ())
        batch = allocator.take_batch()
        if batch.faults:
            self._counts["faults"] += len(batch.faults)
            self._fitness.examine(zone.policy_text)
        return batch

    def commit(self, batch: Batch, arrivals: Arrivals) -> None:
        committer, replica, positions = self._committer, self._replica, arrivals.positions()
        # 1. Open the transaction.
        committer.begin()
        # 2. Answers, placements and dead letters.
        answers = committer.write_outputs(batch, replica.zone.now, arrivals.letters)
        if self._is_summary_due(arrivals):
            self._write_summary(replica.positions | arrivals.moved)
        # 3. The ledger, with the input positions: an input is handled exactly if this commits.
        committer.write_ledger(batch, replica.zone.now, positions)
        # 4. Commit. Subscribers see all of it or none.
        committer.commit()
        # 5. Only now RocksDB, which so may lag the ledger but never leads it.
        replica.committed(committer.ledger_offset, positions)
        replica.save(answers)

    def close(self) -> None:
        self._snapshotter.close()
        self._committer.abandon()
        self._inputs.close()

    def _advance(self) -> None:
        zone = self._replica.zone
        self.allocator.advance(self._fitness.now(zone.policy_text))
        if zone.now < self._decided_at:  # its first batch, or a jump has been undone
            restart_waits_from_the_future(zone)
            if self._hosts_answered:
                self.allocator.hosts_answer()
        self._decided_at = zone.now

    def _recall(self, key: str) -> Decision | None:
        if key in self._recalled:
            return self._recalled[key]
        return self._replica.store.answers([key]).get(key)

    def _is_summary_due(self, arrivals: Arrivals) -> bool:
        if not self._is_summary_stale:
            return False
        is_described_anew = any(source in ("inventory", "config") for source, _ in arrivals.moved)
        return is_described_anew or time.monotonic() - self._summarised_at > _SUMMARY_SECONDS

    def _write_summary(self, positions: Positions) -> None:
        self.summary = summary_of(self._replica.zone)
        self._committer.write_summary(self.summary, positions)
        self._summarised_at, self._is_summary_stale = time.monotonic(), False

    def _count(self, batch: Batch, arrivals: Arrivals) -> None:
        self._counts["commits"] += 1
        self._counts["inputs"] += len(arrivals.items)
        self._counts["repeats"] += len(batch.repeats)
        self._counts["dead_letters"] += len(arrivals.letters)
        self._counts.update(_notable(batch))


def _notable(batch: Batch) -> Iterator[str]:
    for event in batch.events:
        if type(event) is Verdict:
            if event.contested:
                yield "conflicts"
            if event.outcome == "rejected":
                yield f"rejected:{event.code}"
