import pytest

from schemas.inputs import InventoryChange, Request
from schemas.model import Group
from tests.allocator.bench import Bench, vm


def fleet(count, cores=8, **options):
    return Bench(**options, **{f"m{n}": cores for n in range(count)})


def one_vm_on_each(bench, count):
    bench.create(*(vm(f"v{n}", 5) for n in range(count)))
    assert bench.where() == {f"v{n}": f"m{n}" for n in range(count)}


def test_the_vms_of_an_unreachable_machine_stay_and_nothing_moves_them():
    bench = Bench(A=4)
    bench.create(vm("x", 4))
    bench.machine("B")
    bench.inventory("unreachable", "A")
    assert bench.about("move", "x", "B").code == "unreachable"
    assert bench.request("resize", vm("x", 6), allow_move=True).code == "unreachable"
    assert bench.where() == {"x": "A"}


def test_the_highest_priority_gets_the_last_room():
    bench = Bench(A=8)
    bench.create(vm("low", 4))
    bench.create(vm("high", 4), priority=5)
    bench.machine("B", 4)
    bench.inventory("fenced", "A")
    assert [(c.vm.vm_id, c.cause) for c in bench.changes[2:]] == [
        ("high", "restarted"),
        ("low", "stranded"),
    ]


@pytest.mark.parametrize(
    ("on_failure", "where", "cause"),
    [("restart", "B", "restarted"), ("wait", "B", "restarted"), ("stay", "A", "placed")],
)
def test_on_failure_with_room(on_failure, where, cause):
    bench = Bench(A=8, B=8)
    bench.create(vm("x", on_failure=on_failure), vm("y", on_failure="lose"))
    bench.inventory("fenced", "A")
    assert bench.where() == {"x": where} and bench.zone.vms["t/x"].cause == cause


def test_a_vm_that_asked_to_wait_is_placed_when_room_comes():
    bench = Bench(A=8, B=8)
    bench.create(vm("x", 8, on_failure="wait"), vm("other", 8))
    bench.inventory("fenced", "A")
    stranded = bench.changes[-1]
    assert stranded.cause == "stranded" and bench.create(vm("x")).code == "vm_exists"
    bench.delete("other")
    assert bench.where() == {"x": "B"}
    assert bench.decisions[f"t/failover@{stranded.generation}"].outcome == "placed"


def test_a_waiting_vm_does_not_start_while_its_old_host_is_back_and_silent():
    bench = Bench(A=8)
    bench.settings(confirm_release=True)
    bench.create(vm("x", 4, on_failure="wait"))
    bench.inventory("fenced", "A")
    bench.inventory("cordon", "A")
    bench.machine("B")
    assert bench.where() == {}
    bench.about("stopped", "x", "A")
    assert bench.where() == {"x": "B"}


def test_a_together_group_fails_over_whole_however_small_the_step():
    bench, group = Bench(step=1, A=8), Group("g", "together")
    bench.create(*(vm(name, 2, 1, group) for name in "xyz"))
    bench.machine("B")
    bench.inventory("fenced", "A")
    assert bench.where() == dict.fromkeys("xyz", "B")


def test_requests_are_answered_between_the_steps_of_a_failover():
    bench = Bench(step=2, A=8)
    for priority in range(6):
        bench.create(vm(f"v{priority}"), priority=priority)
    bench.machine("B")
    new = Request("create", "new", "t", (vm("new"),))
    assert bench.send(InventoryChange("fenced", machine_id="A"), new).outcome == "placed"
    while bench.allocator.has_work:
        bench.commit()
    order = [change.vm.vm_id for change in bench.changes[6:]]
    assert order == ["v5", "v4", "new", "v3", "v2", "v1", "v0"]


def test_a_new_leader_finishes_a_failover():
    bench = Bench(step=1, A=8)
    bench.create(vm("x"), vm("y"), vm("z"))
    bench.machine("B")
    bench.inventory("fenced", "A")
    successor = Bench(zone=bench.zone)
    successor.commit()
    assert successor.where() == dict.fromkeys("xyz", "B")


def test_a_mass_fence_is_held_until_it_is_confirmed():
    bench = fleet(20)
    one_vm_on_each(bench, 5)
    bench.inventory("fenced", "m0", "m1", "m2")
    bench.at(10_000)
    bench.inventory("fenced", "m3")
    assert bench.zone.statuses.held == {"m0", "m1", "m2", "m3"} and len(bench.changes) == 5
    bench.inventory("confirm_failover", "m1")
    assert [change.vm.vm_id for change in bench.changes[5:]] == ["v1"]
    bench.inventory("confirm_failover", "")
    assert not {"m0", "m1", "m2", "m3"} & set(bench.where().values())
    assert len(bench.where()) == 5 and not bench.zone.statuses.held


@pytest.mark.parametrize(("pause", "held"), [(100, {"m2"}), (400, set())])
def test_only_fences_that_are_close_in_time_count_together(pause, held):
    bench = fleet(20)
    one_vm_on_each(bench, 3)
    for n in range(3):
        bench.at(n * pause)
        bench.inventory("fenced", f"m{n}")
    assert bench.zone.statuses.held == held


def test_a_machine_that_comes_back_while_held_starts_its_vms_again():
    bench = fleet(4)
    one_vm_on_each(bench, 2)
    bench.inventory("fenced", "m0", "m1")
    bench.inventory("enable", "m0")
    last = bench.changes[-1]
    assert (last.cause, last.machine_id, last.previous_machine_id) == ("restarted", "m0", "m0")
    assert not bench.orders


@pytest.mark.parametrize("confirm_release", [False, True])
def test_a_machine_that_comes_back_is_told_what_to_stop(confirm_release):
    bench = Bench(A=8)
    bench.settings(confirm_release=confirm_release)
    bench.create(vm("moves", 2), vm("dies", 2, on_failure="lose"), vm("deleted", 2))
    bench.machine("B")
    bench.inventory("unreachable", "A")
    bench.delete("deleted")
    assert bench.create(vm("deleted")).code == "vm_stopping"
    bench.inventory("fenced", "A")
    assert bench.create(vm("deleted")).outcome == "placed" and not bench.orders
    bench.inventory("cordon", "A")
    assert sorted(bench.orders) == [("A", "deleted"), ("A", "dies"), ("A", "moves")]
    assert bench.free_cores("A") == (2 if confirm_release else 8)


def test_removing_a_fenced_machine_forgets_what_it_had():
    bench = Bench(A=8, B=8)
    bench.create(vm("x"))
    bench.inventory("fenced", "A")
    assert bench.inventory("remove", "A").outcome == "applied"
    bench.machine("A")
    assert not (bench.zone.remnants.by_vm or bench.zone.statuses or bench.orders)
