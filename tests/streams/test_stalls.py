"""A zone that does not answer says so, and why."""

import time

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from berth import Vm, size
from schemas.outputs import Decision
from streams.agent import agent
from streams.client import status
from streams.client.backlog import Backlog, Pending, recreated_among
from streams.client.stalls import StallWatch, stall_metrics
from streams.kafka.heartbeats import Beat
from streams.kafka.members import Member
from streams.kafka.topics import create_zone
from streams.ledger.trim import take_snapshot
from tests.operations.running import berth
from tests.streams.live import eventually
from tests.streams.test_fitness import metric, readyz
from tests.streams.test_pipeline import create_json


def status_of(zone):
    return status.zone_status(zone.connection, zone.name)


def where(zone):
    return f"--bootstrap={zone.connection.bootstrap}", f"--prefix={zone.connection.prefix}"


def gauges(watch):
    samples = [s for family in stall_metrics({"z1": watch}, "any") for s in family.samples]
    return {
        (s.name, s.labels.get("cause", s.labels.get("partition"))): s.value
        for s in samples
        if s.value
    }


def is_settled(zone):
    found = status_of(zone)
    return not (found.problems or found.unanswered_seconds or any(found.backlog.values()))


@pytest.mark.kafka
def test_an_open_transaction_is_named_and_its_abort_leaves_no_lag(live, monkeypatch):
    live.machines(A=4)
    live.client.create(Vm("full", size(4)))
    live.client.submit(Vm("waits", size(4)), wait_seconds=600)
    eventually(lambda: status_of(live).summary.waiting)
    eventually(lambda: is_settled(live))

    monkeypatch.setattr(status, "STALL_SECONDS", 0.5)
    sender = live.connection.producer(transactional_id=live.connection.prefix)
    sender.init_transactions(30)
    sender.begin_transaction()
    sender.produce(live.connection.topic("z1", "requests"), create_json("a"), "acme", partition=2)
    assert sender.flush(30) == 0
    watch = StallWatch(live.connection, "z1")
    found = eventually(
        lambda: ("berth_stall_cause", "open_transaction") in (g := gauges(watch)) and g
    )
    assert found["berth_unanswered_seconds", None] >= 0.5
    assert found["berth_lag", "2"] == 1
    shown = berth("status", *where(live))
    assert shown.exit_code == 1
    assert "open transaction blocks partition 2 of requests, at the key 'acme'" in shown.stdout
    assert "s with no answer" in shown.stdout

    sender.abort_transaction(30)
    eventually(lambda: gauges(watch) == {} and watch.reading())


@pytest.mark.kafka
def test_a_senders_wrong_clock_neither_hides_a_stall_nor_makes_one_up(idle):
    backlog, began, month = Backlog(idle.connection, "z1"), time.monotonic(), 30 * 86400
    assert set(backlog.measure({}).values()) == {Pending()}
    for partition, skew in enumerate((3000, -month)):
        idle.produce(
            "requests", b"x", partition=partition, timestamp=int((time.time() + skew) * 1000)
        )
    backlog.measure({})
    found = backlog.measure({})
    for partition in (0, 1):
        assert 0 < found["requests", partition].seconds <= time.monotonic() - began


@pytest.mark.kafka
def test_a_recreated_topic_stops_the_zone_by_name_and_no_request_is_skipped(live):
    def send(*numbers):
        values = (create_json(f"r{n}") for n in numbers)
        producer = live.connection.producer()
        for value in values:
            producer.produce(topic, value, partition=0)
        assert producer.flush(30) == 0

    def answered():
        return sorted(d.request_id for d in live.read("decisions", Decision) if d.tenant)

    topic = live.connection.topic("z1", "requests")
    live.machines(A=64)
    send(*range(12))
    eventually(lambda: len(answered()) == 12 and is_settled(live))
    take_snapshot(live.connection, "z1")
    live.connection.admin.delete_topics([topic])[topic].result()
    eventually(lambda: topic not in live.connection.metadata().topics)
    create_zone(live.connection, "z1", partitions=4)
    send(*range(12, 42))

    cause = f"{topic} was deleted and made again"
    eventually(lambda: cause in readyz(live, "reconciler"))
    live.stop("reconciler")
    live.start("reconciler-new")
    eventually(lambda: cause in readyz(live, "reconciler-new"))
    found = status_of(live)
    assert (found.causes[0], found.leader, found.backlog["requests"]) == (
        "recreated_topic",
        None,
        30,
    )
    assert "--accept-recreated" in found.problems[0]

    live.stop("reconciler-new")
    assert topic in berth("topics", "--zone=z1", "--accept-recreated", *where(live)).stderr
    assert berth("trim", "--keep=0s", *where(live)).exit_code == 0
    live.start("reconciler")
    eventually(lambda: answered() == sorted(f"r{n}" for n in range(42)))
    assert "No input topic" in berth("topics", "--accept-recreated", *where(live)).stderr


def test_a_zone_that_was_restored_whole_has_no_recreated_topic():
    before = dict.fromkeys(("requests", "inventory", "config", "ledger"), "old")
    assert recreated_among(before, dict.fromkeys(before, "new")) == []
    assert recreated_among({}, before) == []
    assert recreated_among(before, before | {"config": "new"}) == ["config"]


@pytest.mark.kafka
def test_an_agent_whose_proposals_are_refused_says_so_and_sends_them_again(live, monkeypatch):
    def limit(size):
        change = ConfigEntry("max.message.bytes", size, incremental_operation=AlterConfigOpType.SET)
        topic = ConfigResource(
            "topic", live.connection.topic("z1", "proposals"), incremental_configs=[change]
        )
        live.connection.admin.incremental_alter_configs([topic])[topic].result()

    def is_refused():
        sent.append(live.client.submit(Vm(f"v{len(sent)}", size(0.001))))
        return "cannot write to" in readyz(live, "agent")

    sent = []
    live.machines(A=64)
    eventually(live.workers["agent"].ready.is_set)
    limit("20")
    eventually(is_refused)
    assert metric(live, "agent", "berth_delivery_errors_total") >= 1
    limit("1048588")
    monkeypatch.setattr(agent, "_REWIND_SECONDS", 0.5)
    assert live.client.wait(sent[-1]).outcome == "placed"
    eventually(lambda: readyz(live, "agent") == "")


def test_a_stall_with_no_other_cause_names_the_processes_to_look_at():
    pending = {("requests", 1): Pending(5, 60.0), ("config", 0): Pending(1, 2.0)}
    agents = [Member("one", "", [0]), Member("two", "", [1])]

    def stalls(busy, is_explained=False):
        return status._stalls(pending, Beat("a", "leading", busy=busy), agents, is_explained)

    behind = "partition 1 of requests is behind; see the log of the agent two and the leader"
    assert stalls(0) == [("behind", behind)]
    assert stalls(0, is_explained=True) == []
    assert stalls(45) == [("stuck_leader", "the leader has been at one step for 45 s")]
