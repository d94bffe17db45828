"""The faults. Most return without waiting for the zone to recover, so that they overlap."""

import os
import random
import signal
import threading

from schemas.inputs import ConfigChange
from tests.chaos.launcher import STEPS
from tests.chaos.troubles import OWN_RULE_POLICY

# How often each comes in a round.
ROUND = {
    "kill agent": 4,
    "kill leader": 2,
    "kill reconciler": 2,
    "kill gateway": 3,
    "kill everyone": 1,
    "pause agent": 3,
    "pause reconciler": 2,
    "pause gateway": 2,
    "terminate gateway": 1,
    "wipe gateway": 1,
    "terminate agent": 2,
    "terminate reconciler": 1,
    "wipe agent": 2,
    "wipe reconciler": 2,
    "wipe running": 1,
    "send duplicates": 2,
    "send reused-ids": 1,
    "send garbage": 2,
    "send proposals": 1,
    "send waiters": 2,
    "send flood": 2,
    "open transaction": 2,
    "wrong-clock leader": 1,
    "wrong-clock reconciler": 1,
    "wrong-clock agent": 1,
    "missing-rule reconciler": 1,
    "missing-rule agent": 1,
    "full-disk leader": 1,
    "full-disk reconciler": 1,
    "full-disk agent": 1,
    "freeze broker": 1,
    "suspend broker": 1,
    "restart broker": 1,
    **{f"crash-after {step}": 1 for step in STEPS},
    **{f"freeze-after {step}": 1 for step in STEPS},
}


# The first two are too small to be refused.
_SKEWS = (-3, 3, -45, 45, -3600, 3600, -30 * 86400, 30 * 86400)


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
        self._thawed = threading.Event()
        self._thawed.set()

    def inject(self, fault):
        verb, target = fault.split()
        getattr(self, "_" + verb.replace("-", "_"))(target)
        self._crew.check()

    def await_broker(self):
        self._crew.until(self._thawed.is_set, "the broker to thaw")

    def _seconds(self):
        """Less than a session's timeout, or more."""
        return self._random.uniform(0.5, 4)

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
        self._crew.pause(self._choose(target), self._seconds())

    def _wrong_clock(self, target):
        self._crew.trouble(
            self._choose(target), "clock", self._seconds(), self._random.choice(_SKEWS)
        )

    def _full_disk(self, target):
        self._crew.trouble(self._choose(target), "disk", self._seconds())

    def _missing_rule(self, target):
        """A process starts without the rule that the policy has just been given."""
        name, seconds = self._choose(target), 1 + self._seconds()
        self._load.send(ConfigChange("put_policy", policy=OWN_RULE_POLICY))
        self._crew.next_to_commit()
        self._crew.trouble(name, "rule", seconds)
        self._crew.kill(name)
        self._crew.hire(name)
        self._load.send(ConfigChange("put_policy", policy="# the default"), after=seconds)

    def _await_senders(self):
        """A broker that is offline may drop a marker, which hangs a partition (KAFKA-20734)."""
        self._crew.until(lambda: not self._load.has_open_transactions(), "senders' transactions")
        self._crew.idle(0.2)

    def _open(self, _):
        self.await_broker()
        self._load.open_transaction(self._seconds(), commits=self._random.random() < 0.5)

    def _freeze(self, _):
        self._stop_broker(self._seconds() / 2)

    def _suspend(self, _):
        """For so long that it is fenced, and tells its clients that there is no broker."""
        self._await_senders()
        self._stop_broker(5)

    def _stop_broker(self, seconds):
        """A timer wakes it, so that other faults go on meanwhile."""

        def thaw():
            os.killpg(group, signal.SIGCONT)
            self._thawed.set()

        self.await_broker()
        self._thawed.clear()
        os.killpg(group := self._kafka.pid(), signal.SIGSTOP)
        threading.Timer(seconds, thaw).start()

    def _terminate(self, target):
        self.await_broker()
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
            "waiters": load.send_stuck_waiters,
            "flood": load.send_flood,
        }
        if what == "proposals":
            self.await_broker()
        senders[what](random.Random(self._random.random()))

    def _restart(self, _):
        self.await_broker()
        self._await_senders()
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
