import random
from itertools import combinations

import pytest

from schemas.model import Group
from tests.allocator.bench import Bench, vm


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


@pytest.mark.parametrize("seed", range(40))
def test_the_choice_is_as_cheap_as_any(seed):
    rng = random.Random(seed)
    machines = {m: [(rng.randint(1, 5), rng.randint(0, 5)) for _ in range(6)] for m in "ABCDE"}
    bench, cores = filled(**machines), rng.randint(2, 11)
    costs = [
        (max(priority for _, priority in chosen), count)
        for vms in machines.values()
        for count in range(1, 7)
        for chosen in combinations([v for v in vms if v[1] < 5], count)
        if sum(cpu for cpu, _ in chosen) >= cores
    ]
    bench.create(vm("x", cores), priority=5)
    evicted = [victim.priority for victim in victims(bench)]
    assert (max(evicted, default=None), len(evicted)) == min(costs, default=(None, 0))
