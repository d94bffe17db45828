from schemas.inputs import Request
from schemas.model import Group, Vm
from tests.allocator.bench import Bench, vm


def full():
    bench = Bench(A=4)
    bench.create(vm("old", 4), priority=9)
    return bench


def test_waiters_are_served_by_priority_and_then_by_age():
    bench, served = full(), ["old"]
    for name, priority in (("early", 0), ("late", 0), ("urgent", 1)):
        bench.create(vm(name, 4), wait_seconds=60, priority=priority)
    for _ in range(3):
        bench.delete(served[-1])
        served += bench.where()
    assert served == ["old", "urgent", "early", "late"]


def test_a_newcomer_in_the_same_batch_does_not_jump_the_queue():
    bench = full()
    bench.create(vm("waiter", 4), wait_seconds=60)
    bench.send(
        Request("delete", "", "t", (Vm("old"),)), Request("create", "", "t", (vm("new", 4),))
    )
    assert list(bench.where()) == ["waiter"]


def test_at_the_deadline_it_is_rejected_with_the_cause_and_its_room_is_free_again():
    bench = Bench(A=4)
    bench.create(vm("old", 2))
    bench.create(vm("big", 4), wait_seconds=60, request_id="r")
    assert "held for waiting requests" in bench.create(vm("small")).reason
    bench.at(59)
    assert "t/r" not in bench.decisions
    bench.at(60)
    assert bench.decisions["t/r"].reason.endswith("the most on offer is 2; waited 60 s")
    assert bench.create(vm("small")).outcome == "placed"


def test_a_higher_priority_may_take_held_room():
    bench = Bench(A=4)
    bench.create(vm("old", 2), priority=9)
    bench.create(vm("big", 4), wait_seconds=60)
    assert bench.create(vm("urgent"), priority=1).outcome == "placed"


def test_a_new_machine_or_a_departing_peer_wakes_a_waiter():
    bench, group = Bench(), Group("g", "apart", "rack")
    bench.create(vm("x", 1, 1, group), wait_seconds=60)
    bench.machine("A", rack="r")
    bench.machine("B", rack="r")
    bench.create(vm("y", 1, 1, group, machine_id="B"), wait_seconds=60)
    assert bench.where() == {"x": "A"}
    bench.delete("x")
    assert bench.where() == {"y": "B"}


def test_cancel_works_before_during_and_after():
    bench = Bench(A=4)
    bench.request("cancel", cancels="before")
    assert bench.create(vm("x"), request_id="before").outcome == "cancelled"
    bench.create(vm("y", 3), request_id="after")
    bench.create(vm("z", 4), request_id="during", wait_seconds=60)
    bench.request("cancel", cancels="during")
    assert bench.decisions["t/during"].outcome == "cancelled"
    assert bench.request("cancel", cancels="after").vms[0].vm_id == "y"
    assert (bench.where(), bench.free_cores("A")) == ({}, 4)


def test_cancel_spares_a_later_vm_of_the_same_name():
    bench = Bench(A=4)
    bench.create(vm("x"), request_id="first")
    bench.delete("x")
    bench.create(vm("x"))
    bench.request("cancel", cancels="first")
    assert list(bench.where()) == ["x"]


def test_deleting_a_vm_that_waits_ends_the_wait():
    bench = full()
    bench.create(vm("x"), wait_seconds=60, request_id="r")
    assert bench.create(vm("x")).code == "vm_exists"
    bench.delete("x")
    bench.delete("old")
    assert (bench.decisions["t/r"].outcome, bench.where()) == ("cancelled", {})


def test_a_vm_that_never_ends_on_the_held_machine_does_not_starve_the_waiter():
    bench = Bench(A=4, B=4)
    bench.create(vm("for-ever", machine_id="A"))
    bench.create(*(vm(f"v{n}", machine_id="B") for n in range(4)))
    bench.create(vm("big", 4), wait_seconds=100)
    for now in range(90):
        bench.at(now)
        bench.delete(f"v{now}")
        bench.create(vm(f"v{now + 4}"))
    assert bench.where()["big"] == "B"
