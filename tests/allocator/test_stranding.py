"""A failover gives nothing up."""

import pytest

from allocator.requests import creating
from schemas.inputs import InventoryChange, VmRef
from schemas.model import Group, Quota
from tests.allocator.bench import Bench, vm

DAY = 86400


def stranded(other_priority=0, **settings):
    """The VM `db` of the request `first` had all of A, which is fenced. `other` has all of B."""
    bench = Bench(A=8, B=8)
    bench.settings(**settings)
    bench.create(vm("db", 8), request_id="first", proposed=["A"])
    bench.create(vm("other", 8), priority=other_priority)
    bench.at(10)
    bench.inventory("fenced", "A")
    return bench


def test_a_vm_that_fits_nowhere_waits_with_no_deadline_and_stays_the_same_vm():
    bench = stranded()
    assert bench.allocator.next_deadline is None
    bench.at(400 * DAY)
    bench.delete("other")
    assert bench.causes("db") == ["placed", "stranded", "placed"]
    last = bench.changes[-1]
    assert (last.machine_id, last.request_id, last.created) == ("B", "first", 0)


def test_a_vm_is_lost_once_a_wait_that_the_operator_has_set_runs_out():
    bench = stranded(failover_wait_seconds=60)
    bench.at(69)
    assert "db" in bench.stranded()
    bench.at(70)
    assert bench.causes("db")[-1] == "lost" and "waited 60 s" in bench.changes[-1].reason


def test_a_failover_evicts_a_spot_vm_just_before_it_takes_its_room():
    changes = stranded(other_priority=-1).changes[2:]
    assert [(c.vm.vm_id, c.cause) for c in changes] == [("other", "preempted"), ("db", "restarted")]


def test_a_failover_gives_its_victim_notice_where_hosts_answer():
    bench = stranded(other_priority=-1, confirm_release=True)
    assert bench.causes("other")[-1] == "preempted" and not bench.where()
    bench.about("stopped", "other", "B")
    assert bench.where() == {"db": "B"}


def test_a_silent_host_neither_loses_a_stranded_vm_nor_costs_more_victims():
    bench = stranded(other_priority=-1, confirm_release=True)
    bench.at(DAY)
    bench.machine("C", 8, reserved_for="u")
    bench.create(vm("spot", 8), priority=-1, tenant="u")
    bench.machine("C", 8)
    assert bench.where() == {"spot": "C"} and "db" in bench.stranded()


@pytest.mark.parametrize("confirm_release", [False, True])
def test_a_vm_comes_back_on_its_own_machine_before_anyone_else_and_is_not_stopped(confirm_release):
    bench = stranded(confirm_release=confirm_release)
    bench.create(vm("urgent", 8), priority=5, wait_seconds=DAY)
    bench.inventory("enable", "A")
    assert bench.where() == {"db": "A", "other": "B"} and not bench.orders


def test_a_vm_prefers_its_own_machine_to_a_better_one():
    bench = Bench(A=8)
    bench.settings(confirm_release=True)
    bench.create(vm("db", 4))
    for op in ("fenced", "cordon", "enable"):
        bench.inventory(op, "A")
    bench.machine("B", 5)
    bench.create(vm("other", machine_id="B"))
    bench.about("stopped", "db", "A")
    assert bench.where()["db"] == "A"


def test_a_stranded_vm_keeps_its_share_of_the_quota_and_is_never_refused_by_it():
    bench = stranded()
    bench.config("put_quota", quota=Quota("t", vms=2))
    assert bench.create(vm("new")).code == "quota"
    bench.config("put_quota", quota=Quota("t", vms=0))
    bench.delete("other")
    assert bench.where() == {"db": "B"}


def test_stranded_vms_are_outside_the_limit_on_waiters(monkeypatch):
    monkeypatch.setattr(creating, "MAX_WAITING", 1)
    bench = stranded()
    assert bench.create(vm("waits"), wait_seconds=60) is None
    assert bench.create(vm("one-too-many"), wait_seconds=60).code == "too_many_waiting"
    bench.settings(failover_hold_percent=100)
    bench.inventory("fenced", "B")
    assert bench.stranded().keys() == {"db", "other"}


def test_each_vm_has_its_own_reason_and_no_verdict_names_it():
    bench = Bench(A=16)
    bench.create(vm("large", 8))
    bench.create(vm("pinned", machine_id="A"), tenant="u")
    bench.machine("B", 4)
    bench.inventory("fenced", "A")
    reasons = bench.stranded()
    assert "asked for 8 cores" in reasons["large"] and "8 cores" not in reasons["pinned"]
    assert not any("large" in getattr(event, "reason", "") for event in bench.events)


def test_a_hard_spread_strands_a_member_and_loses_none():
    bench, group = Bench(A=8, B=8, C=8), Group("web", "spread")
    bench.create(*(vm(f"w{n}", 1, 1, group) for n in range(6)))
    bench.create(vm("filler", 6, machine_id="C"))
    bench.inventory("fenced", "A")
    (reason,) = bench.stranded().values()
    assert "spread" in reason and len(bench.where()) == 6
    bench.delete("filler")
    assert not bench.stranded() and len(bench.where()) == 6


def test_deleting_a_stranded_vm_releases_it_for_good():
    bench = stranded()
    assert [(one.vm_id, one.machine_id) for one in bench.delete("db").vms] == [("db", "")]
    bench.inventory("enable", "A")
    assert bench.causes("db") == ["placed", "stranded", "released"] and bench.orders == [
        ("A", "db")
    ]


def test_a_vm_that_starts_nowhere_pauses_and_is_tried_again():
    bench = Bench(A=8, B=8, C=8)
    bench.settings(start_attempts=2, avoid_seconds=100)
    bench.create(vm("x"))
    for _ in range(2):
        bench.about("start_failed", "x", bench.where()["x"])
    bench.machine("D")
    bench.at(99)
    assert "failed to start on 2 machines" in bench.stranded()["x"]
    bench.at(100)
    assert list(bench.where()) == ["x"]


@pytest.mark.parametrize("is_placed_again", [False, True])
@pytest.mark.parametrize("days", [0, 8])
def test_a_cancel_finds_a_vm_that_was_stranded_however_old_its_create(is_placed_again, days):
    bench = stranded()
    if is_placed_again:
        bench.machine("C")
    bench.at(10 + days * DAY)
    assert [one.vm_id for one in bench.request("cancel", cancels="first").vms] == ["db"]
    bench.machine("D")
    assert list(bench.where()) == ["other"]


@pytest.mark.parametrize(("patience", "lost_at"), [(10, 100), (500, 500), ("null", None)])
def test_a_longer_failover_wait_lifts_deadlines_and_a_shorter_one_costs_no_vm(patience, lost_at):
    bench = Bench(A=4)
    bench.settings(failover_wait_seconds=100)
    bench.create(vm("x"))
    bench.inventory("fenced", "A")
    bench.at(50)
    bench.settings(failover_wait_seconds=patience)
    assert (bench.allocator.next_deadline, list(bench.stranded())) == (lost_at, ["x"])


def test_a_vm_prefers_its_own_machine_to_the_room_of_its_victim():
    bench = Bench(A=8, B=8)
    bench.settings(confirm_release=True)
    bench.create(vm("db", 8), proposed=["A"])
    bench.create(vm("spot", 8), priority=-1)
    bench.inventory("fenced", "A")
    bench.inventory("cordon", "A")
    bench.about("stopped", "db", "A")
    stopped = InventoryChange("stopped", machine_id="B", vm=VmRef("t", "spot", 0))
    bench.send(stopped, InventoryChange("enable", machine_id="A"))
    assert bench.where() == {"db": "A"}
