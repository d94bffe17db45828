"""A steady stream of every kind of input, and a count of the answers to it."""

import random
import threading
from collections import Counter, deque

from schemas.codec import codec
from schemas.inputs import OPERATOR, ConfigChange, InventoryChange, Request
from schemas.keys import key_of
from schemas.model import Quota, Vm
from schemas.outputs import Decision
from streams.reading import TopicReader, read_all
from tests.audit.histories import Inputs
from tests.chaos.crew import ZONE

PARTITIONS = 6
_MACHINES = 80
# Beyond this many, the oldest are deleted, so that room keeps changing hands.
_VMS_KEPT = 200
_TICK_SECONDS = 0.1
_TOPICS = {Request: "requests", InventoryChange: "inventory", ConfigChange: "config"}


class Load:
    def __init__(self, connection, seed, rate=100):
        self._connection, self._rate, self._random = connection, rate, random.Random(seed)
        self._inputs = Inputs(seed, _MACHINES, waits=(0.5, 2.0), policies=False)
        self._producer = connection.producer(message_timeout_ms=0, on_delivery=self._delivered)
        self._running, self._recent = deque(), deque(maxlen=5000)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._answers = TopicReader(connection, ZONE, "decisions").start_at({0: 0})
        self._answered = set()
        self.asked, self.undelivered = set(), []

    def __enter__(self):
        quota = ConfigChange("put_quota", "quota", quota=Quota("bank", 60, 150_000))
        for record in (*self._inputs.start(), quota):
            self._send(record)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._answers.close()
        self._producer.purge()
        self._producer.poll(0)

    def stop(self):
        self._stopping.set()
        self._thread.join()

    def send_again(self, rng):
        """As clients do that got no answer in time, to any partition."""
        for topic, value in rng.choices(list(self._recent), k=50):
            self._produce(topic, value, rng)

    def send_garbage(self, rng):
        _, whole = self._recent[-1]
        kinds = [None, b"", b"{", b"[]", b"[" * 100_000, rng.randbytes(200), bytes(900_000)]
        kinds += [whole[:-3], whole + b"\0", whole[:10] + b"\xff" * 40]
        for topic in ("requests", "inventory", "config", "proposals"):
            for value in rng.sample(kinds, 3):
                self._produce(topic, value, rng)

    def replay_proposals(self, rng):
        """As an agent does that was taken for dead."""
        with TopicReader(self._connection, ZONE, "proposals") as reader:
            first, end = reader.bounds()
            for message in reader.start_at({0: max(first, end - 50)}).poll(5, 50):
                self._produce("proposals", message.value(), rng)

    def send_barriers(self):
        """Once these are answered, the zone has also dealt with all that needs no answer."""
        last = [(Request("delete", f"end{p}", "t", (Vm("none"),)), p) for p in range(PARTITIONS)]
        last += [(InventoryChange("enable", "end-inventory", machine_id="m0"), 0)]
        last += [(ConfigChange("remove_quota", "end-config", name="t"), 0)]
        for record, partition in last:
            self._send(record, partition)

    def is_answered(self):
        """Call it after `stop`."""
        self._read_answers()
        return not self._producer.flush(0) and self.asked <= self._answered

    def answers_to_each(self):
        """How many requests have no answer, how many have one, and so on."""
        keys = Counter(m.key().decode() for m in read_all(self._connection, ZONE, "decisions"))
        return Counter(keys[key] for key in self.asked)

    def _run(self):
        deletes = 0
        while not self._stopping.wait(_TICK_SECONDS):
            for _ in range(round(self._rate * _TICK_SECONDS)):
                if len(self._running) > _VMS_KEPT:
                    tenant, vm_id = self._running.popleft()
                    deletes += 1
                    self._send(Request("delete", f"d{deletes}", tenant, (Vm(vm_id),)))
                else:
                    self._send(self._inputs.next())
            self._producer.poll(0)
            self._read_answers()

    def _read_answers(self):
        for message in self._answers.poll(0, 100_000):
            self._answered.add(message.key().decode())
            if (decision := codec(Decision).decode(message.value())).outcome == "placed":
                self._running += [(decision.tenant, vm.vm_id) for vm in decision.vms]

    def _send(self, record, partition=None):
        tenant = getattr(record, "tenant", OPERATOR)
        self.asked.add(key_of(tenant, record.request_id))
        sent = _TOPICS[type(record)], codec(type(record)).encode(record)
        self._recent.append(sent)
        self._produce(*sent, self._random, partition)

    def _produce(self, topic, value, rng, partition=None):
        if partition is None:
            partition = rng.randrange(PARTITIONS) if topic == "requests" else 0
        self._producer.produce(self._connection.topic(ZONE, topic), value, partition=partition)

    def _delivered(self, error, _):
        if error:
            self.undelivered.append(error)
