"""Whether this process may lead a zone. One that would decide wrongly must leave it to another."""

from allocator.policy import PolicyError, check_policy
from allocator.warm_up import warm_up
from streams.kafka.errors import Unfit
from streams.reconciler.clock import CheckedClock
from streams.reconciler.input_topics import InputTopics


class Fitness:
    def __init__(self, clock: CheckedClock, topics: InputTopics) -> None:
        self._clock, self.topics = clock, topics
        self._checked_policy: str | None = None

    def now(self, policy: str) -> float:
        """The time, if the process is fit to decide under that policy. Else it raises Unfit."""
        if policy != self._checked_policy:
            self.examine(policy)
        self.topics.check()
        return self._clock.now()

    def examine(self, policy: str) -> None:
        """The thorough check, for a new policy and after a fault."""
        self._checked_policy = None
        try:
            check_policy(policy)
            warm_up()
        except PolicyError as error:
            raise Unfit(f"it cannot run the zone's policy: {error}") from None
        except Exception as error:
            raise Unfit(f"it fails on a trial zone: {type(error).__name__}: {error}") from error
        self._checked_policy = policy
