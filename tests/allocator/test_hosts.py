"""What hosts answer, and the room that is held until they do."""

import pytest

from allocator.engine.cached import CachedEngine
from allocator.engine.full_scan import FullScanEngine
from schemas.inputs import InventoryChange, Request, VmRef
from schemas.model import Window
from tests.allocator.bench import Bench, vm


def fail(bench, vm_id):
    return bench.about("start_failed", vm_id, bench.where()[vm_id])


def test_a_vm_that_fails_to_start_tries_a_bounded_number_of_other_machines():
    bench = Bench(A=8, B=8, C=8, D=8)
    bench.create(vm("x"))
    decisions = [fail(bench, "x") for _ in range(3)]
    assert [(c.cause, c.machine_id) for c in bench.changes[1:]] == [
        ("restarted", "B"),
        ("restarted", "C"),
        ("stranded", ""),
    ]
    assert "failed to start on 3 machines" in decisions[-1].reason
    assert [bench.free_cores(name) for name in "ABCD"] == [8] * 4


@pytest.mark.parametrize("op", ["started", "start_failed", "stopped"])
def test_a_late_repeated_or_foreign_answer_changes_nothing(op):
    bench = Bench(A=8, B=8)
    bench.create(vm("x"))
    old = bench.changes[-1].generation
    bench.about("start_failed", "x", "A", old)
    new, before = bench.changes[-1].generation, len(bench.events)
    for machine_id, generation in [("A", old), ("B", old), ("A", new)]:
        assert bench.about(op, "x", machine_id, generation).code == "stale"
    assert len(bench.events) == before + 3 and bench.where() == {"x": "B"}


@pytest.mark.parametrize("engine", [CachedEngine, FullScanEngine])
@pytest.mark.parametrize("end", ["time", "started", "enable"])
def test_a_machine_that_keeps_failing_is_a_last_resort_for_a_while(engine, end):
    bench = Bench(engine, A=8, B=8)
    bench.config("put_policy", policy="preferences = []")
    for name in "xyz":
        assert bench.create(vm(name)).vms[0].machine_id == "A"
        fail(bench, name)
    assert bench.create(vm("avoids")).vms[0].machine_id == "B"
    assert bench.create(vm("large", 6)).vms[0].machine_id == "A"
    {
        "time": lambda: bench.at(3600),
        "started": lambda: bench.about("started", "large", "A"),
        "enable": lambda: bench.inventory("enable", "A"),
    }[end]()
    assert bench.create(vm("again")).vms[0].machine_id == "A"


def test_a_start_that_fails_by_the_vms_own_fault_counts_against_no_machine():
    bench = Bench(A=8, B=8, C=8)
    bench.create(vm("unlucky", machine_id="A"))
    fail(bench, "unlucky")
    for name in "xyz":
        bench.create(vm(name))
        while host := bench.where().get(name):
            ref = VmRef("t", name, 0)
            bench.send(InventoryChange("start_failed", machine_id=host, vm=ref, vm_at_fault=True))
        assert "failed to start on 3 machines" in bench.stranded()[name]
    assert [bench.zone.statuses.of(name).failed_starts for name in "ABC"] == [1, 0, 0]


def test_new_vms_avoid_a_machine_from_before_its_window_until_the_end():
    bench = Bench(A=8, B=8)
    bench.settings(maintenance_lead_seconds=100)
    bench.send(InventoryChange("maintenance", machine_id="A", windows=(Window(1000, 1200),)))
    chosen = []
    for now in (899, 900, 1199, 1200):
        bench.at(now)
        chosen.append(bench.create(vm("x")).vms[0].machine_id)
        bench.delete("x")
    assert chosen == ["A", "B", "B", "A"] and not bench.zone.statuses


@pytest.fixture
def confirming():
    bench = Bench(A=8)
    bench.settings(confirm_release=True, evictable_below=1)
    return bench


def test_a_deleted_vm_keeps_its_room_and_its_id_until_its_host_answers(confirming):
    bench = confirming
    bench.create(vm("x", 6))
    bench.delete("x")
    assert "held for unconfirmed" in bench.create(vm("y", 6)).reason
    assert bench.create(vm("x")).code == "vm_stopping"
    assert bench.inventory("remove", "A").code == "machine_in_use"
    assert bench.create(vm("x", 8), wait_seconds=60, request_id="again") is None
    bench.about("stopped", "x", "A", bench.changes[-1].generation)
    assert bench.decisions["t/again"].outcome == "placed"


def test_turning_confirm_release_off_frees_what_it_held(confirming):
    confirming.create(vm("x", 6))
    confirming.delete("x")
    confirming.settings(confirm_release=False)
    assert confirming.free_cores("A") == 8


def test_victims_get_notice_and_their_room_is_kept_for_the_request(confirming):
    bench = confirming
    bench.create(vm("a", 4), vm("b", 4))
    bench.at(100)
    assert bench.create(vm("urgent", 8), priority=9, request_id="urgent") is None
    assert [r.stop_at for r in bench.zone.remnants.on("A")] == [130, 130]
    bench.about("stopped", "a", "A")
    assert bench.create(vm("small")).outcome == "rejected" and not bench.where()
    bench.about("stopped", "b", "A")
    assert bench.where() == {"urgent": "A"} and bench.decisions["t/urgent"].outcome == "placed"


def test_nobody_is_preempted_if_room_that_is_being_freed_will_do(confirming):
    bench = confirming
    bench.create(vm("goes", 4), vm("stays", 4))
    bench.delete("goes")
    bench.create(vm("urgent", 4), priority=9)
    bench.about("stopped", "goes", "A")
    assert bench.where() == {"stays": "A", "urgent": "A"}


def test_two_requests_do_not_count_on_the_same_victim(confirming):
    bench = confirming
    bench.create(vm("a", 4), vm("b", 4))
    bench.send(*(Request("create", name, "t", (vm(name, 4),), 9) for name in ("u1", "u2")))
    for name in "ab":
        bench.about("stopped", name, "A")
    assert bench.where() == {"u1": "A", "u2": "A"}


def test_a_silent_host_costs_one_rejection_and_no_further_victims(confirming):
    bench = confirming
    bench.machine("B")
    bench.create(vm("a", 8), vm("b", 8))
    bench.create(vm("urgent", 8), priority=9, request_id="urgent")
    bench.at(149)
    assert "t/urgent" not in bench.decisions
    bench.at(150)
    assert bench.decisions["t/urgent"].code == "stop_unconfirmed" and len(bench.where()) == 1
