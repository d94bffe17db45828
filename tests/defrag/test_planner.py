import itertools
import random

import pytest
from msgspec.structs import replace

from allocator.defrag.bound import fewest_machines
from allocator.defrag.planner import plan_emptying, plan_room
from benchmarks.defrag_check import referee_of, units_of
from schemas.inputs import Adoptee, Companion, InventoryChange, VmRef
from schemas.model import Group, Needs, VmType
from tests.allocator.bench import Bench, size, vm
from tests.allocator.test_user_rules import EXAMPLE, installed  # noqa: F401


def fleet(**machines):
    """Each machine has 8 cores, and VMs that are given whole or by their cores."""
    bench = Bench(**dict.fromkeys(machines, 8))
    for name, vms in machines.items():
        made = (vm(f"{name}{n}", v) if isinstance(v, int) else v for n, v in enumerate(vms))
        adoptees = tuple(Adoptee("t", each) for each in made)
        assert not bench.send(InventoryChange("adopt", machine_id=name, adoptees=adoptees)).code
    return bench


def move(bench, vm_id, to, generation=0):
    return bench.send(InventoryChange("move", machine_id=to, vm=VmRef("t", vm_id, generation)))


def steps(plan):
    return [(step.vm_id, step.destination, step.after) for step in plan.moves]


def test_it_empties_the_machine_that_takes_fewest_moves():
    plan = plan_emptying(fleet(a=[1, 1], b=[3], c=[1, 1, 1, 1, 1]).zone, 9, machines=1)
    assert (steps(plan), plan.emptied, plan.goal_met) == ([("b0", "c", ())], ("b",), True)
    assert (plan.before.machines_in_use, plan.after.machines_in_use) == (3, 2)


def test_a_large_vm_takes_the_place_of_a_small_one_and_waits_for_it():
    plan = plan_emptying(fleet(a=[4], b=[4, 2], c=[6]).zone, 9)
    assert steps(plan) == [("b1", "c", ()), ("a0", "b", (1,))]
    assert (plan.after.packing_density, plan.fewest_machines) == (1, 2)


def test_no_move_is_spent_on_a_machine_that_the_budget_cannot_empty():
    plan = plan_emptying(fleet(a=[4], b=[4, 2], c=[6]).zone, 1, machines=1)
    assert (plan.moves, plan.goal_met) == ((), False)


def test_a_spare_machine_is_used_only_if_that_saves_machines():
    bench = fleet(a=[5], b=[5], c=[5], small=[])
    assert not plan_emptying(bench.zone, 9).moves
    bench.machine("large", 16)
    plan = plan_emptying(bench.zone, 9)
    assert ({step.destination for step in plan.moves}, len(plan.emptied)) == ({"large"}, 3)


APART, PREFERRED = Group("g", "apart"), Group("g", "apart", hard=False)


@pytest.mark.parametrize(
    "a, b",
    [
        ([replace(vm("x"), migratable=False)], [replace(vm("y"), migratable=False)]),
        ([vm("x", machine_id="a")], [vm("y", machine_id="b")]),
        ([vm("x", 1, 1, APART)], [vm("y", 1, 1, APART)]),
        ([vm("x", 1, 1, PREFERRED)], [vm("y", 1, 1, PREFERRED)]),
        ([vm("x", requires=("ssd",))], [vm("y", min_hardware_generation=2)]),
    ],
)
def test_vms_that_may_not_move_stay(a, b):
    assert not plan_emptying(fleet(a=a, b=b).zone, 9).moves


@pytest.mark.parametrize("op, moves", [("unreachable", []), ("cordon", [("a0", "b", ())])])
def test_only_an_enabled_machine_takes_vms_and_none_leaves_a_silent_one(op, moves):
    bench = fleet(a=[3], b=[1])
    bench.inventory(op, "a")
    assert steps(plan_emptying(bench.zone, 9)) == moves


def test_no_vm_goes_to_a_machine_that_is_due_for_maintenance():
    bench = fleet(a=[1, 1], b=[1])
    bench.machine("a", 8, maintenance_due=True)
    assert plan_emptying(bench.zone, 9).emptied == ("a",)


def test_a_vm_in_flight_stays_and_its_source_is_not_free():
    bench = fleet(a=[4, replace(vm("fixed", 2), migratable=False)], b=[3], c=[4])
    assert not move(bench, "a0", "b").code
    assert not plan_emptying(bench.zone, 9).moves
    bench.send(InventoryChange("started", machine_id="b", vm=VmRef("t", "a0", 0)))
    assert steps(plan_emptying(bench.zone, 9)) == [("c0", "a", ())]


def test_room_that_is_held_for_a_waiting_request_is_not_used():
    bench = fleet(a=[4], b=[4])
    assert plan_emptying(bench.zone, 9).moves
    bench.create(vm("large", 8), wait_seconds=60)
    assert not plan_emptying(bench.zone, 9).moves


def test_room_for_a_type_is_made_without_using_up_what_there_is():
    bench = fleet(a=[4], b=[5, 1], c=[6, 1], d=[4, 2])
    plan = plan_room(bench.zone, 9, VmType("half", size(4, 1)), 2, "t")
    assert (steps(plan), plan.room.before, plan.room.after) == ([("d1", "b", ())], 1, 2)
    beyond = plan_room(bench.zone, 9, VmType("half", size(4, 1)), 3, "t")
    assert (beyond.room.after, beyond.goal_met) == (2, False)


def test_room_is_made_only_on_machines_that_suit_the_type():
    bench = fleet(a=[4, 4], b=[], c=[1])
    bench.machine("a", 8, labels=("ssd",))
    plan = plan_room(bench.zone, 9, VmType("fast", size(8, 1), Needs(requires=("ssd",))), 1, "t")
    assert (plan.emptied, plan.goal_met) == (("a",), True)
    assert not plan_room(bench.zone, 9, VmType("gpu", size(1, 1, gpu=1)), 1, "t").goal_met


@pytest.mark.usefixtures("installed")
def test_the_zones_own_validators_hold():
    tight, loose = fleet(a=[3], b=[4]), fleet(a=[2], b=[4])
    for bench in (tight, loose):  # it keeps two cores of each machine free
        bench.config("put_policy", policy=(EXAMPLE / "policy.toml").read_text())
    assert not plan_emptying(tight.zone, 9).moves
    assert len(plan_emptying(loose.zone, 9).emptied) == 1
    assert plan_room(loose.zone, 9, VmType("small", size(2, 1)), 1, "t").room.before == 3


def test_an_empty_zone_needs_no_plan():
    plan = plan_emptying(Bench().zone, 9, density=0.99)
    assert (plan.moves, plan.fewest_machines) == ((), 0)


def random_zone(dice):
    bench = Bench()
    for n in range(24):
        traits = {"rack": f"r{n % 6}", "cluster": f"c{n % 2}", "labels": ("ssd",) * (n % 3 > 0)}
        owner = "other" if n == 7 else ""
        bench.machine(
            f"m{n}", dice.choice((8, 16)), dice.choice((16, 64)), **traits, reserved_for=owner
        )
    rules = itertools.product(("apart", "together", "domains", "spread"), ("machine", "rack"))
    groups = [Group(f"{rule}-{scope}", rule, scope) for rule, scope in rules]
    for n in range(130):
        own = dice.sample(groups, dice.choice((0, 0, 0, 1, 2)))
        own = [
            replace(g, fault_domain=dice.choice("xy")) if g.rule == "domains" else g for g in own
        ]
        needs = {"requires": ("ssd",)} if n % 5 == 0 else {}
        made = vm(f"v{n}", dice.choice((1, 1, 2, 4, 6)), dice.choice((1, 4, 12)), *own, **needs)
        bench.create(replace(made, migratable=n % 23 > 0))
    for name in dice.sample(sorted(bench.where()), len(bench.where()) // 4):
        bench.delete(name)
    bench.inventory("unreachable", "m1")
    bench.inventory("cordon", "m2")
    return bench


def in_any_allowed_order(plan, dice):
    done, left = set(), units_of(plan.moves)
    while left:
        unit = dice.choice([u for u in left if all(done >= set(step.after) for step in u)])
        done.update(plan.moves.index(step) + 1 for step in unit)
        left.remove(unit)
        yield unit


@pytest.mark.parametrize("seed", range(12))
def test_each_step_is_valid_in_any_order_that_the_plan_allows(seed):
    dice = random.Random(seed)
    bench = random_zone(dice)
    zone, free = bench.zone, bench.zone.fleet.machines.free.copy()
    large = VmType("large", size(7, 14))

    def make():
        return plan_room(zone, 25, large, 30, "t") if seed % 3 == 0 else plan_emptying(zone, 25)

    plan, referee = make(), referee_of(zone)
    assert 0 < len(plan.moves) <= 25
    assert (zone.fleet.machines.free == free).all() and make() == plan
    bench.config("put_setting", name="confirm_moves", value="false")
    for unit in in_any_allowed_order(plan, dice):
        referee.take_all(unit)
        first, *others = (Companion(VmRef("t", s.vm_id, s.generation), s.destination) for s in unit)
        change = InventoryChange("move", "", first.machine_id, vm=first.vm, companions=(*others,))
        assert bench.send(change).outcome == "applied"
    assert len(referee.machines_in_use()) == plan.after.machines_in_use >= plan.fewest_machines
    assert referee.density() == plan.after.packing_density == zone.packing_density
    assert not referee.machines_in_use() & set(plan.emptied)
    if plan.room:
        assert plan.room.after > plan.room.before
        assert not bench.create(*(vm(f"new{n}", 7, 14) for n in range(plan.room.after))).code


def test_the_referee_refuses_a_step_that_is_taken_too_early():
    zone = fleet(a=[4], b=[4, 2], c=[6]).zone
    with pytest.raises(AssertionError):
        referee_of(zone).take(plan_emptying(zone, 9).moves[1])


def test_the_lower_bound_blends_resources():
    bench = Bench()
    for n in range(4):
        bench.machine(f"cores{n}", 10, 2)
        bench.machine(f"memory{n}", 2, 10)
    for n in range(24):
        assert not bench.create(vm(f"v{n}", *((1, 0.2) if n % 2 else (0.2, 1)))).code
    assert fewest_machines(bench.zone) == 3  # either resource alone would need 2
