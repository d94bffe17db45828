"""The moves that a zone makes by itself, and the same plans made by hand."""

import pytest
from msgspec.structs import replace

from allocator.defrag.planner import plan_emptying, plan_relief, plan_repairs
from allocator.model.last_hour import LastHour
from allocator.reconcile import Allocator
from schemas.inputs import Companion, InventoryChange, VmRef
from schemas.model import Group
from tests.allocator.bench import vm
from tests.audit.script import violation_in
from tests.flaws.support import Audited

HOUR = 3600


def scattered(machines, confirm_moves=False):
    zone = Audited(**{f"m{n}": 16 for n in range(machines)})
    zone.settings(confirm_moves=confirm_moves)
    for n in range(machines):
        zone.put_on(f"m{n}", vm(f"v{n}"))
    return zone


def consolidate(zone, rate=1000, seconds=HOUR):
    zone.settings(confirm_moves=False, consolidate_moves_per_hour=rate)
    zone.run_for(seconds)


def moves_of(zone):
    return [change for change in zone.changes if change.cause in ("moved", "moving")]


def test_by_default_nothing_moves_and_nothing_wakes_the_zone():
    zone = scattered(4)
    assert zone.allocator.next_deadline is None
    zone.at(HOUR)
    assert not moves_of(zone) and not zone.zone.statuses


def test_it_empties_machines_publishes_them_and_then_comes_to_rest():
    zone = scattered(4)
    consolidate(zone, seconds=6 * HOUR)
    (kept,) = set(zone.where().values())
    assert zone.zone.statuses.empty == zone.zone.fleet.slot_of.keys() - {kept}
    assert len(moves_of(zone)) == 3 and zone.allocator.next_deadline is None
    zone.create(vm("large", 16))
    assert not zone.zone.statuses.of(zone.where()["large"]).empty
    zone.settings(consolidate_moves_per_hour=0)
    assert not zone.zone.statuses


def test_no_hour_has_more_moves_than_allowed_even_under_a_new_leader():
    zone = scattered(30)
    consolidate(zone, rate=5, seconds=HOUR / 2)
    for _ in range(4):
        zone.zone.last_hour = zone.restored().last_hour
        zone.allocator = Allocator(zone.zone, zone.decisions.get, consolidates=True)
        zone.run_for(HOUR / 2)
    assert 10 <= len(moves_of(zone)) <= 15  # and the audit has counted each hour


def test_the_audit_catches_moves_beyond_the_hourly_limit(monkeypatch):
    zone = scattered(30)
    monkeypatch.setattr(LastHour, "moves_since", lambda *_: 0)
    monkeypatch.setattr(zone.audit, "check", lambda *_: None)
    consolidate(zone, rate=5)
    assert violation_in(zone.records).check == "move_limit"


def test_with_hosts_it_keeps_within_the_limits_on_moves_and_finishes_a_machine():
    zone = Audited(a=8, b=8)
    zone.put_on("a", *(vm(f"a{n}") for n in range(3)))
    zone.put_on("b", *(vm(f"b{n}") for n in range(4)))
    zone.settings(moves_per_machine=1, consolidate_moves_per_hour=3)
    for _ in range(3):
        assert len(zone.moving()) == 1 and not zone.zone.statuses.empty
        zone.confirm_moves()
        zone.run_for(120)
    assert zone.zone.statuses.empty == {"a"}


def test_a_vm_that_will_soon_end_is_passed_over_until_it_has_outlived_its_hint():
    zone = Audited(a=8, b=8)
    zone.put_on("a", replace(vm("brief"), lifetime_seconds=1200.0))
    zone.put_on("b", vm("fixed", migratable=False))
    assert not plan_emptying(zone.zone, 9).moves
    assert plan_emptying(zone.zone, 9, any_vm=True).moves
    consolidate(zone, seconds=1100)
    assert not moves_of(zone)
    zone.run_for(HOUR)
    assert zone.where()["brief"] == "b"


def test_a_vm_that_has_just_moved_is_passed_over_for_a_while():
    zone = Audited(a=8, b=8)
    zone.settings(confirm_moves=False)
    zone.put_on("b", vm("x"), vm("fixed", migratable=False))
    zone.about("move", "x", "a")
    consolidate(zone, seconds=1700)
    assert zone.where()["x"] == "a" and not plan_emptying(zone.restored(), 9).moves
    zone.run_for(HOUR)
    assert zone.where()["x"] == "b"


def test_it_takes_no_vm_to_a_gpu_host_or_from_a_label_that_it_prefers():
    zone = Audited(a=8, c=8)
    zone.machine("gpus", gpu=1)
    zone.machine("ssd", labels=("ssd",))
    zone.put_on("gpus", vm("training", gpu=1))
    zone.put_on("a", vm("plain", 7))
    zone.put_on("ssd", vm("db", 2, prefers=("ssd",)))
    zone.put_on("c", vm("fixed", 6, migratable=False))
    consolidate(zone)
    assert not moves_of(zone)


def test_an_overfull_machine_loses_just_enough():
    zone = Audited(a=16, b=16)
    zone.put_on("a", vm("large", 1, 24), vm("right", 1, 8), vm("small", 1, 4), vm("tiny", 1, 4))
    zone.machine("a", 16, 32)
    plan = plan_relief(zone.zone, ["a"])
    assert ([step.vm_id for step in plan.moves], plan.goal_met) == (["right"], True)
    zone.inventory("cordon", "b")
    assert not plan_relief(zone.zone, ["a"]).goal_met


def test_replacing_members_skews_a_group_which_is_reported_and_repaired():
    zone, group = Audited(a=8, b=8, c=8), Group("g", "spread")
    for n in range(6):
        zone.create(vm(f"v{n}", 1, 1, group))
    doomed = [name for name, home in zone.where().items() if home == "c"]
    zone.delete(*doomed, next(name for name, home in zone.where().items() if home == "b"))
    assert zone.flaws() == [("skewed_group", "t/g")]
    plan = plan_repairs(zone.zone, 9)
    assert [(step.source, step.destination) for step in plan.moves] == [("a", "c")]
    assert (plan.flaws_before, plan.flaws_after) == (1, 0)
    consolidate(zone)
    assert (sorted(zone.where().values()), zone.flaws()) == (["a", "b", "c"], [])


@pytest.mark.parametrize("hard", [True, False])
@pytest.mark.parametrize(
    ("rule", "homes"), [("apart", "aaa"), ("domains", "aaaa"), ("together", "abc")]
)
def test_a_broken_rule_is_mended_and_stays_so(rule, homes, hard):
    zone = Audited(a=8, b=8, c=8)
    for n, home in enumerate(homes):
        fault_domain = str(n % 2) * (rule == "domains")
        zone.put_on(home, vm(f"v{n}", 1, 1, Group("g", rule, "machine", hard, fault_domain)))
    assert zone.flaws()
    consolidate(zone, seconds=3 * HOUR)
    assert (zone.flaws(), len(moves_of(zone))) == ([], 2)


def test_a_vm_gets_the_label_that_it_needs_or_prefers_once_there_is_room():
    zone = Audited(a=8)
    zone.put_on(
        "a",
        vm("x", requires=("ssd",)),
        vm("y", prefers=("ssd",)),
        vm("z", disk=0, migratable=False),
    )
    consolidate(zone)
    zone.machine("b", labels=("ssd",))
    zone.run_for(60)
    assert (zone.where(), zone.flaws()) == ({"x": "b", "y": "b", "z": "a"}, [])


def together():
    zone = Audited(a=8, b=8)
    zone.put_on("a", *(vm(name, 1, 1, Group("g", "together")) for name in "xyz"))
    zone.put_on("b", vm("fixed", 5, migratable=False))
    return zone


def test_a_together_group_moves_whole():
    zone = together()
    assert [step.with_previous for step in plan_emptying(zone.zone, 9).moves] == [False, True, True]
    assert not plan_emptying(zone.zone, 2).moves
    zone.settings(consolidate_moves_per_hour=9)
    assert zone.moving() == dict.fromkeys("xyz", "b")


def test_an_operator_moves_a_together_group_whole_or_not_at_all():
    def move(first, *others):
        companions = tuple(Companion(VmRef("t", name, 0), "b") for name in others)
        ref = VmRef("t", first, 0)
        return zone.send(InventoryChange("move", "", "b", vm=ref, companions=companions))

    zone = together()
    zone.put_on("a", vm("stranger"))
    assert (move("x", "y").code, move("x", "stranger").code) == ("together", "invalid")
    assert not zone.moving()
    assert len(move("x", "y", "z").vms) == 3
