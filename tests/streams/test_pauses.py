"""What keeps questions from costing the leader its time, its state or its files."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from streams.reconciler import pauses, time_share
from streams.reconciler.pauses import Pauses
from streams.runtime.forking import forked


def visit(gate, seconds=0.01):
    with gate.taken(time.monotonic() + seconds) as zone:
        return zone.sequence


def test_the_zone_is_seen_only_while_the_leader_offers_it():
    gate = Pauses(SimpleNamespace(sequence=7))
    with pytest.raises(TimeoutError, match="busy"):
        visit(gate)
    with ThreadPoolExecutor(1) as pool:
        seen = pool.submit(visit, gate, 60)
        while not seen.done():  # a leader that never rests
            with gate.offered():
                pass
    assert seen.result() == 7


def test_questions_get_only_their_share_of_a_leader_that_has_work(monkeypatch):
    clock, zone = SimpleNamespace(now=100.0), SimpleNamespace(sequence=0)

    def sleep(seconds):
        clock.now += seconds

    def now():
        return clock.now

    for module in (pauses, time_share):
        monkeypatch.setattr(
            module, "time", SimpleNamespace(monotonic=now, thread_time=now, sleep=sleep)
        )
    gate = Pauses(zone)

    def share_of_time(events_between):
        began = clock.now
        for _ in range(1000):
            zone.sequence += events_between
            with gate.offered(), gate.taken(clock.now + 5):
                sleep(0.01)
        return 10 / (clock.now - began)

    assert share_of_time(0) == pytest.approx(1)
    assert share_of_time(1) == pytest.approx(pauses.SHARE, rel=0.1)
    with (
        gate.offered(),
        pytest.raises(TimeoutError, match="other questions"),
        gate.taken(clock.now),
    ):
        pass


def test_a_child_changes_nothing_and_holds_none_of_the_parents_files(tmp_path):
    state = ["before"]
    with (tmp_path / "lock").open("w") as lock:

        def work():
            state.append("after")
            return repr((state, os.path.exists(f"/dev/fd/{lock.fileno()}"))).encode()

        with forked(work, 30, threading.Event()) as result:
            assert result() == b"(['before', 'after'], False)"
    assert state == ["before"]


def test_a_child_that_fails_gives_no_result():
    with forked(lambda: 1 / 0, 30, threading.Event()) as result, pytest.raises(ChildProcessError):
        result()


def test_a_process_that_stops_does_not_wait_for_its_child():
    stopping = threading.Event()
    with forked(lambda: time.sleep(3600), 3600, stopping) as result:
        stopping.set()
        with pytest.raises(ChildProcessError, match="called off"):
            result()
