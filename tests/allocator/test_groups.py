from collections import Counter

import pytest

from schemas.model import Group
from tests.allocator.bench import Bench, vm


def two_of_each(cpu=8):
    """Two datacenters of two clusters of two racks of two machines, named by their path."""
    bench = Bench()
    for n in range(16):
        path = f"{n:04b}"
        bench.machine(path, cpu, datacenter=path[0], cluster=path[:2], rack=path[2])
    return bench


LEVELS = [("zone", 0), ("datacenter", 1), ("cluster", 2), ("rack", 3), ("machine", 4)]


def spread_of(bench, depth):
    return Counter(machine[:depth] for machine in bench.where().values())


@pytest.mark.parametrize(("scope", "depth"), LEVELS)
def test_apart_fills_each_domain_once_and_is_private_to_its_tenant(scope, depth):
    bench, group = two_of_each(), Group("g", "apart", scope)
    codes = [bench.create(vm(f"v{n}", 1, 1, group)).code for n in range(2**depth + 1)]
    assert codes == [""] * 2**depth + ["apart"]
    assert set(spread_of(bench, depth).values()) == {1}
    assert bench.create(vm("other", 1, 1, group), tenant="u").outcome == "placed"


@pytest.mark.parametrize(("scope", "depth"), LEVELS)
@pytest.mark.parametrize("hard", [True, False])
def test_together_stays_in_one_domain_and_gives_way_only_if_preferred(scope, depth, hard):
    bench, group, room = two_of_each(), Group("g", "together", scope, hard), 16 // 2**depth
    for n in range(room):
        bench.create(vm(f"v{n}", 8, 1, group))
    assert list(spread_of(bench, depth).values()) == [room]
    assert (bench.create(vm("more", 8, 1, group)).outcome == "placed") == (not hard and depth > 0)


@pytest.mark.parametrize("rule", ["spread", "apart"])
def test_preferred_apart_and_hard_spread_keep_counts_even(rule):
    bench, group = two_of_each(), Group("g", rule, "cluster", hard=rule == "spread")
    for n in range(12):
        bench.create(vm(f"v{n}", 1, 1, group))
    assert list(spread_of(bench, 2).values()) == [3] * 4


def test_spread_refuses_past_its_skew_but_ignores_domains_that_could_never_serve():
    bench, group = Bench(A=8, B=1), Group("g", "spread", max_skew=2)
    codes = [bench.create(vm(f"v{n}", 1, 1, group)).code for n in range(5)]
    assert codes == ["", "", "", "", "enough_resources"]
    bench.inventory("cordon", "B")
    assert bench.create(vm("more", 1, 1, group)).outcome == "placed"


def test_fault_domains_never_share_and_each_takes_few_domains():
    bench = two_of_each()
    members = [
        vm(f"{d}{n}", 8, 1, Group("g", "domains", "rack", fault_domain=d))
        for n in "01"
        for d in "abcdefgh"
    ]
    assert bench.create(*members).outcome == "placed"
    assert len({(name[0], machine[:3]) for name, machine in bench.where().items()}) == 8


def test_a_together_group_starts_where_it_can_grow():
    bench, group = Bench(), Group("g", "together", "rack")
    for name in ("a1", "b1", "b2", "b3"):
        bench.machine(name, 4, rack=name[0])
    bench.create(vm("bait", 2, machine_id="a1"))
    assert [bench.create(vm(f"v{n}", 2, 1, group)).code for n in range(6)] == [""] * 6


def test_a_together_request_tries_another_domain_when_the_roomiest_will_not_do():
    bench, group = Bench(), Group("g", "together", "rack")
    for n in range(40):
        bench.machine(f"a{n}", 8, rack="a")
    bench.machine("b", 32, 64, rack="b", labels=("ssd",))
    vms = [vm(f"v{n}", 8, 1, group) for n in range(3)] + [vm("db", 1, 1, group, requires=("ssd",))]
    assert {placed.machine_id for placed in bench.create(*vms).vms} == {"b"}


def test_members_must_agree_on_the_rule():
    bench = Bench(A=8, B=8)
    bench.create(vm("x", 1, 1, Group("g", "apart")))
    decision = bench.create(vm("y", 1, 1, Group("g", "together")))
    assert decision.reason == "group 'g' is hard apart:machine, not hard together:machine"


def test_a_proposal_that_breaks_a_group_is_not_taken():
    bench, group = Bench(A=8, B=8), Group("g", "apart")
    bench.create(vm("x", 1, 1, group), vm("y", 1, 1, group), proposed=["A", "A"])
    assert sorted(bench.where().values()) == ["A", "B"]
