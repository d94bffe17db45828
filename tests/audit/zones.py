"""Zones on real Kafka, written by a real agent and reconciler."""

import functools
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from click.testing import CliRunner

from berth.cli import cli
from schemas.codec import codec
from schemas.deferrals import Deferrals
from schemas.inputs import ConfigChange, InventoryChange, Request
from schemas.ledger import LedgerRecord
from schemas.model import Machine, Needs, Resources, Vm
from schemas.reservations import Reservation
from schemas.units import GIB
from streams.kafka.connection import Connection
from streams.kafka.reading import TopicReader, read_all
from streams.kafka.topics import create_zone
from streams.ledger.trim import plan_trim, take_snapshot, trim
from tests.audit.histories import Inputs
from tests.streams.live import LiveZone, eventually

ZONE = "z1"
PARTITIONS = 2
TOPIC_OF = {Request: "requests", InventoryChange: "inventory", ConfigChange: "config"}
JUNK = [b"\xff junk", b'{"op": "create", "request_id": "no-vms", "tenant": "acme"}']


def new_zone(bootstrap):
    connection = Connection(bootstrap, f"t{uuid.uuid4().hex[:10]}")
    create_zone(connection, ZONE, PARTITIONS)
    return connection


def berth(connection, *arguments):
    where = ["--bootstrap", connection.bootstrap, "--prefix", connection.prefix, "--zone", ZONE]
    return CliRunner().invoke(cli, [*map(str, arguments), *where])


class Sender:
    """Sends most inputs as Avro and some as JSON, and knows when the zone has handled them."""

    def __init__(self, connection):
        self._connection, self._producer, self._sent = connection, connection.producer(), {}
        self._seen = -1

    def send(self, records):
        for number, record in enumerate(records):
            topic, value = TOPIC_OF.get(type(record), "requests"), record
            if not isinstance(record, bytes):
                value = (codec(type(record)).encode if number % 7 else msgspec.json.encode)(record)
            key = getattr(record, "tenant", "key")
            self._producer.produce(
                self._connection.topic(ZONE, topic), value, key, on_delivery=self._delivered
            )
        self._producer.flush()
        return self

    def await_handled(self, see=lambda events: None):
        with TopicReader(self._connection, ZONE, "ledger") as reader:
            reader.start_at_first()
            waiting, deferrals = dict(self._sent), Deferrals()

            def all_handled():
                for message in reader.poll(0.1):
                    record = codec(LedgerRecord).decode(message.value())
                    if message.offset() > self._seen:
                        self._seen = message.offset()
                        see(record.events)
                    for p in record.positions:
                        deferrals.apply(p)
                        if p.offset >= waiting.get((p.source, p.partition), 0):
                            waiting.pop((p.source, p.partition), None)
                return not (waiting or deferrals.lanes)

            eventually(all_handled)
        self._sent.clear()

    def _delivered(self, error, message):
        assert error is None
        self._sent[message.topic().rpartition(".")[2], message.partition()] = message.offset()


@contextmanager
def pipeline(connection):
    with (
        TemporaryDirectory() as folder,
        LiveZone(connection.bootstrap, connection.prefix, Path(folder), ZONE) as zone,
    ):
        zone.start("agent", "reconciler")
        yield Sender(connection)


def play_mixture(connection, seed):
    """Every kind of input, with a snapshot halfway and requests still waiting at the end."""
    inputs = Inputs(seed, waits=(3600.0,), policies=False, settings=False)
    with pipeline(connection) as sender:
        sender.send(inputs.start(confirm_release="true")).await_handled()
        for name in ("kept", "cancelled"):
            terms = Reservation(name, 1, end=time.time() + 86400, size=Resources(1000, GIB))
            sender.send([Request("reserve", name, "acme", reservation=terms)]).await_handled()
        sender.send([Request("unreserve", "un", "acme", reservation=Reservation("cancelled"))])
        sender.send(Request("delete", "reused", "acme", (Vm(name),)) for name in "xxy")
        for step in range(6):
            sender.send([*(inputs.next() for _ in range(80)), *JUNK]).await_handled(
                inputs.fleet.see
            )
            if step == 2:
                take_snapshot(connection, ZONE)
        # Which of those wait depends on how the topics interleave. The second of these must.
        own = Machine("own", Resources(1000, GIB), reserved_for="late")
        sender.send([InventoryChange("put", machine=own, request_id="own")]).await_handled()
        vms = (Vm(name, own.capacity, needs=Needs(machine_id="own")) for name in ("l1", "l2"))
        creates = (Request("create", vm.vm_id, "late", (vm,), wait_seconds=3600.0) for vm in vms)
        sender.send(creates).await_handled()


@functools.cache
def recorded_zone(bootstrap):
    """Shared by many tests, which must not write to it."""
    play_mixture(connection := new_zone(bootstrap), seed=3)
    return connection


@functools.cache
def trimmed_zone(bootstrap):
    """The same, with its ledger as it was before the trim."""
    play_mixture(connection := new_zone(bootstrap), seed=4)
    whole = ledger_of(connection)
    trim(connection, ZONE, plan_trim(connection, ZONE, time.time()))
    return connection, whole


def ledger_of(connection):
    messages = read_all(connection, ZONE, "ledger")
    return [(message.offset(), codec(LedgerRecord).decode(message.value())) for message in messages]


def commit_records(connection, records, abort=False):
    """Writes to the ledger as a reconciler would, a transaction for each record."""
    producer = connection.producer(transactional_id=f"{connection.prefix}.forger")
    producer.init_transactions()
    for record in records:
        producer.begin_transaction()
        producer.produce(connection.topic(ZONE, "ledger"), codec(LedgerRecord).encode(record))
        producer.flush()
        producer.abort_transaction() if abort else producer.commit_transaction()
