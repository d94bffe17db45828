"""The faults. Most return without waiting for the zone to recover, so that they overlap."""

import random
import signal

from tests.chaos.launcher import STEPS

# How often each comes in a round.
ROUND = {
    "kill agent": 4,
    "kill leader": 2,
    "kill reconciler": 2,
    "kill everyone": 1,
    "pause agent": 3,
    "pause reconciler": 2,
    "terminate agent": 2,
    "terminate reconciler": 1,
    "wipe agent": 2,
    "wipe reconciler": 2,
    "wipe running": 1,
    "send duplicates": 2,
    "send reused-ids": 1,
    "send garbage": 2,
    "send proposals": 1,
    "broker restart": 1,
    **{f"crash-after {step}": 1 for step in STEPS},
    **{f"freeze-after {step}": 1 for step in STEPS},
}


def schedule(seed, count):
    """Whole rounds, each in an order of its own, so that every kind of fault is sure to come."""
    rng, faults = random.Random(seed), []
    while len(faults) < count:
        faults += rng.sample(list(ROUND), sum(ROUND.values()), counts=ROUND.values())
    return faults[:count]


class Faults:
    def __init__(self, kafka, crew, load, seed):
        self._kafka, self._crew, self._load = kafka, crew, load
        self._random = random.Random(seed)

    def inject(self, fault):
        verb, target = fault.split()
        getattr(self, "_" + verb.replace("-", "_"))(target)
        self._crew.idle(self._random.uniform(0.1, 0.8))

    def _choose(self, target):
        crew = self._crew
        if target == "leader":
            return crew.next_to_commit()
        draw = self._random.random()
        names = crew.until(lambda: crew.awake(target), f"any {target} to wake")
        return names[int(draw * len(names))]

    def _kill(self, target):
        names = list(self._crew.children) if target == "everyone" else [self._choose(target)]
        self._crew.kill(*names)
        self._crew.hire(*names)

    def _pause(self, target):
        """For less than a session's timeout, or for more."""
        self._crew.pause(self._choose(target), self._random.uniform(0.5, 6))

    def _terminate(self, target):
        name = self._choose(target)
        self._crew.retire(name)
        self._crew.hire(name)

    def _wipe(self, target):
        if target == "running":
            self._crew.delete_state(self._choose("leader"))
            return
        name = self._choose(target)
        self._crew.kill(name)
        self._crew.delete_state(name)
        self._crew.hire(name)

    def _send(self, what):
        load = self._load
        senders = {
            "duplicates": load.send_again,
            "reused-ids": load.reuse_ids,
            "garbage": load.send_garbage,
            "proposals": load.replay_proposals,
        }
        senders[what](random.Random(self._random.random()))

    def _broker(self, _):
        self._crew.next_to_commit()
        self._random.choice((self._kafka.kill, self._kafka.kill, self._kafka.stop))()
        self._kafka.start()
        self._crew.next_to_commit()

    def _crash_after(self, step):
        name = self._crew.trap(step, signal.SIGKILL)
        self._crew.kill(name)
        self._crew.hire(name)

    def _freeze_after(self, step):
        """The leader sleeps in the middle of a commit until its successor has committed."""
        name = self._crew.trap(step, signal.SIGSTOP)
        self._crew.next_to_commit()
        self._crew.wake(name)
