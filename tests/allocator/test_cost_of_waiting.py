"""A waiter is tried again only when what blocked it has changed. Tries are counted, not timed."""

from collections import Counter

import pytest
from msgspec.structs import replace

from allocator.reconcile import Allocator
from allocator.waiting.queueing import Queueing
from schemas.inputs import Request
from schemas.model import Group
from tests.allocator.bench import Bench, vm

APART = Group("g", "apart", "rack")


@pytest.fixture
def tries(monkeypatch):
    """By the first VM of each waiter."""
    counts, plan = Counter(), Queueing._plan

    def counting(self, waiter, *others):
        counts[waiter.request.vms[0].vm_id] += 1
        return plan(self, waiter, *others)

    monkeypatch.setattr(Queueing, "_plan", counting)
    return counts


def racks(count=6):
    bench = Bench()
    for n in range(2 * count):
        bench.machine(f"m{n}", 8, rack=f"r{n // 2}")
    return bench


def churn(bench, rounds=30):
    """Another tenant's VMs come and go. Returns the engine's look-ups, and the ledger's events."""
    engine, sequence = bench.allocator.engine, bench.zone.sequence
    before = engine.look_ups
    for n in range(rounds):
        assert bench.create(vm(f"c{n}"), tenant="u").outcome == "placed"
        bench.delete(f"c{n}", tenant="u")
    return engine.look_ups - before, bench.zone.sequence - sequence


def test_a_request_for_more_racks_than_exist_costs_others_nothing(tries):
    bench = racks()
    idle = churn(bench)
    bench.create(*(vm(f"v{n}", 1, 1, APART) for n in range(7)), wait_seconds=3600)
    tries.clear()
    assert (churn(bench), tries) == (idle, {})
    bench.machine("new", rack="r6")
    assert len(bench.where()) == 7


@pytest.mark.parametrize("sizes", [1, 100])
def test_two_thousand_waiters_cost_others_nothing(tries, sizes):
    bench = Bench(A=8, B=2)
    bench.create(vm("old", 8))
    idle = churn(bench)
    vms = (vm(f"w{n}", 8, 1 + n % sizes / 8) for n in range(2000))
    bench.send(*(Request("create", "", "t", (one,), wait_seconds=3600) for one in vms))
    tries.clear()
    assert (churn(bench), tries) == (idle, {})
    bench.delete("old")
    assert (list(bench.where()), tries) == (["w0"], {"w0": 1})


def test_a_costly_request_that_keeps_failing_rests_and_is_then_tried_in_any_case(tries):
    bench = Bench(**{f"m{n}": 8 for n in range(3)})
    bench.machine("spare", 2)
    bench.create(replace(vm("blocker", machine_id="m0"), lifetime_seconds=1e6))  # so none is held
    gang = [vm("small", 1), *(vm(f"v{n}", 8) for n in range(4))]
    bench.create(*gang, wait_seconds=3600)
    churn(bench)
    assert tries["small"] == 4
    bench.machine("m3", 8)
    bench.delete("blocker")
    bench.at(bench.allocator.next_deadline)
    assert (len(bench.where()), bench.zone.now) == (5, 1)


def test_a_new_leader_tries_every_waiter_once(tries):
    bench = Bench(A=8)
    bench.create(vm("old", 8))
    for cores in (2, 4):
        bench.create(vm(f"w{cores}", cores), wait_seconds=60)
    bench.allocator = Allocator(bench.zone)
    tries.clear()
    bench.at(1)
    bench.at(2)
    assert tries == {"w2": 1, "w4": 1}


def test_like_waiters_part_ways_when_a_machine_is_reserved_for_one_of_them():
    bench = Bench()
    for tenant in "tu":
        bench.create(vm(f"of-{tenant}"), tenant=tenant, wait_seconds=60)
    bench.machine("A", reserved_for="u")
    assert bench.where() == {"of-u": "A"}
