"""Runs the `berth` command with traps between its commit steps, and with a safeguard off if asked.

A trap is a file in FOLDER named STEP.SIGNAL. The first leader to finish that step takes the file,
and sends itself the signal. Each leader links FOLDER/leader to its process id after a commit.
"""

import os
import signal
import sys
import uuid
from contextlib import suppress

from confluent_kafka import KafkaException

from allocator import reconcile
from allocator.placing.placer import Placer
from berth.cli import main
from streams.kafka.connection import Connection
from streams.ledger import replica
from streams.ledger.replica import Replica
from streams.reconciler import lanes, snapshotter
from streams.reconciler.committer import Committer
from streams.reconciler.leader import Leader
from streams.runtime import meter
from tests.chaos.troubles import Troubles, write_link

# The steps of a commit that a method of the committer ends. Saving to RocksDB follows them.
_METHODS = {
    "begin": "begin",
    "outputs": "write_outputs",
    "ledger": "write_ledger",
    "commit": "commit",
}
STEPS = (*_METHODS, "save")


class Traps:
    def __init__(self, folder):
        self._folder, self._leader = folder, None

    def lay(self):
        start_commit, save_answers = Leader._start_commit, Replica.save_answers

        def started(leader, batch, progress, has_news):
            """A transaction that holds only a summary springs no trap."""
            self._leader = leader if has_news else None
            start_commit(leader, batch, progress, has_news)

        def saved(replica, *arguments):
            save_answers(replica, *arguments)
            if self._leader and self._leader._replica is replica:
                self._publish("leader")
                self._spring("save")

        Leader._start_commit, Replica.save_answers = started, saved
        for step, name in _METHODS.items():
            setattr(Committer, name, self._followed_by_trap(getattr(Committer, name), step))

    def _followed_by_trap(self, method, step):
        def trapped(*arguments):
            result = method(*arguments)
            if self._leader:
                self._spring(step)
            return result

        return trapped

    def _spring(self, step):
        for number in (signal.SIGKILL, signal.SIGSTOP):
            with suppress(FileNotFoundError):
                (self._folder / f"{step}.{number.name}").rename(self._folder / "taken")
                with suppress(KafkaException):  # it may have been fenced
                    self._leader._committer._producer.flush(5)  # so the broker has the open records
                self._publish("sprung")
                signal.raise_signal(number)

    def _publish(self, name):
        write_link(self._folder / name, str(os.getpid()))


def switch_off_fencing():
    """With a transactional id each, no leader can fence another."""
    producer = Connection.producer

    def unfenced(connection, **required):
        if "transactional_id" in required:
            required["transactional_id"] += uuid.uuid4().hex
        return producer(connection, **required)

    Connection.producer = unfenced


def switch_off_conflict_check():
    def believe(placer, claims, machine_ids):
        slots = [placer.zone.fleet.slot_of.get(machine_id) for machine_id in machine_ids]
        return slots if len(slots) == len(claims) and None not in slots else None

    Placer.verify = believe
    reconcile.LEAST = sys.maxsize  # the kernel has a check of its own


SWITCHES = {"fencing": switch_off_fencing, "conflict-check": switch_off_conflict_check}


def launch(folder, name, without, arguments):
    Traps(folder).lay()
    Troubles(folder, name).heed()
    snapshotter.LEAST_EVENTS_BETWEEN = 2000  # so that faults meet snapshots, and rebuilds use them
    replica._SAVE_EVERY_EVENTS = 1000
    if name.startswith("reconciler"):  # so that they meet deferred requests, in memory and not
        meter.TURN_SECONDS, lanes.MOST_BYTES = 0.005, 500_000
    if without:
        SWITCHES[without]()
    sys.argv[1:] = arguments
    main()
