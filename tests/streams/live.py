"""A zone on the real broker, with its agents and reconcilers on threads of the test's process."""

import threading
import time

from berth import Client, Machine, size
from schemas.codec import codec
from schemas.ledger import LedgerRecord
from streams.agent.agent import Agent
from streams.kafka.connection import Connection
from streams.kafka.reading import read_all
from streams.kafka.topics import create_topics, zone_topics
from streams.reconciler.reconciler import Reconciler


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not come to pass"
        time.sleep(0.05)
    return result


class LiveZone:
    def __init__(self, bootstrap, prefix, folder, name="z1", topics=None):
        self.connection, self.folder, self.name = Connection(bootstrap, prefix), folder, name
        create_topics(self.connection, name, topics or zone_topics(partitions=4))
        self.workers, self._threads = {}, {}
        self.client = self.client_for("t")
        self._producer = self.connection.producer()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop(*self.workers)
        self.client.close()

    def client_for(self, tenant, kind=Client, **settings):
        where = {"zone": self.name, "prefix": self.connection.prefix, "timeout": 60}
        return kind(self.connection.bootstrap, tenant=tenant, **where | settings)

    def start(self, *names):
        """A name starts with `agent` or `reconciler`, and has a thread and a state folder."""
        for name in names:
            kind = Agent if name.startswith("agent") else Reconciler
            self.workers[name] = kind(self.connection, self.name, self.folder / name)
            self._threads[name] = threading.Thread(
                target=self.workers[name].run, name=name, daemon=True
            )
            self._threads[name].start()
        return self

    def stop(self, *names):
        for name in names:
            self.workers[name].stopping.set()
        for name in names:
            self._threads.pop(name).join()
            del self.workers[name]

    def state_folder(self, name):
        return self.folder / name / self.connection.prefix / self.name / name.split("-")[0]

    def machines(self, **cores):
        machines = [Machine(name, size(cpu, 64)) for name, cpu in cores.items()]
        assert {decision.outcome for decision in self.client.load_machines(machines)} == {"applied"}

    def produce(self, topic, *values, **placement):
        for value in values:
            self._producer.produce(self.connection.topic(self.name, topic), value, **placement)
        assert self._producer.flush(30) == 0

    def read(self, topic, record):
        return [
            codec(record).decode(m.value()) for m in read_all(self.connection, self.name, topic)
        ]

    def events(self):
        return [event for record in self.read("ledger", LedgerRecord) for event in record.events]
