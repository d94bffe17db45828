"""What a drain says of the VMs that it leaves, and which machines it shuns."""

import pytest

from allocator.questions.draining import rehearse_drain
from schemas.hosts import Roll
from schemas.inputs import InventoryChange
from schemas.model import Group
from tests.allocator.bench import Bench, vm

PAIR, RACKED = Group("g", "together"), Group("g", "together", "rack")


def left_after_drain(bench):
    """The status and a dry run must agree."""
    bench.inventory("drain", "A")
    told = bench.zone.statuses["A"].left
    assert rehearse_drain(bench.zone, ["A"]).left["A"] == list(told)
    return {left.vm_id: (left.code, left.reason) for left in told}


def test_a_pinned_vm_is_left_for_its_pin():
    bench = Bench(A=8, B=8)
    bench.create(vm("x", machine_id="A"))
    assert bench.about("move", "x", "B").reason == "pinned: it is pinned to 'A'"
    assert left_after_drain(bench) == {"x": ("pinned", "the VM is pinned to this machine")}


@pytest.mark.parametrize(
    ("labels", "ending"),
    [((), "no machine but its own suits it"), (("fpga",), "would do: 'C' (cordoned)")],
)
def test_a_label_that_no_machine_in_service_has(labels, ending):
    bench = Bench(B=8)
    bench.machine("A", labels=("fpga",))
    bench.create(vm("x", requires=("fpga",)))
    bench.machine("C", labels=labels)
    bench.inventory("cordon", "C")
    code, reason = left_after_drain(bench)["x"]
    assert code == "labels" and "'fpga'" in reason and reason.endswith(ending)


def test_the_last_machine_in_service():
    bench = Bench(A=8)
    bench.create(vm("x"))
    bench.machine("B")
    bench.inventory("cordon", "B")
    code, reason = left_after_drain(bench)["x"]
    assert code == "no_other_machine" and "'B' (cordoned)" in reason


@pytest.mark.parametrize(
    ("terms", "code", "words"),
    [({"disk": 1}, "not_migratable", "local disk"), ({"machine_id": "A"}, "pinned", "pinned")],
)
def test_a_member_names_the_one_that_holds_its_group(terms, code, words):
    bench = Bench()
    bench.machine("A", disk=10)
    bench.create(vm("app", 1, 1, PAIR), vm("db", 1, 1, PAIR, **terms))
    bench.machine("B", disk=10)
    left = left_after_drain(bench)
    assert (left["db"][0], left["app"][0]) == (code, "together")
    assert "'db' cannot go with it" in left["app"][1] and words in left["app"][1]


def test_a_group_that_fits_nowhere_whole_is_left_for_lack_of_room():
    bench = Bench(A=8)
    bench.create(vm("x", 3, 1, PAIR), vm("y", 3, 1, PAIR))
    bench.machine("B", 4)
    left = left_after_drain(bench)
    assert [code for code, _ in left.values()] == ["enough_resources"] * 2
    assert left["x"][1].startswith("2 VMs must move together, for group 'g'")


def test_a_group_is_left_for_the_label_that_one_member_needs():
    bench = Bench(B=8)
    bench.machine("A", labels=("fpga",))
    bench.create(vm("x", 2, 1, PAIR, requires=("fpga",)), vm("y", 1, 1, PAIR))
    code, reason = left_after_drain(bench)["y"]
    assert code == "labels" and "for VM 'x'" in reason


def test_a_member_is_held_by_those_on_a_machine_that_does_not_drain():
    bench = Bench()
    bench.machine("A", 4, rack="r1")
    bench.machine("B", 4, rack="r1")
    bench.create(vm("x", 3, 1, RACKED), vm("y", 3, 1, RACKED))
    bench.machine("C", rack="r2")
    bench.inventory("cordon", "B")
    ((code, reason),) = left_after_drain(bench).values()
    assert code == "together" and "rack with group 'g'" in reason and "do not drain" in reason


def test_a_dry_run_has_the_cause_of_more_vms_than_a_status_names():
    bench = Bench(B=8)
    bench.machine("A", 99, 99)
    bench.create(*(vm(f"v{n}", machine_id="A") for n in range(70)))
    assert [left.code for left in rehearse_drain(bench.zone, ["A"]).left["A"]] == ["pinned"] * 70


@pytest.mark.parametrize(("cores_of_c", "home"), [(8, "C"), (1, "B")])
def test_a_group_goes_to_a_machine_that_waits_in_a_roll_only_if_it_must(cores_of_c, home):
    bench = Bench(A=8)
    bench.create(vm("x", 2, 1, PAIR), vm("y", 2, 1, PAIR))
    bench.machine("B", 16)
    bench.machine("C", cores_of_c)
    bench.config("put_policy", policy='preferences = [{ rule = "most_free" }]')
    bench.send(InventoryChange("roll", machine_id="B", roll=Roll("r", "waiting")))
    bench.inventory("drain", "A")
    assert bench.moving() == {"x": home, "y": home}


def test_a_machine_that_waits_in_a_roll_comes_before_one_that_fails_starts():
    bench = Bench(A=8, B=8, C=8)
    bench.settings(failures_to_avoid=1)
    bench.create(vm("probe", machine_id="C"))
    bench.about("start_failed", "probe", "C")
    bench.delete("probe")
    bench.inventory("cordon", "B")
    bench.create(vm("x"))
    bench.inventory("enable", "B")
    bench.send(InventoryChange("roll", machine_id="B", roll=Roll("r", "waiting")))
    bench.inventory("drain", "A")
    assert bench.moving() == {"x": "B"}
