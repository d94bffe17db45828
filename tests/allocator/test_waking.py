"""What the allocator must look at again, and what it must not forget."""

from allocator.reconcile import Allocator
from tests.allocator.bench import Bench, vm
from tests.allocator.playing import Stored


def with_a_stuck_drain(*on_b, priority=0):
    """The VM `stuck` has all 4 cores of a, which drains. The others fill b, at priority 0."""
    bench = Bench(a=4, b=8)
    bench.settings(evictable_below=1)
    bench.create(*on_b, proposed=["b"] * len(on_b))
    bench.create(vm("stuck", 4), priority=priority)
    bench.inventory("drain", "a")
    assert [left.vm_id for left in bench.zone.statuses["a"].left] == ["stuck"]
    return bench


def test_turning_confirm_release_off_keeps_the_id_of_a_vm_on_an_unreachable_machine():
    bench = Bench(a=8, b=8)
    bench.settings(confirm_release=True)
    bench.create(vm("v"), proposed=["a"])
    bench.delete("v")
    bench.inventory("unreachable", "a")
    bench.settings(confirm_release=False)
    assert bench.create(vm("v")).code == "vm_stopping"
    bench.inventory("enable", "a")
    assert bench.create(vm("v")).outcome == "placed"


def test_room_that_a_waiter_frees_at_the_end_of_a_batch_is_work_for_a_drain():
    bench = with_a_stuck_drain(vm("victim", 8))
    bench.create(vm("urgent", 2, requires=("ssd",)), priority=1, wait_seconds=60)
    bench.machine("b", 8, labels=("ssd",))
    assert bench.where() == {"stuck": "a", "urgent": "b"} and bench.allocator.has_work
    bench.commit()
    assert bench.moving() == {"stuck": "b"}


def test_a_drain_takes_freed_room_that_is_held_for_a_lower_priority():
    bench = with_a_stuck_drain(vm("x", 4), vm("y", 4), priority=1)
    bench.create(vm("large", 8), wait_seconds=60)
    bench.delete("x")
    assert bench.moving() == {"stuck": "b"}


def test_a_drain_takes_the_room_of_a_request_that_gave_up_on_a_host():
    bench = with_a_stuck_drain(vm("x", 4), vm("y", 4))
    bench.settings(confirm_release=True)
    bench.create(vm("urgent", 8), priority=1)
    bench.about("stopped", "x", "b")
    assert bench.moving() == {}
    bench.at(1000)
    assert bench.moving() == {"stuck": "b"}


def test_a_longer_hold_window_counts_earlier_fences_with_or_without_a_restart():
    for restarts in (False, True):
        bench = Bench(**dict.fromkeys("abcd", 8))
        bench.settings(failover_hold_percent=50, failover_hold_seconds=10)
        bench.create(vm("v"), proposed=["c"])
        bench.inventory("fenced", "a")
        bench.at(100)
        bench.inventory("fenced", "b")
        bench.settings(failover_hold_seconds=600)
        if restarts:
            bench.allocator = Allocator(bench.zone)
        bench.inventory("fenced", "c")
        assert bench.zone.statuses.held == {"c"}


def test_a_copy_that_uses_a_resource_which_the_zone_has_lost_leaks_no_room():
    bench = Bench()
    stored = Stored(bench.zone)
    bench.settings(confirm_release=True)
    bench.machine("a", 8, gpu=1)
    bench.create(vm("v", 2, gpu=1))
    bench.inventory("fenced", "a")
    bench.machine("a", 8)
    bench = Bench(zone=stored.restore(bench.zone))
    bench.inventory("enable", "a")
    assert bench.free_cores("a") == 6
    bench.machine("b", 8, gpu=1)
    bench.about("stopped", "v", "a")
    assert bench.free_cores("a") == 8
