"""Moves in flight, and the drains that start them."""

import pytest

from schemas.model import Group
from tests.allocator.bench import Bench, size, vm


@pytest.fixture
def moving():
    """x is on its way from A to B."""
    bench = Bench(A=4)
    bench.create(vm("x", 4, 1, Group("g", "apart")))
    bench.machine("B", 4)
    assert bench.about("move", "x", "B").outcome == "applied"
    return bench


@pytest.mark.parametrize(
    ("op", "sender", "cause", "home"),
    [
        ("started", "B", "moved", "B"),
        ("start_failed", "B", "returned", "A"),
        ("start_failed", "A", "returned", "A"),
        ("cancel_move", "", "returned", "A"),
    ],
)
def test_a_move_holds_both_ends_until_it_is_settled(moving, op, sender, cause, home):
    assert (moving.free_cores("A"), moving.free_cores("B")) == (0, 0)
    moving.about(op, "x", sender)
    last, other = moving.changes[-1], "AB".replace(home, "")
    assert (last.cause, last.machine_id, last.previous_machine_id) == (cause, home, other)
    assert (moving.free_cores(home), moving.free_cores(other)) == (0, 4)


def test_a_moving_vm_keeps_its_group_off_both_ends(moving):
    sibling = vm("y", 0, 1, Group("g", "apart"))
    assert moving.create(sibling).code == "apart"
    moving.confirm_moves()
    assert moving.create(sibling).vms[0].machine_id == "A"


def test_what_a_move_in_flight_forbids(moving):
    assert moving.request("resize", vm("x", 2)).code == "vm_moving"
    assert moving.about("move", "x").code == "vm_moving"
    assert moving.about("started", "x", "A").code == "stale"
    assert moving.inventory("remove", "A").code == "machine_in_use"
    moving.inventory("unreachable", "B")
    assert moving.about("cancel_move", "x").code == "unreachable"


@pytest.mark.parametrize(
    ("fenced", "cause", "home"), [("A", "restarted", "B"), ("B", "returned", "A")]
)
def test_a_move_that_loses_one_end_settles_at_the_other(moving, fenced, cause, home):
    moving.inventory("fenced", fenced)
    assert (moving.changes[-1].cause, moving.where()) == (cause, {"x": home})
    moving.inventory("enable", fenced)
    assert moving.orders == [(fenced, "x")] and moving.free_cores(fenced) == 4


def test_a_move_that_loses_both_ends_is_placed_anew(moving):
    moving.machine("C")
    moving.settings(failover_hold_percent=100)
    moving.inventory("fenced", "A", "B")
    assert moving.where() == {"x": "C"} and not moving.zone.remnants.sources


def test_a_cancelled_resize_gets_its_old_size_back():
    bench = Bench(A=4)
    bench.create(vm("x", 4))
    bench.machine("B")
    bench.request("resize", vm("x", 8), allow_move=True)
    bench.about("cancel_move", "x")
    assert bench.zone.vms["t/x"].vm.size == size(4, 1) and bench.free_cores("B") == 8


def test_an_operators_move_bypasses_no_check():
    bench = Bench(A=8)
    bench.create(vm("x", 4), vm("fixed", migratable=False), vm("pinned", machine_id="A"))
    assert bench.about("move", "x").code == "no_other_machine"
    bench.machine("B", 2)
    codes = [bench.about("move", name, "B").code for name in ("x", "fixed", "pinned", "none")]
    assert codes == ["enough_resources", "not_migratable", "pinned", "unknown_vm"]
    assert bench.about("move", "x", "nowhere").code == "unknown_machine"


@pytest.mark.parametrize(
    ("setting", "limit", "groups"),
    [("moves_per_machine", 2, ()), ("moves_per_zone", 3, ()), ("moves_per_group", 2, ("g",))],
)
def test_a_drain_keeps_within_each_limit_and_finishes(setting, limit, groups):
    bench = Bench(A=8)
    bench.settings(**{"moves_per_machine": 9, "moves_per_group": 9, setting: limit})
    soft = [Group(name, "apart", hard=False) for name in groups]
    bench.create(*(vm(f"v{n}", 1, 1, *soft) for n in range(7)))
    bench.machine("B")
    bench.inventory("drain", "A")
    in_flight = []
    while moving := bench.moving():
        in_flight.append(len(moving))
        assert bench.zone.statuses["A"].leaving == len(moving)
        bench.about("started", *next(iter(moving.items())))
    assert in_flight[0] == max(in_flight) == limit and set(bench.where().values()) == {"B"}
    status = bench.zone.statuses["A"]
    assert (status.vms, status.leaving, status.stuck) == (0, 0, 0)


def test_a_drain_says_what_is_left_and_goes_on_when_room_appears():
    bench = Bench(A=8, B=8)
    bench.create(vm("blocker", 8, machine_id="B"))
    bench.create(vm("x", 4), vm("fixed", migratable=False))
    bench.inventory("drain", "A")
    left = {left.vm_id: left.code for left in bench.zone.statuses["A"].left}
    assert left == {"x": "enough_resources", "fixed": "not_migratable"}
    bench.delete("blocker")
    assert bench.moving() == {"x": "B"}
    assert [left.vm_id for left in bench.zone.statuses["A"].left] == ["fixed"]


def test_a_drain_gives_up_on_a_vm_whose_moves_fail_until_it_is_asked_again():
    bench = Bench(A=8)
    bench.create(vm("x"))
    for name in "BCDE":
        bench.machine(name)
    bench.inventory("drain", "A")
    tried = []
    while moving := bench.moving():
        tried.append(moving["x"])
        bench.about("start_failed", "x", "A")
    assert tried == ["B", "C", "D"] and bench.zone.statuses["A"].left[0].code == "move_failed"
    bench.inventory("drain", "A")
    assert bench.moving() == {"x": "B"}


@pytest.mark.parametrize(("rack", "at_once"), [("r1", 1), ("r2", 3)])
def test_a_together_group_moves_at_once_only_if_it_must_leave_its_domain(rack, at_once):
    bench, group = Bench(), Group("g", "together", "rack")
    bench.machine("A", rack="r1")
    bench.create(*(vm(name, 2, 1, group) for name in "xyz"))
    bench.machine("B", rack=rack)
    bench.inventory("drain", "A")
    assert len(bench.moving()) == at_once
    while bench.moving():
        bench.confirm_moves()
    assert bench.where() == dict.fromkeys("xyz", "B")


def test_enabling_a_machine_ends_its_drain():
    bench = Bench(A=8, B=8)
    bench.create(*(vm(f"v{n}") for n in range(4)))
    bench.inventory("drain", "A")
    bench.inventory("enable", "A")
    bench.confirm_moves()
    assert sorted(bench.where().values()) == ["A", "A", "B", "B"] and not bench.zone.statuses
