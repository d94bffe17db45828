"""Who leads, by the heartbeats."""

import threading
from types import SimpleNamespace

import msgspec
import pytest

from berth import Vm, size
from streams.audit.run import audit_zone
from streams.client.status import zone_status
from streams.kafka.heartbeats import LEAST_PATIENCE_SECONDS, Beat, Tally
from streams.reconciler.election import Election, Pauses, Silence
from streams.reconciler.leader import Leader
from tests.streams.live import eventually


def leader_after(*beats, first=0):
    tally = Tally(first)
    for offset, beat in enumerate(beats, first):
        value = beat if isinstance(beat, bytes) else msgspec.json.encode(beat)
        tally.add(
            SimpleNamespace(
                offset=lambda o=offset: o, value=lambda v=value: v, timestamp=lambda: (2, 0)
            )
        )
    return tally.leader and tally.leader.sender


def claim(sender, read_to):
    return Beat(sender, "claiming", offset=read_to)


def lead(sender, term):
    return Beat(sender, "leading", offset=term)


def test_of_two_claims_the_first_holds():
    assert leader_after(claim("a", -1), b"", b"junk", claim("b", -1)) == "a"


def test_a_claim_is_void_if_the_leader_spoke_meanwhile():
    assert leader_after(claim("a", -1), lead("a", 0), claim("b", 0)) == "a"
    assert leader_after(claim("a", -1), lead("a", 0), claim("b", 1)) == "b"


def test_a_leader_that_wakes_does_not_get_the_lead_back():
    assert leader_after(claim("a", -1), claim("b", 0), lead("a", 0), Beat("a", "aside")) == "b"


def test_a_late_reader_finds_the_same_leader():
    assert leader_after(lead("a", 3), lead("b", 40), lead("a", 3), claim("c", 45), first=50) == "b"


@pytest.mark.parametrize("state", ["aside", "gone"])
def test_a_leader_that_steps_down_is_not_waited_for(state):
    assert leader_after(claim("a", -1), Beat("a", state)) is None


def test_only_time_in_which_a_standby_was_heard_counts_as_silence():
    silence = Silence()
    for _ in range(100):  # a broker or a machine that stalls again and again
        for seconds in (0.2, 0.2, 0.2, 0.2, 30):
            silence.own_beat_heard(seconds)
            assert not silence.exceeds(LEAST_PATIENCE_SECONDS)
    silence.leader_heard()
    for _ in range(6):
        silence.own_beat_heard(0.2)
    assert silence.exceeds(LEAST_PATIENCE_SECONDS)
    assert not silence.exceeds(5)


@pytest.mark.parametrize("seconds", [1, 20, 400])
def test_work_that_silences_a_leader_soon_gets_the_time_that_it_needs(seconds):
    pauses = Pauses()
    pauses.note(0, seconds, cpu_seconds=seconds / 2)
    assert pauses.patience(0) == LEAST_PATIENCE_SECONDS
    pauses.note(3 * seconds, seconds, cpu_seconds=seconds / 2)
    assert pauses.patience(3 * seconds) > seconds
    assert pauses.patience(86_400) == LEAST_PATIENCE_SECONDS


def test_a_process_that_was_suspended_does_not_put_off_a_failover_for_as_long():
    pauses = Pauses()
    for now in (0, 100):
        pauses.note(now, 90, cpu_seconds=0)
    assert pauses.patience(100) == 6


@pytest.mark.kafka
def test_a_long_batch_keeps_the_lead_and_silence_or_a_stuck_loop_loses_it(live, monkeypatch):
    live.machines(A=8)
    live.start("reconciler-2")
    first, second = live.workers["reconciler"], live.workers["reconciler-2"]
    eventually(lambda: zone_status(live.connection, live.name).standbys)
    held, go_on, beats, muted = set(), threading.Event(), [], set()
    step, send = Leader.step, Election._send

    def slow_step(leader):
        if threading.current_thread().name in held:
            go_on.wait()
        step(leader)

    def counted_send(election, state):
        if election._worker not in muted:
            beats.append(election._worker)
            send(election, state)

    monkeypatch.setattr(Leader, "step", slow_step)
    monkeypatch.setattr(Election, "_send", counted_send)
    try:
        held.add("reconciler")
        eventually(lambda: beats.count(second) > 10)
        assert second.counts["takeovers"] == 0
        first._election._stuck_seconds = 1
        assert live.client.create(Vm("x", size(1))).outcome == "placed"
        eventually(lambda: first._election._stuck_seconds == 2)
        first._election._stuck_seconds = 300
    finally:
        go_on.set()

    eventually(lambda: first.counts["restarts"] and first.ready.is_set())
    muted.add(second)
    eventually(lambda: first.counts["takeovers"] == 2 and second.leader is None)
    assert live.client.create(Vm("y", size(1))).outcome == "placed"
    assert audit_zone(live.connection, live.name).violation is None
