"""What is real is recorded: smaller machines, other racks, and VMs that are found elsewhere."""

import pytest
from msgspec.structs import replace

from allocator.flaws.tracker import flaws_of
from allocator.outputs import placement_of
from schemas.ledger import Verdict, VmChange
from schemas.model import Group
from tests.allocator.bench import size, vm
from tests.audit.script import violation_in
from tests.flaws.support import Audited

APART = Group("g", "apart", "rack")


def test_a_machine_that_loses_memory_keeps_its_vms_and_takes_no_more():
    zone = Audited(a=8)
    zone.create(vm("x", 1, 24), vm("y", 1, 16))
    zone.machine("b", 8)
    assert zone.machine("a", 8, 32).outcome == "applied"
    zone.create(vm("z", 1, 16))
    assert zone.where() == {"x": "a", "y": "a", "z": "b"}
    (flaw,) = flaws_of(zone.restored())
    assert flaw.detail == "its VMs use 40 GiB of memory, and it offers 32"
    assert [flaw.check for flaw in zone.audit.inherited.standing()] == ["capacity"]
    assert zone.request("resize", vm("y", 1, 17)).outcome == "rejected"
    assert zone.flaws() == [("overfull", "a")]
    zone.delete("y")
    assert zone.flaws() == []


def test_room_that_is_held_for_a_waiter_is_no_flaw():
    zone = Audited(a=8)
    zone.create(vm("x", 6))
    zone.create(vm("large", 8), wait_seconds=60)
    assert zone.free_cores("a") < 0 and zone.flaws() == []


def test_a_vm_survives_the_loss_of_the_zones_last_gpu():
    zone = Audited()
    zone.machine("a", gpu=1)
    zone.create(vm("x", 2, gpu=1))
    zone.machine("a")
    assert zone.flaws() == [("overfull", "a")]
    assert zone.restored().cpu_allocated == 2000


@pytest.mark.parametrize("place", [{"rack": "1"}, {"rack": "1", "cluster": "other"}])
def test_a_machine_changes_its_place_with_its_vms_and_its_moves(place):
    zone = Audited()
    zone.machine("a", **place)
    zone.machine("b", rack="2")
    zone.machine("c", rack="3")
    zone.put_on("a", vm("x", 1, 1, APART))
    zone.put_on("b", vm("y", 2, 1, APART), vm("leaving", 3))
    zone.about("move", "leaving", "c")
    assert zone.machine("b", **place).outcome == "applied"
    assert (zone.free_cores("b"), zone.flaws()) == (3, [("broken_group", "t/g")])
    assert [flaw.check for flaw in zone.audit.inherited.standing()] == ["apart"]
    zone.create(vm("z", 1, 1, APART))
    zone.confirm_moves()
    assert (zone.where()["z"], zone.free_cores("b")) == ("c", 6)
    zone.machine("b", rack="2")
    assert zone.flaws() == []


def test_a_waiter_is_let_in_when_a_member_leaves_its_group_or_its_rack():
    zone = Audited()
    for name in "ab":
        zone.machine(name, rack="1")
    zone.put_on("a", vm("x", 1, 1, APART))
    zone.create(vm("y", 8, 1, APART), wait_seconds=60)
    zone.machine("a", rack="2")
    assert zone.where()["y"] == "b"
    zone.create(vm("z", 1, 1, APART), wait_seconds=60)
    zone.change("x", leave_groups=("g",))
    assert zone.where()["z"] == "a"


def test_a_member_that_moves_within_its_rack_is_not_its_own_rival():
    zone = Audited()
    for name in "ab":
        zone.machine(name, rack="1")
    zone.put_on("a", vm("x", 1, 1, APART))
    zone.about("move", "x", "b")
    assert zone.moving() and zone.flaws() == []


def test_a_vm_that_is_found_elsewhere_and_larger_is_recorded_and_no_host_is_told_to_act():
    zone = Audited(a=8, b=8)
    zone.settings(confirm_release=True)
    zone.put_on("a", vm("x", 2, machine_id="a"))
    zone.put_on("b", vm("y", 5))
    assert zone.correct("x", "b", size(4, 1)).outcome == "applied"
    assert (zone.free_cores("a"), zone.free_cores("b"), zone.orders) == (8, -1, [])
    assert placement_of(zone.changes[-1], 0, 0, "").cause == "adopted"
    assert zone.flaws() == [("overfull", "b"), ("unsuitable", "b")]
    assert zone.correct("x", "b").vms == ()
    zone.correct("x", "a")
    assert zone.flaws() == []


def test_a_stranded_vm_that_is_found_ends_its_wait():
    zone = Audited(a=8, b=8)
    zone.put_on("a", vm("x", 6))
    zone.put_on("b", vm("y", 6))
    zone.inventory("fenced", "a")
    assert zone.correct("x", "a").code == "unreachable"
    assert zone.correct("x", "b").outcome == "applied"
    assert (zone.where()["x"], zone.zone.waitlist.in_order) == ("b", [])


def test_a_vm_that_is_found_where_it_was_to_be_stopped_is_not_stopped():
    zone = Audited(a=8)
    zone.settings(confirm_release=True)
    zone.create(vm("x", 6))
    zone.machine("b")
    zone.inventory("fenced", "a")
    zone.inventory("enable", "a")
    assert zone.zone.remnants.stopping
    zone.correct("x", "a")
    assert (zone.free_cores("a"), zone.free_cores("b"), zone.zone.remnants.stopping) == (2, 8, {})


def test_only_a_vm_of_the_zone_that_is_not_on_its_way_there_is_corrected():
    zone = Audited(a=8, b=8, c=8)
    zone.put_on("a", vm("x"))
    assert "adopt it" in zone.correct("other", "a").reason
    assert zone.correct("x", "nowhere").code == "unknown_machine"
    zone.about("move", "x", "b")
    assert zone.correct("x", "b").code == "vm_moving"
    zone.correct("x", "c")
    assert [zone.free_cores(name) for name in "abc"] == [8, 8, 7]


def test_running_vms_join_a_group_whose_rule_they_keep_and_leave_it_again():
    zone = Audited(a=8, b=8)
    zone.put_on("a", vm("x"))
    zone.put_on("b", vm("y"))
    assert zone.change("x", "y", groups=(APART,)).outcome == "applied"
    assert zone.create(vm("z", 1, 1, APART)).code == "apart"
    assert zone.change("x", "y", groups=(replace(APART, hard=False),)).code == "group_conflict"
    zone.change("y", leave_groups=("g",))
    zone.create(vm("z", 1, 1, APART))
    assert zone.where()["z"] == "b"


@pytest.mark.parametrize(
    ("group", "homes"),
    [
        (APART, "aab"),
        (Group("g", "together"), "aabb"),
        (Group("g", "spread"), "aaab"),
    ],
)
def test_a_hard_rule_that_is_already_broken_is_refused_unless_it_is_recorded(group, homes):
    zone, names = Audited(a=8, b=8), [f"v{n}" for n in range(len(homes))]
    for name, home in zip(names, homes, strict=True):
        zone.put_on(home, vm(name))
    assert (zone.change(*names, groups=(group,)).code, zone.flaws()) == (group.rule, [])
    assert zone.change(*names, groups=(group,), as_flaw=True).outcome == "applied"
    assert [subject for _, subject in zone.flaws()] == ["t/g"]
    zone.records[-1].events[0].input.change.as_flaw = False
    assert violation_in(zone.records).check == group.rule


@pytest.mark.parametrize(
    ("kind", "changes", "check"),
    [
        (VmChange, {"machine_id": "c"}, "as_asked"),
        (VmChange, {"priority": 9}, "continuity"),
        (Verdict, {"op": "maintenance"}, "continuity"),
    ],
)
def test_the_audit_catches_a_correction_that_was_not_asked_for(kind, changes, check):
    zone = Audited(a=8, b=8, c=8)
    zone.put_on("a", vm("x"))
    zone.correct("x", "b")
    last = zone.records[-1]
    last.events = tuple(replace(e, **changes) if type(e) is kind else e for e in last.events)
    assert violation_in(zone.records).check == check
