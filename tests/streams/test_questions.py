"""Explanations, dry runs and listings come from the leader, or from a copy if there is none."""

import asyncio
import os
import time

import msgspec
import pytest

from berth import Vm, size
from berth.client.asking import ask_once
from berth.dashboard.explainer import Explainer, Question
from schemas.codec import codec
from schemas.ledger import LedgerRecord, Verdict
from schemas.questions import Reply
from schemas.zone_questions import AllMachines, MachineList, ReplyPart
from streams.client import leader_questions
from streams.client.leader_questions import LeaderQuestions, Unanswered
from streams.kafka.errors import StreamError
from streams.kafka.reading import read_all
from streams.ledger.look_up import record_with
from streams.reconciler import questions
from tests.streams.live import LiveZone, eventually

pytestmark = pytest.mark.kafka


@pytest.fixture(scope="module")
def zone(kafka, tmp_path_factory):
    with LiveZone(kafka.bootstrap, f"asked{os.getpid()}", tmp_path_factory.mktemp("asked")) as live:
        live.start("agent", "reconciler").machines(A=8, B=4, C=2, D=1, E=1)
        client = live.client
        client.create(Vm("x", size(3)), Vm("y", size(1)), request_id="placed")
        client.create(Vm("fits", size(1)), Vm("huge", size(64)), request_id="refused")
        client.submit(Vm("later", size(32)), request_id="waits", wait_seconds=3600)
        client.create(Vm("since", size(2)))
        yield live


@pytest.fixture
def no_rebuild(monkeypatch):
    monkeypatch.setattr(leader_questions, "SILENCE_SECONDS", 30)
    monkeypatch.setattr("streams.ledger.history._from_snapshot", None)
    monkeypatch.setattr("berth.client.asking.past_decision", None)


def answers_of(zone):
    client = zone.client
    return (
        client.explain("refused"),
        client.explain("waits", machine_id="A"),
        client.dry_run(Vm("a", size(1)), Vm("b", size(2)), vm_id="a"),
        client.dry_run_drain("A", "B"),
        ask_once(zone.connection, zone.name, AllMachines(), MachineList),
    )


def test_the_leader_answers_with_no_rebuild_and_its_zone_stays_as_it_is(zone, no_rebuild):
    fleet = zone.workers["reconciler"].replica.zone.fleet
    before = fleet.machines.free.copy(), dict(fleet.states), len(zone.events())
    refused, waiting, dry_run, drain, listing = answers_of(zone)
    assert (refused.outcome, refused.vm_id) == ("rejected", "huge")
    assert [miss.machine_id for miss in refused.nearest_misses][:1] == ["A"]
    assert zone.client.explain("refused", machine_id="A").why_not == refused.nearest_misses[0]
    assert (waiting.outcome, waiting.why_not.rule) == ("waiting", "enough_resources")
    assert (dry_run.outcome, dry_run.vm_id) == ("placed", "a")
    assert [left.vm_id for vms in drain.left.values() for left in vms] == ["x"]
    assert sum(listed.vms for listed in listing.machines) == 3
    assert (fleet.machines.free == before[0]).all()
    assert (fleet.states, len(zone.events())) == before[1:]


def test_a_dry_run_of_one_vm_needs_no_child_and_holds_no_room(zone, no_rebuild, monkeypatch):
    monkeypatch.setattr(questions, "forked", None)
    free = zone.workers["reconciler"].replica.zone.fleet.machines.free
    before = free.copy()
    assert zone.client.dry_run(Vm("one", size(1))).outcome == "placed"
    assert zone.client.dry_run(Vm("one", size(99))).code == "enough_resources"
    assert (free == before).all()


def test_what_is_unknown_is_refused_by_name(zone, no_rebuild):
    with pytest.raises(LookupError, match="no machine 'Z'"):
        zone.client.dry_run_drain("Z")
    for request_id in ("refused", "waits"):
        with pytest.raises(LookupError, match="the request has no VM 'ghost'"):
            zone.client.explain(request_id, vm_id="ghost")


def test_what_a_rejection_did_not_keep_is_explained_on_the_zone_as_it_was(zone):
    assert zone.client.explain("refused", machine_id="E").why_not.rule == "enough_resources"
    other = zone.client.explain("refused", vm_id="fits")
    assert (other.outcome, other.vm_id, bool(other.winner)) == ("rejected", "fits", True)
    second = zone.client.explain("placed", vm_id="y")
    assert (second.vm_id, second.winner.machine_id) == ("y", second.machines["y"])


def test_the_dashboard_starts_no_child_for_a_rejection(zone, no_rebuild):
    async def ask(request_id, vm_id=""):
        explainer = Explainer(zone.connection)
        explainer.command = None
        try:
            return await explainer.answer(Question(zone.name, "t", request_id, "", 0, vm_id))
        finally:
            await explainer.close()

    assert asyncio.run(ask("refused"))["explanation"]["vm_id"] == "huge"
    assert asyncio.run(ask("waits", "ghost"))["error"] == "the request has no VM 'ghost'"


def test_a_long_answer_comes_in_parts(zone, no_rebuild, monkeypatch):
    whole = ask_once(zone.connection, zone.name, AllMachines(), MachineList)
    monkeypatch.setattr(questions, "PART_BYTES", 100)
    assert ask_once(zone.connection, zone.name, AllMachines(), MachineList) == whole


def test_a_question_that_never_ends_holds_up_no_request(zone, monkeypatch):
    monkeypatch.setattr(questions, "answer", lambda *_: time.sleep(60))
    monkeypatch.setattr(questions, "LONGEST_SECONDS", 2)
    asker, taker = LeaderQuestions(zone.connection, zone.name), zone.workers["reconciler"].leader

    async def both():
        asking = asyncio.create_task(asyncio.to_thread(asker.ask, AllMachines(), MachineList))
        await asyncio.to_thread(
            eventually, lambda: not all(w.done() for w in [*taker._questions._open.values()])
        )
        assert zone.client.create(Vm("meanwhile", size(99))).code == "enough_resources"
        with pytest.raises(Unanswered, match="took over 2 s"):
            await asking

    asyncio.run(both())
    asker.close()


def test_a_question_that_cannot_be_read_is_refused(zone):
    zone.produce("questions", b'{"type": "Riddle"}', key=b"riddle")

    def parts():
        messages = read_all(zone.connection, zone.name, "replies")
        found = (m.value() for m in messages if m.key() == b"riddle")
        return b"".join(msgspec.msgpack.decode(value, type=ReplyPart).data for value in found)

    reply = msgspec.json.decode(eventually(parts), type=Reply)
    assert (reply.code, "Riddle" in reply.reason) == ("invalid", True)


def test_with_no_service_the_answers_are_the_same(zone, monkeypatch):
    from_the_leader = answers_of(zone)
    zone.stop("agent", "reconciler")
    try:
        monkeypatch.setattr(leader_questions, "SILENCE_SECONDS", 0.05)
        assert answers_of(zone) == from_the_leader
    finally:
        monkeypatch.undo()
        zone.start("agent", "reconciler").client.delete("none")


def test_an_event_is_found_whatever_time_its_leader_gave_it(idle):
    verdict = Verdict("t", "r", "create", "rejected")
    records = [LedgerRecord(2 * n, 0, (verdict, verdict)) for n in range(12)]
    idle.produce("ledger", *map(codec(LedgerRecord).encode, records))
    for sequence, time_given in ((0, 4e9), (23, 0), (9, 0), (14, 4e9)):
        assert record_with(idle.connection, "z1", sequence, time_given) == records[sequence // 2]
    with pytest.raises(StreamError, match="event 24"):
        record_with(idle.connection, "z1", 24, 0)
