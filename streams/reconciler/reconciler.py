"""The reconciler: the one writer of a zone, or a warm standby for it.

The election only suggests a leader; safety comes from the zone's one transactional id. A new leader
first fences the old, and only then reads the ledger to its end, so nothing can be committed that it
has not seen. A leader that fails to commit no longer knows what is true: it drops its memory and
withdraws, so that it cannot fence its successor on the strength of an old election.
"""

from contextlib import closing
from functools import cached_property

from streams.kafka.encoding import RECONCILER_OUTPUTS
from streams.kafka.errors import BrokerDown, Unfit
from streams.ledger.replica import Replica
from streams.reconciler.clock import CheckedClock
from streams.reconciler.committer import Deposed
from streams.reconciler.election import Election
from streams.reconciler.fitness import Fitness
from streams.reconciler.input_topics import InputTopics
from streams.reconciler.leader import Leader
from streams.reconciler.quarantine import Quarantine
from streams.runtime.worker import Worker

_IDLE_SECONDS = 0.05
_UNFIT_SECONDS = 1.0


class Reconciler(Worker):
    role, keeps_answers = "reconciler", True
    publishes = RECONCILER_OUTPUTS
    leader: Leader | None = None
    _election: Election | None = None

    def run(self) -> None:
        try:
            super().run()
        finally:
            if self._election:
                self._election.close()

    @cached_property
    def quarantine(self) -> Quarantine:
        return Quarantine()

    def work(self, replica: Replica) -> None:
        election = self._election = self._election or Election(self)
        connection, zone = self.connection, self.zone
        fitness = Fitness(CheckedClock(connection, zone), InputTopics(connection, zone))
        if not self._await_fitness(fitness, election, replica):
            return
        election.stand()
        try:
            self.ready.set()
            while not election.is_won():
                if not self.goes_on():
                    return
                for _ in replica.poll(_IDLE_SECONDS):
                    pass
                fitness.now(replica.zone.policy_text)
            self._lead(fitness, election, replica)
        finally:
            election.withdraw()

    def _lead(self, fitness: Fitness, election: Election, replica: Replica) -> None:
        with closing(Leader(self, replica, fitness, self.quarantine)) as leader:
            leader.take_over()
            self.leader = leader
            try:
                while self.goes_on():
                    if not election.is_won():
                        raise Deposed("another reconciler has taken over, so this one is fenced")
                    leader.step()
                leader.finish()
            finally:
                self.leader = None
                election.withdraw()  # now, since closing may wait for Kafka

    def _await_fitness(self, fitness: Fitness, election: Election, replica: Replica) -> bool:
        """It follows the ledger meanwhile, since a new policy may be one that it can run."""
        while self.goes_on():
            try:
                fitness.topics.recall()
                fitness.now(replica.zone.policy_text)
                if election.refusal:
                    raise Unfit(election.refusal)
            except (Unfit, BrokerDown) as error:
                self.report_obstacle(f"the reconciler does not lead, since {error}")
                self.stopping.wait(_UNFIT_SECONDS)
                for _ in replica.catch_up():
                    pass
            else:
                self.report_obstacle("")
                return self.goes_on()
        return False
