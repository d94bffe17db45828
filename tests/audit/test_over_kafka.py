import functools
import json
import threading
import time
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

from allocator.requests import releasing
from schemas.codec import codec
from schemas.hosts import MachineStatus, StopOrder
from schemas.inputs import Adoptee, InventoryChange, Request
from schemas.ledger import LedgerRecord, Seated, VmChange
from schemas.model import Machine, Vm
from schemas.outputs import DeadLetter, Decision, Placement
from schemas.reservations import Booking
from schemas.snapshots import StateEntry
from state.layout import VMS
from streams.audit import run
from streams.audit.run import audit_zone
from streams.client.views import running_vms
from streams.kafka.reading import read_all
from streams.ledger.snapshots import manifests, read_snapshot, write_snapshot
from streams.ledger.trim import take_snapshot
from tests.audit.histories import Inputs
from tests.audit.script import Script, cores, vm
from tests.audit.zones import (
    ZONE,
    Sender,
    berth,
    commit_records,
    ledger_of,
    new_zone,
    pipeline,
    recorded_zone,
    trimmed_zone,
)

pytestmark = pytest.mark.kafka

COPIED = ("requests", "inventory", "config", "ledger", "decisions", "repeats", "placements")
COPIED += ("machines", "stops", "reservations")


@dataclass
class Copy:
    partition: int
    key: bytes
    value: bytes
    headers: list


@functools.cache
def contents(bootstrap):
    return {
        topic: list(read_all(recorded_zone(bootstrap), ZONE, topic))
        for topic in (*COPIED, "dead-letters")
    }


def copy_of_recorded(bootstrap, topic="ledger", corrupt=lambda records: None):
    connection = new_zone(bootstrap)
    producer = connection.producer()
    for name, messages in contents(bootstrap).items():
        records = [
            Copy(m.partition(), m.key(), m.value(), list(m.headers() or ())) for m in messages
        ]
        if name == topic:
            corrupt(records)
        for record in records:
            producer.produce(connection.topic(ZONE, name), **vars(record))
    producer.flush()
    return connection


def edit(record, kind, **fields):
    record.value = codec(kind).encode(replace(codec(kind).decode(record.value), **fields))


def last_words(records):
    return {record.key: record for record in records}.values()


def a_running(records):
    return next(record for record in last_words(records) if record.value)


def a_tombstone(records):
    return next(record for record in last_words(records) if not record.value)


def a_create(records):
    avro = (record for record in records if record.value.startswith(codec(Request).header))
    return next(record for record in avro if codec(Request).decode(record.value).op == "create")


def overfill(records):
    for record in records:
        decoded = codec(LedgerRecord).decode(record.value)
        if change := next((e for e in decoded.events if getattr(e, "cause", "") == "placed"), None):
            change.vm.size = cores(999)
            record.value = codec(LedgerRecord).encode(decoded)
            return


def lose_the_tail(records):
    """Back to the last change of a VM, since a commit after it may have published nothing."""
    while not any(
        type(e) is VmChange for e in codec(LedgerRecord).decode(records.pop().value).events
    ):
        pass


def slip_in_a_request(records):
    junk = next(record for record in records if record.value == b"\xff junk")
    junk.value = codec(Request).encode(Request("delete", "never-answered", "acme", (Vm("v"),)))


def refusals(records):
    return [r for r in records if codec(Decision).decode(r.value).code == "request_id_reused"]


def refuse_a_free_id(records):
    refusals(records)[0].key = b"acme/free"
    edit(refusals(records)[0], Decision, tenant="acme", request_id="free")


def letter_for_a_readable_record(records):
    records.append(
        Copy(0, None, codec(DeadLetter).encode(DeadLetter("x.config", 0, 0, "", b"")), [])
    )


# The topic to corrupt and how, then the check that must fail and the topic that it must name.
CORRUPTIONS = {
    "an overfull machine": ("ledger", overfill, "capacity", "ledger"),
    "a lost ledger record": ("ledger", lambda r: r.pop(0), "sequence", "ledger"),
    "a cut ledger record": (
        "ledger",
        lambda r: setattr(r[1], "value", r[1].value[:-3]),
        "unreadable",
        "ledger",
    ),
    "a lost tail": ("ledger", lose_the_tail, "placements decisions", "placements decisions"),
    "a placement on another machine": (
        "placements",
        lambda r: edit(a_running(r), Placement, machine_id="m999"),
        "placements",
        "placements",
    ),
    "a lost placement": (
        "placements",
        lambda r: [r.remove(x) for key in [a_running(r).key] for x in list(r) if x.key == key],
        "placements",
        "ledger",
    ),
    "a lost tombstone": (
        "placements",
        lambda r: r.remove(a_tombstone(r)),
        "placements",
        "placements",
    ),
    "a bare tombstone": (
        "placements",
        lambda r: a_tombstone(r).headers.clear(),
        "unreadable",
        "placements",
    ),
    "another answer": (
        "decisions",
        lambda r: edit(r[-1], Decision, code="x"),
        "decisions",
        "decisions",
    ),
    "an answer under another key": (
        "decisions",
        lambda r: setattr(r[-1], "key", b"acme/other"),
        "unreadable",
        "decisions",
    ),
    "an answer twice": ("decisions", lambda r: r.append(r[0]), "decisions", "decisions"),
    "a lost answer": ("decisions", lambda r: r.pop(40), "decisions", "ledger"),
    "a repeat with another answer": (
        "repeats",
        lambda r: edit(r[0], Decision, outcome="placed?"),
        "repeats",
        "repeats",
    ),
    "a free id refused as reused": ("repeats", refuse_a_free_id, "repeats", "repeats"),
    "an untrue status": (
        "machines",
        lambda r: edit(r[-1], MachineStatus, stuck=99),
        "machines",
        "machines",
    ),
    "a lost status": ("machines", lambda r: r.pop(), "machines", "ledger"),
    "an order to stop at once": (
        "stops",
        lambda r: edit(r[0], StopOrder, stop_at=1),
        "stops",
        "stops",
    ),
    "a lost stop order": ("stops", lambda r: r.pop(0), "stops", "ledger"),
    "an untrue booking": (
        "reservations",
        lambda r: edit(a_running(r), Booking, drawn=9),
        "reservations",
        "reservations",
    ),
    "a cancelled reservation that stays": (
        "reservations",
        lambda r: r.remove(a_tombstone(r)),
        "reservations",
        "ledger",
    ),
    "an input with no answer": ("requests", slip_in_a_request, "one_answer", "requests"),
    "a verdict on what nobody sent": (
        "requests",
        lambda r: edit(a_create(r), Request, actor="someone else"),
        "as_sent",
        "ledger",
    ),
    "a lost dead letter": ("dead-letters", lambda r: r.pop(), "one_answer", "requests"),
    "a dead letter twice": ("dead-letters", lambda r: r.append(r[0]), "one_answer", "dead-letters"),
    "a dead letter and an answer": (
        "dead-letters",
        letter_for_a_readable_record,
        "one_answer",
        "dead-letters",
    ),
}


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(run, "_PAUSES", ())


def test_a_real_zone_is_clean(kafka):
    connection = recorded_zone(kafka.bootstrap)
    result = berth(connection, "audit", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["violation"]) == (0, None)
    sent = sum(len(contents(kafka.bootstrap)[topic]) for topic in COPIED[:3])
    assert (report["inputs"], report["dead_letters"], report["snapshots"]) == (sent, 6, 1)
    assert sum(report["outcomes"].values()) == len(contents(kafka.bootstrap)["decisions"])
    assert report["vms"] == len(list(running_vms(connection, ZONE))) > 0
    assert report["rejections_searched"] > 0
    assert report["unconfirmed_stops"] > 0
    assert report["reservations"] == 1
    assert "zone z1 is clean" in berth(connection, "audit").stdout


def test_inherited_flaws_stranded_vms_and_faults_are_reported_and_are_no_violations(
    kafka, monkeypatch
):
    monkeypatch.setattr(releasing, "cancel", lambda *_: 1 / 0)
    connection, adoptees = new_zone(kafka.bootstrap), (Adoptee("acme", vm("big", 9)),)
    adopt = InventoryChange("adopt", "adopt", machine=Machine("a", cores(8)), adoptees=adoptees)
    with pipeline(connection) as sender:
        other = replace(adopt, request_id="b", machine=Machine("b", cores(1)))
        other.adoptees, other.state = (Adoptee("acme", vm("down")),), "fenced"
        sender.send([adopt, other, Request("cancel", "r", "acme", cancels="x")]).await_handled()
    result = berth(connection, "audit", "--settled")
    assert result.exit_code == 0
    assert "inherited  machine 'a' is at 9 cores; it offers 8 cores" in result.stdout
    assert "stranded   1 VMs" in result.stdout
    assert "cancel 'r' of tenant 'acme': a fault in Berth: ZeroDivisionError" in result.stdout


def test_a_vm_that_is_seated_after_its_placement_is_no_violation(kafka, impatient):
    connection, machine = new_zone(kafka.bootstrap), Machine("a", cores(8))
    with_nodes = replace(machine, numa_nodes=(cores(4), cores(4)))
    with pipeline(connection) as sender:
        sender.send([InventoryChange("put", "plain", machine=machine)]).await_handled()
        sender.send([Request("create", "r", "acme", (vm("v"),))]).await_handled()
        sender.send([InventoryChange("put", "nodes", machine=with_nodes)]).await_handled()
    assert any(type(e) is Seated for _, record in ledger_of(connection) for e in record.events)
    assert audit_zone(connection, ZONE).violation is None


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_corrupt_topic_is_caught(kafka, impatient, name):
    topic, corrupt, checks, blamed = CORRUPTIONS[name]
    violation = audit_zone(copy_of_recorded(kafka.bootstrap, topic, corrupt), ZONE).violation
    assert violation is not None
    assert violation.check in checks.split() and violation.topic in blamed.split(), violation


def test_a_reused_id_that_gets_the_first_answer_is_caught(kafka, impatient):
    first = {message.key(): message.value() for message in contents(kafka.bootstrap)["decisions"]}

    def answer_as_retries(records):
        for record in refusals(records):
            record.value = first.get(record.key, record.value)

    connection = copy_of_recorded(kafka.bootstrap, "repeats", answer_as_retries)
    assert "but is not refused" in audit_zone(connection, ZONE).violation.message


def test_a_jump_of_the_clock_is_reported(kafka, impatient):
    connection, script = new_zone(kafka.bootstrap), Script(time.time()).machine("a")
    commit_records(connection, script.later(30 * 86400).commit().records)
    violation = audit_zone(connection, ZONE).violation
    assert (violation.check, violation.offset) == ("time", 2)


def test_compaction_is_no_fault_but_an_unanswered_input_is_once_settled(kafka):
    def compact(records):
        kept = {id(record) for record in last_words(records) if record.value}
        records[:] = [record for record in records if id(record) in kept]

    connection = copy_of_recorded(kafka.bootstrap, "placements", compact)
    waits = audit_zone(connection, ZONE, settled=True)
    assert waits.waiting and "still waits" in waits.violation.message
    Sender(connection).send([Request("delete", "late", "acme", (Vm("v"),))])
    report = audit_zone(connection, ZONE)
    assert (report.violation, report.inputs_pending) == (None, 1)
    assert audit_zone(connection, ZONE, settled=True).violation.topic == "requests"


def test_a_snapshot_that_differs_from_the_ledger_is_caught(kafka):
    connection = copy_of_recorded(kafka.bootstrap)
    manifest = take_snapshot(connection, ZONE)
    entries = dict(read_snapshot(connection, ZONE, manifest))
    key = next(key for key in entries if key.startswith(VMS))
    moved = replace(codec(StateEntry).decode(entries[key]).item, machine_id="m999")
    entries[key] = codec(StateEntry).encode(StateEntry(moved))
    for _ in write_snapshot(connection, ZONE, manifest.checkpoint, entries.items()):
        pass
    report = audit_zone(connection, ZONE)
    assert (report.snapshots, report.violation.check) == (1, "snapshot")
    assert report.violation.offset == manifests(connection, ZONE)[-1].first_offset


def test_a_trimmed_zone_is_audited_from_its_snapshot(kafka):
    connection, whole = trimmed_zone(kafka.bootstrap)
    report = audit_zone(connection, ZONE)
    assert report.violation is None
    last = whole[-1][1]
    assert 0 < report.first_sequence == last.sequence + len(last.events) - report.events
    assert report.vms == len(list(running_vms(connection, ZONE)))


def test_the_command_names_the_first_bad_offset_and_ignores_an_aborted_one(kafka):
    connection, script = new_zone(kafka.bootstrap), Script().machine("a")
    assert "is clean: 0 events" in berth(connection, "audit").stdout
    script.create(vm("big", 9), "a").create(vm("bigger", 10), "a")
    commit_records(connection, script.records[:1])
    commit_records(connection, script.records[1:2], abort=True)
    commit_records(connection, script.records[1:])
    result = berth(connection, "audit")
    assert result.exit_code == 4
    assert "capacity: ledger partition 0, offset 4, event 2: VM 'big'" in result.stdout


def test_a_zone_under_load_is_clean_and_a_second_process_gathers(kafka, monkeypatch):
    monkeypatch.setattr(run, "_WORTH_A_PROCESS", 0)
    connection, inputs, done = new_zone(kafka.bootstrap), Inputs(5), threading.Event()

    def load(sender):
        while not done.wait(0.02):
            sender.send(inputs.next() for _ in range(5))

    with pipeline(connection) as sender:
        sender.send(inputs.start()).await_handled()
        sender.send([inputs.next()]).await_handled()
        thread = threading.Thread(target=load, args=(sender,))
        thread.start()
        try:
            reports = [audit_zone(connection, ZONE) for _ in range(2)]
        finally:
            done.set()
            thread.join()
    assert [report.violation for report in reports] == [None] * 2
    assert reports[0].events < reports[-1].events
