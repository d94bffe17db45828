"""What a zone does with no setting: whom it evicts, when room is free, and where a gang goes."""

from collections import Counter

import pytest

from tests.allocator.bench import Bench, vm


@pytest.mark.parametrize(
    ("settings", "resident", "newcomer", "survivor"),
    [
        ({}, 0, 1000, "old"),
        ({}, -1, 0, "new"),
        ({}, -1, -1, "old"),
        ({"evictable_below": 5}, 4, 5, "new"),
        ({"evictable_below": 5}, 5, 9, "old"),
        ({"evictable_below": -1}, -1, 9, "old"),
    ],
)
def test_only_a_vm_below_evictable_below_is_evicted(settings, resident, newcomer, survivor):
    bench = Bench(A=8)
    bench.settings(**settings)
    bench.create(vm("old", 8), priority=resident)
    bench.create(vm("new", 8), priority=newcomer)
    assert list(bench.where()) == [survivor]


def test_a_spot_vm_is_spared_if_an_ordinary_one_would_have_to_go_too():
    bench = Bench(A=8)
    bench.create(vm("ordinary", 4))
    bench.create(vm("spot", 4), priority=-1)
    assert bench.create(vm("urgent", 8), priority=9).outcome == "rejected"
    assert len(bench.where()) == 2


def test_a_zone_whose_hosts_never_report_frees_room_at_once():
    bench = Bench(A=8, B=8)
    bench.create(vm("x", 8), proposed=["A"])
    bench.about("move", "x", "B")
    bench.confirm_moves()  # as an operator does by hand
    assert bench.about("stopped", "nobody", "A").code == "stale"
    bench.delete("x")
    assert bench.free_cores("B") == 8


@pytest.mark.parametrize("report", ["started", "start_failed"])
def test_once_a_host_has_reported_a_deleted_vm_keeps_its_room_until_it_has_stopped(report):
    bench = Bench(A=8, B=8)
    bench.create(vm("x", 8), proposed=["A"])
    bench.about(report, "x", "A")
    home = bench.delete("x").vms[0].machine_id
    assert bench.free_cores(home) == 0
    bench.about("stopped", "x", home)
    assert bench.free_cores(home) == 8


def test_once_a_host_has_reported_a_victim_gets_notice():
    bench = Bench(A=8)
    bench.create(vm("spot", 8), priority=-1)
    bench.about("started", "spot", "A")
    assert bench.create(vm("new", 8)) is None
    assert [remnant.stop_at for remnant in bench.zone.remnants.on("A")] == [30]


def test_a_report_does_not_overrule_an_operator_who_has_turned_confirm_release_off():
    bench = Bench(A=8)
    bench.settings(confirm_release=False)
    bench.create(vm("x", 8))
    bench.about("started", "x", "A")
    bench.delete("x")
    assert bench.free_cores("A") == 8


def in_racks(racks=5, machines=10):
    bench = Bench()
    for n in range(racks * machines):
        bench.machine(f"r{n // machines}-{n}", 8, rack=f"r{n // machines}")
    return bench


def gang_by_rack(bench, count, cores):
    decision = bench.create(*(vm(f"v{n}", cores) for n in range(count)))
    machines = [placed.machine_id for placed in decision.vms]
    return sorted(Counter(name[:2] for name in machines).values()), len(set(machines))


@pytest.mark.parametrize(
    ("count", "cores", "by_rack", "machines"),
    [(10, 8, [2] * 5, 10), (40, 1, [8] * 5, 5), (8, 1, [8], 1)],
)
def test_a_gang_is_spread_over_racks_but_takes_no_more_machines(count, cores, by_rack, machines):
    assert gang_by_rack(in_racks(), count, cores) == (by_rack, machines)


def test_a_gang_is_spread_over_the_machines_that_are_in_use_anyway():
    bench = in_racks(racks=3)
    for rack in range(3):
        bench.create(vm(f"old{rack}", machine_id=f"r{rack}-{rack * 10}"))
    assert gang_by_rack(bench, 6, 1) == ([2, 2, 2], 3)
    assert len(set(bench.where().values())) == 3
