"""Which waiters hold room, where, and who else may use it."""

import pytest
from msgspec.structs import replace

from allocator.waiting import holding
from tests.allocator.bench import Bench, vm


def lasting(seconds, *terms, **needs):
    return replace(vm(*terms, **needs), lifetime_seconds=seconds)


def held(bench):
    waiters = bench.zone.waitlist.in_order
    return {w.request.vms[0].vm_id: [hold.machine_id for hold in w.holds] for w in waiters}


def with_room_held():
    """Half of A is free, and held for `big` until 1,000."""
    bench = Bench(A=8)
    bench.create(vm("old", 4))
    bench.create(vm("big", 8), wait_seconds=1000)
    return bench


def test_no_room_is_held_where_hinted_vms_outlast_the_deadline():
    bench = Bench(A=8, B=8)
    bench.create(lasting(5000, "near", 1, machine_id="A"))
    bench.create(lasting(500, "far", 7, machine_id="B"))
    bench.create(vm("patient", 8), wait_seconds=1000)
    bench.create(vm("hasty", 8), wait_seconds=100)
    assert held(bench) == {"patient": ["B"], "hasty": []}
    assert bench.create(vm("small", 7)).outcome == "placed"


@pytest.mark.parametrize(
    ("hints", "outcome"),
    [([899], "placed"), ([900], "rejected"), ([None], "rejected"), ([10, None], "rejected")],
)
def test_vms_that_are_to_end_before_the_deadline_may_use_held_room(hints, outcome):
    bench = with_room_held()
    bench.at(100)
    vms = [lasting(hint, f"v{n}") for n, hint in enumerate(hints)]
    assert bench.create(*vms).outcome == outcome


def test_a_brief_waiter_borrows_held_room_as_soon_as_it_is_freed():
    bench = with_room_held()
    bench.create(lasting(10, "first", 4))
    bench.create(vm("endless", 4), wait_seconds=100)
    bench.create(lasting(10, "brief", 4), wait_seconds=100)
    bench.delete("first")
    assert bench.where().keys() == {"old", "brief"}


@pytest.mark.parametrize(("priority", "cause"), [(0, "restarted"), (-1, "stranded")])
def test_a_failover_takes_room_that_is_held_at_its_own_priority_but_not_above(priority, cause):
    bench = with_room_held()
    bench.machine("B", 4)
    bench.create(vm("x", 4), priority=priority)
    bench.inventory("fenced", "B")
    assert bench.causes("x") == ["placed", cause]


def test_only_the_first_waiters_with_a_chance_hold_room(monkeypatch):
    monkeypatch.setattr(holding, "MOST_HOLDERS", 2)
    bench = Bench(A=8, B=8, C=8)
    bench.create(*(vm(f"old{n}", 5) for n in range(3)))
    bench.create(vm("hopeless", 9), wait_seconds=100)
    for name in "xyz":
        bench.create(vm(name, 8), wait_seconds=100)
    assert [name for name, machines in held(bench).items() if machines] == ["x", "y"]
    bench.delete("x")
    assert [name for name, machines in held(bench).items() if machines] == ["y", "z"]
