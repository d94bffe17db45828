"""A steady stream of every kind of input, and a count of the answers to it."""

import random
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from itertools import count
from typing import get_args

from confluent_kafka import KafkaException

from schemas.codec import codec
from schemas.hosts import StopOrder
from schemas.inputs import OPERATOR, ConfigChange, HostAnswer, InventoryChange, Request, VmRef
from schemas.keys import key_of, split_key
from schemas.model import Group, Quota, Resources, Vm
from schemas.outputs import Placement
from streams.kafka.reading import TopicReader, read_all
from tests.audit.histories import Inputs
from tests.chaos.clients import Reader, Sender
from tests.chaos.crew import ZONE

PARTITIONS = 6
_MACHINES = 80
# Beyond this many, the oldest are deleted, so that room keeps changing hands.
_VMS_KEPT = 150
_TICK_SECONDS = 0.1
_RIVALS_IN_A_TICK = 0.1
# Short, so that every kind of wait runs out during a run.
_SETTINGS = {
    "confirm_release": "true",
    "notice_seconds": "0.2",
    "stop_timeout_seconds": "1",
    "failover_hold_percent": "2",
    "failover_hold_seconds": "3",
    "avoid_seconds": "3",
    "consolidate_moves_per_hour": "20000",
    "failover_headroom": "1",
}
_TOPICS = {Request: "requests", InventoryChange: "inventory", ConfigChange: "config"}


class Load:
    def __init__(self, connection, seed, rate=100):
        self._connection, self._rate, self._random = connection, rate, random.Random(seed)
        self._inputs = Inputs(
            seed,
            _MACHINES,
            waits=(0.5, 2.0),
            policies=False,
            settings=False,
            changes=4,
            promises=30,
        )
        self._sender = Sender(connection)
        self._running, self._recent = deque(), deque(maxlen=5000)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._readers = {
            topic: Reader(connection, topic) for topic in ("decisions", "placements", "stops")
        }
        self._answered, self._ids = set(), count()
        self.asked, self.aborted, self.undelivered = set(), set(), self._sender.undelivered
        self.placed = set()
        """The requests that have been."""
        self._delayed, self._transactions = deque(), []

    def __enter__(self):
        quota = ConfigChange("put_quota", "quota", quota=Quota("bank", 60, 150_000))
        for record in (*self._inputs.start(**_SETTINGS), quota):
            self._send(record)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stop()
        for reader in self._readers.values():
            reader.close()
        self._sender.close()

    def stop(self):
        self._stopping.set()
        for thread in (self._thread, *self._transactions):
            thread.join()

    def has_open_transactions(self):
        return any(thread.is_alive() for thread in self._transactions)

    def send(self, record, after=0.0, partition=None):
        record.request_id = f"s{next(self._ids)}"
        self._delayed.append((time.monotonic() + after, record, partition))

    def send_stuck_waiters(self, rng):
        """For more racks than there are, and for more cores than a machine has."""
        for number in range(100):
            name, small = f"w{next(self._ids)}", Resources(1000, 1)
            vms = (Vm(name, Resources(64_000 + number, 1)),)
            if number % 10 == 0:
                vms = tuple(
                    Vm(f"{name}-{n}", small, groups=(Group(name, "apart", "rack"),))
                    for n in range(_MACHINES)
                )
            self.send(Request("create", "", "waits", vms, wait_seconds=rng.uniform(1, 5)))

    def send_flood(self, rng):
        """Gangs in one partition, each with its delete behind it."""
        partition = rng.randrange(PARTITIONS)
        for _ in range(12):
            names = [f"f{next(self._ids)}" for _ in range(40)]
            vms = tuple(
                Vm(name, Resources(1 + n % 7, 1), groups=(Group("f", "spread", "rack"),))
                for n, name in enumerate(names)
            )
            self.send(Request("create", "", "flood", vms), partition=partition)
            self.send(Request("delete", "", "flood", tuple(map(Vm, names))), partition=partition)

    def open_transaction(self, seconds, commits):
        """Nothing behind its request can be read from that partition until it ends."""
        number = next(self._ids)
        request, partition = (
            Request("delete", f"x{number}", "t", (Vm("none"),)),
            number % PARTITIONS,
        )
        topic, key = self._connection.topic(ZONE, "requests"), key_of("t", request.request_id)

        def transact():
            producer = self._connection.producer(
                transactional_id=f"{topic}.{number}", transaction_timeout_ms=10_000
            )
            if not commits:
                self.aborted.add(key)
            with suppress(KafkaException):  # the broker is away, and will abort it
                producer.init_transactions(10)
                producer.begin_transaction()
                producer.produce(topic, codec(Request).encode(request), partition=partition)
                producer.flush(10)
                self._stopping.wait(seconds)
                (producer.commit_transaction if commits else producer.abort_transaction)(10)
                if commits:
                    self.asked.add(key)

        self._transactions.append(threading.Thread(target=transact))
        self._transactions[-1].start()

    def send_again(self, rng):
        """As clients do that got no answer in time, to any partition."""
        for topic, value in rng.choices(list(self._recent), k=50):
            self._produce(topic, value, rng)

    def reuse_ids(self, rng):
        """As senders do that choose an id which another has used."""
        sent = [value for topic, value in list(self._recent) if topic == "requests"]
        for first in map(codec(Request).decode, rng.choices(sent, k=20)):
            other = Request("delete", first.request_id, first.tenant, (Vm("other"),))
            self._produce("requests", codec(Request).encode(other), rng)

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
        rest = ConfigChange("put_setting", "end-config", "consolidate_moves_per_hour", value="0")
        last += [(rest, 0)]
        for record, partition in last:
            self._send(record, partition)

    def is_answered(self):
        """Call it after `stop`, until it is true. The hosts go on answering all that they owe."""
        self._read(to_end=True)
        self._answer_as_hosts(share=1)
        return self._sender.poll() and self.asked <= self._answered

    def still_owed(self):
        """The hosts' answers to the orders that have come since `is_answered`."""
        self._read(to_end=True)
        return self._inputs.fleet.owed

    def answers_to_each(self):
        """How many requests have no answer, one and so on; and the aborted ones that have any."""
        keys = Counter(m.key().decode() for m in read_all(self._connection, ZONE, "decisions"))
        return Counter(keys[key] for key in self.asked), self.aborted & keys.keys()

    def _run(self):
        while not self._stopping.wait(_TICK_SECONDS):
            self._inputs.promises.now = time.time()
            for _ in range(round(self._rate * _TICK_SECONDS)):
                if len(self._running) > _VMS_KEPT:
                    tenant, vm_id = self._running.popleft()
                    self._send(Request("delete", f"d{next(self._ids)}", tenant, (Vm(vm_id),)))
                else:
                    self._send(self._next_input())
            if self._random.random() < _RIVALS_IN_A_TICK:
                self._send_rivals()
            self._send_what_is_due()
            self._sender.poll()
            self._read(to_end=False)
            self._answer_as_hosts(share=0.2)

    def _next_input(self):
        """A reused id may overtake its owner by another topic, so hosts get ids of their own."""
        record = self._inputs.next()
        if record.op in get_args(HostAnswer):
            record.request_id = f"h{next(self._ids)}"
        return record

    def _send_rivals(self):
        """Alike and at once in every partition, so that the agents choose the same machine."""
        for partition in range(PARTITIONS):
            name = f"v{next(self._ids)}"
            vms = (Vm(name, Resources(8000, 1)),)
            self._send(Request("create", name, f"rival{partition}", vms), partition)

    def _send_what_is_due(self):
        for _ in range(len(self._delayed)):
            due, record, partition = entry = self._delayed.popleft()
            if due <= time.monotonic():
                self._send(record, partition)
            else:
                self._delayed.append(entry)

    def _answer_as_hosts(self, share):
        fleet = self._inputs.fleet
        for _ in range(round(share * len(fleet.owed))):
            answer = fleet.due_answer()
            answer.request_id = f"h{next(self._ids)}"
            self._send(answer)

    def _read(self, to_end):
        """Decisions first, so that all that they led to is known by the end."""
        fleet = self._inputs.fleet
        self._answered.update(m.key().decode() for m in self._readers["decisions"].read(to_end))
        for message in self._readers["placements"].read(to_end):
            self._see_placement(message)
        for message in self._readers["stops"].read(to_end):
            order = codec(StopOrder).decode(message.value())
            fleet.see_order(order.machine_id, VmRef(order.tenant, order.vm_id, order.generation))

    def _see_placement(self, message):
        tenant, vm_id = split_key(message.key().decode())
        if message.value():
            placement = codec(Placement).decode(message.value())
            self._inputs.fleet.see_placement(placement, vm_id)
            if placement.cause == "placed":
                self.placed.add((tenant, placement.request_id))
            if placement.cause == "placed" and tenant.startswith("rival"):
                self.send(Request("delete", "", tenant, (Vm(vm_id),)), after=0.5)
            elif placement.cause in ("placed", "adopted") and tenant != "flood":
                self._running.append((tenant, vm_id))

    def _send(self, record, partition=None):
        tenant = getattr(record, "tenant", OPERATOR)
        self.asked.add(key_of(tenant, record.request_id))
        sent = _TOPICS[type(record)], codec(type(record)).encode(record)
        self._recent.append(sent)
        self._produce(*sent, self._random, partition)

    def _produce(self, topic, value, rng, partition=None):
        if partition is None:
            partition = rng.randrange(PARTITIONS) if topic == "requests" else 0
        self._sender.send(self._connection.topic(ZONE, topic), value, partition)
