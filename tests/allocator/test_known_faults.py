"""Faults that other schedulers have shipped. Each test names the report."""

import pytest

from schemas.model import Group
from tests.allocator.bench import Bench, vm

APART = Group("g", "apart")


@pytest.mark.parametrize("change", ["drain", "fenced"])
def test_two_evacuations_at_once_never_put_an_apart_group_on_one_machine(change):  # Nova 1821755
    bench = Bench(A=8, B=8)
    bench.create(vm("x", 1, 1, APART), vm("y", 1, 1, APART))
    bench.machine("C")
    bench.settings(failover_hold_percent=100, moves_per_group=2)
    bench.inventory(change, "A", "B")
    bench.confirm_moves()
    assert list(bench.where().values()).count("C") == 1
    assert len(bench.where()) == (2 if change == "drain" else 1)
    if change == "drain":
        assert [(left.vm_id, left.code) for left in bench.zone.statuses["B"].left] == [
            ("y", "apart")
        ]
    else:
        assert bench.stranded()["y"].startswith("'B' was fenced; apart")


def test_a_resize_does_not_count_the_vm_twice():  # Nova 1790204
    bench = Bench(A=8)
    bench.create(vm("x", 4))
    assert bench.request("resize", vm("x", 6)).outcome == "resized"
    assert bench.free_cores("A") == 2


@pytest.mark.parametrize("confirm_release", [False, True])
@pytest.mark.parametrize("mover", ["operator", "drain", "resize"])
def test_deleting_a_moving_vm_leaves_both_machines_empty(mover, confirm_release):  # Nova 1848343
    bench = Bench(A=4)
    bench.settings(confirm_release=confirm_release)
    bench.create(vm("x", 4))
    bench.machine("B", 8)
    {
        "operator": lambda: bench.about("move", "x", "B"),
        "drain": lambda: bench.inventory("drain", "A"),
        "resize": lambda: bench.request("resize", vm("x", 6), allow_move=True),
    }[mover]()
    move = bench.changes[-1]
    assert move.cause == "moving" and bench.free_cores("A") == 0 and bench.free_cores("B") <= 4
    bench.delete("x")
    assert bench.about("cancel_move", "x", generation=move.generation).code == "stale"
    for machine_id in "AB" if confirm_release else "":
        assert bench.about("stopped", "x", machine_id).outcome == "applied"
    assert (bench.free_cores("A"), bench.free_cores("B")) == (4, 8)
    assert not bench.where() and not bench.zone.remnants.by_machine


@pytest.mark.parametrize("proposed", [(), ("A",), ("B",)])
def test_a_pin_bypasses_no_check(proposed):  # Nova 1713786
    bench = Bench(A=2, B=8)
    decision = bench.create(vm("x", 4, machine_id="A"), proposed=proposed)
    assert (decision.outcome, decision.code) == ("rejected", "enough_resources")
    assert (bench.where(), bench.free_cores("A")) == ({}, 2)


def test_a_refusal_names_the_resource_the_amount_and_the_most_on_offer():  # "No valid host"
    reason = Bench(A=8, B=8).create(vm("x", 16)).reason
    assert reason == "enough_resources: asked for 16 cores; the most on offer is 8"


def test_a_machine_added_again_smaller_is_not_remembered_as_large():  # Kubernetes 63262
    bench = Bench(A=16)
    bench.create(vm("x", 8))
    bench.delete("x")
    bench.inventory("remove", "A")
    bench.machine("A", 4)
    assert bench.create(vm("y", 8), proposed=["A"]).outcome == "rejected"


@pytest.mark.parametrize("proposed", ["A", "gone"])
def test_a_refused_choice_is_made_again_at_once(proposed):  # Nomad 13017
    bench = Bench(A=2, B=8)
    assert bench.create(vm("x", 4), proposed=[proposed]).vms[0].machine_id == "B"
    assert [e.contested for e in bench.batch.events if hasattr(e, "contested")] == [True]


def test_one_eviction_serves_every_vm_that_it_makes_room_for():  # Nomad 27820
    bench = Bench()
    bench.machine("A", gpu=2)
    bench.create(vm("low", gpu=2), priority=-1)
    assert bench.create(vm("a", gpu=1), vm("b", gpu=1), priority=1).outcome == "placed"
    assert [e.cause for e in bench.batch.events if hasattr(e, "cause")] == [
        "preempted",
        "placed",
        "placed",
    ]


def test_small_vms_cannot_starve_a_large_request():  # Volcano 748
    bench = Bench(A=8)
    bench.create(*(vm(f"old{n}") for n in range(8)))
    assert bench.create(vm("big", 8), wait_seconds=600) is None
    for n in range(8):
        assert "big" not in bench.where()
        bench.delete(f"old{n}")
        assert bench.create(vm(f"new{n}")).outcome == "rejected"
    assert bench.where() == {"big": "A"}
