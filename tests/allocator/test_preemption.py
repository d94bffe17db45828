import pytest
from msgspec.structs import replace

from allocator.preempting import obstacles
from schemas.model import Group, Quota
from tests.allocator.bench import Bench, size, vm


def filled(**machines):
    """Each machine is exactly full of VMs, given as (cores, priority)."""
    bench = Bench(**{name: sum(cpu for cpu, _ in vms) for name, vms in machines.items()})
    bench.settings(evictable_below=9)
    for name, vms in machines.items():
        for n, (cpu, priority) in enumerate(vms):
            bench.create(vm(f"{name}{n}", cpu, machine_id=name), priority=priority)
    return bench


def victims(bench):
    return [e for e in bench.batch.events if getattr(e, "cause", "") == "preempted"]


def test_nothing_is_evicted_while_anything_fits():
    bench = filled(A=[(4, 0)])
    bench.machine("B", 4)
    assert bench.create(vm("x", 4), priority=9).vms[0].machine_id == "B"
    assert not victims(bench)


def test_lowest_priority_comes_before_fewest_victims():
    bench = filled(A=[(4, 1)], B=[(1, 0)] * 4, C=[(2, 0), (2, 0)])
    bench.create(vm("x", 4), priority=2, request_id="urgent")
    assert sorted(victim.vm.vm_id for victim in victims(bench)) == ["C0", "C1"]


def test_nothing_is_evicted_for_a_request_that_still_fails():
    bench = filled(A=[(4, 0)], B=[(4, 5)])
    assert bench.create(vm("x", 4), vm("y", 4), priority=5).outcome == "rejected"
    assert (len(bench.where()), bench.free_cores("A")) == (2, 0)


def test_a_together_request_evicts_where_all_of_it_fits():
    bench, group = filled(A=[(2, 0), (2, 9)], B=[(2, 1), (2, 1)]), Group("g", "together")
    decision = bench.create(vm("x", 2, 1, group), vm("y", 2, 1, group), priority=5)
    assert [placed.machine_id for placed in decision.vms] == ["B", "B"]
    assert "A0" in bench.where()


def evicted(bench):
    return [change.vm.vm_id for change in bench.changes if change.cause == "preempted"]


def spot(bench, *vms, priority=-1, **fields):
    assert bench.create(*vms, priority=priority, **fields).outcome == "placed"


def comes_back(name, cpu, **needs):
    return replace(vm(name, cpu, **needs), requeue=True)


def test_one_wide_victim_serves_a_whole_gang():
    bench = filled(A=[(3, -1)], B=[(6, -1)])
    assert bench.create(vm("x", 3), vm("y", 3)).outcome == "placed"
    assert evicted(bench) == ["B0"]


def test_a_lone_vm_goes_before_a_younger_member_of_a_gang():
    bench = Bench(A=4, B=4, C=4)
    spot(bench, vm("lone", 4))
    bench.at(50)
    spot(bench, vm("rank-0", 4), vm("rank-1", 4))
    bench.create(vm("x", 4))
    assert evicted(bench) == ["lone"]


@pytest.mark.parametrize("homes", ["AB", "BA"])
def test_the_vm_that_has_done_least_work_goes_first(homes):
    bench = Bench(A=4, B=4)
    spot(bench, vm("veteran", 4, machine_id=homes[0]))
    bench.at(3600)
    spot(bench, vm("novice", 4, machine_id=homes[1]))
    bench.create(vm("x", 4))
    assert evicted(bench) == ["novice"]


def test_a_member_that_blocks_a_group_rule_is_evicted_though_there_is_room():
    bench, group = Bench(A=64, B=64), Group("replicas", "apart")
    spot(bench, vm("cheap", 1, 1, group), priority=-5)
    spot(bench, vm("dear", 1, 1, group))
    assert bench.create(vm("x", 1, 1, group)).outcome == "placed"
    assert evicted(bench) == ["cheap"]


@pytest.mark.parametrize("state", ["unreachable", "fenced"])
def test_a_member_that_cannot_be_stopped_is_no_victim_until_its_machine_is_back(state):
    bench, group = Bench(), Group("replicas", "apart", "rack")
    for name in "AB":
        bench.machine(name, rack="r")
    spot(bench, vm("peer", 1, 1, group, machine_id="A", on_failure="stay"))
    bench.inventory(state, "A")
    assert bench.create(vm("x", 1, 1, group), wait_seconds=60) is None
    bench.inventory("cordon", "A")
    assert bench.where() == {"x": "B"}


def test_a_failover_evicts_a_member_that_blocks_its_group_rule():
    bench, group = Bench(A=8, B=8), Group("replicas", "apart")
    bench.create(vm("x", 1, 1, group), proposed=["A"])
    spot(bench, vm("peer", 1, 1, group))
    bench.inventory("fenced", "A")
    assert bench.where() == {"x": "B"}


@pytest.mark.parametrize("confirm_release", [False, True])
def test_a_tenant_at_its_quota_gives_up_its_own_spot_vm_and_nobody_elses(confirm_release):
    bench = Bench(A=64)
    bench.settings(confirm_release=confirm_release)
    bench.config("put_quota", quota=Quota("t", cpu_millis=6000))
    spot(bench, vm("stranger", 6), tenant="u", priority=-9)
    spot(bench, vm("own", 6))
    assert bench.create(vm("vast", 7)).code == "quota"
    assert bench.create(vm("x", 6)).outcome == "placed"
    assert evicted(bench) == ["own"]


def test_a_victim_that_asks_to_come_back_runs_again_where_there_is_room():
    bench = Bench(A=4, B=4)
    spot(bench, comes_back("batch", 4), proposed=["A"], request_id="first")
    bench.create(vm("x", 4, machine_id="A"))
    assert bench.where() == {"x": "A", "batch": "B"}
    assert bench.causes("batch") == ["placed", "preempted", "placed"]
    bench.request("cancel", cancels="first")
    assert bench.where() == {"x": "A"}


def test_a_victim_comes_back_only_once_its_old_copy_has_stopped():
    bench = Bench(A=4, B=4)
    bench.settings(confirm_release=True)
    spot(bench, comes_back("batch", 4), proposed=["A"])
    bench.create(vm("x", 4, machine_id="A"))
    assert bench.where() == {}
    bench.about("stopped", "batch", "A")
    assert bench.where() == {"x": "A", "batch": "B"}


def test_a_victim_waits_outside_its_quota_until_it_fits_it_again():
    bench = Bench(A=64, B=64)
    bench.config("put_quota", quota=Quota("t", cpu_millis=4000))
    spot(bench, comes_back("batch", 4))
    bench.create(vm("x", 3))
    assert bench.create(vm("y", 1)).outcome == "placed"
    bench.delete("x")
    assert list(bench.where()) == ["y"]
    bench.delete("y")
    assert list(bench.where()) == ["batch"]


def test_deleting_a_victim_that_waits_ends_it_for_good():
    bench = Bench(A=4)
    spot(bench, comes_back("batch", 4))
    bench.create(vm("x", 4))
    assert bench.delete("batch").outcome == "released"
    bench.delete("x")
    assert bench.where() == {}


def test_a_gang_over_its_quota_costs_few_searches_among_its_tenants_vms(monkeypatch):
    bench, searches = Bench(**{f"m{n}": 12 for n in range(10)}), []
    for number in range(40):
        spot(bench, vm(f"batch{number}", 1 + number % 3, 1 + number % 7))
    bench.config("put_quota", quota=Quota("t", cpu_millis=60_000))
    covers = obstacles.covers
    monkeypatch.setattr(obstacles, "covers", lambda *terms: searches.append(1) or covers(*terms))
    assert bench.create(*(vm(f"x{n}", 8) for n in range(4))).outcome == "placed"
    assert bench.zone.cpu_allocated <= 60_000
    assert 0 < len(searches) <= 32


@pytest.mark.parametrize("groups", [(), (Group("g", "domains", "rack", fault_domain="a"),)])
def test_the_work_for_a_gang_grows_with_its_size_and_not_with_the_square(groups):
    def changes_for(count):
        bench, others = Bench(), [replace(group, fault_domain="b") for group in groups]
        for number in range(count // 2):
            bench.machine(f"m{number}", 8, 8, numa_nodes=(size(4, 4),) * 2)
        spot(bench, *(vm(f"s{n}", 2, 1, *others, numa_nodes=1) for n in range(2 * count)))
        before = bench.zone.table.changes_on_trial
        gang = (vm(f"x{n}", 4, 1, *groups, numa_nodes=1) for n in range(count))
        assert bench.create(*gang).outcome == "placed"
        assert len(victims(bench)) == 2 * count
        return bench.zone.table.changes_on_trial - before

    assert changes_for(120) < 5 * changes_for(40)
