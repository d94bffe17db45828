import pytest

from schemas.inputs import Adoptee, InventoryChange
from schemas.model import Group, Machine
from tests.allocator.bench import Bench, size, vm


def adopt(bench, machine_id, *vms, **fields):
    machine, adoptees = Machine(machine_id, size(8, 64)), tuple(Adoptee("t", each) for each in vms)
    return bench.send(InventoryChange("adopt", machine=machine, adoptees=adoptees, **fields))


def test_an_overfull_machine_is_taken_as_it_is_and_never_made_worse():
    bench = Bench()
    adopt(bench, "A", vm("x", 6), vm("y", 6))
    assert bench.free_cores("A") == -4
    assert bench.create(vm("z")).code == "enough_resources"
    assert bench.request("resize", vm("x", 7)).code == "enough_resources"
    assert bench.machine("A", 9).outcome == "applied"
    assert bench.request("resize", vm("x", 5)).outcome == "resized"


def test_a_broken_group_is_taken_as_it_is_and_never_made_worse():
    bench, apart = Bench(), Group("g", "apart")
    adopt(bench, "A", vm("x", 1, 1, apart), vm("y", 1, 1, apart))
    assert bench.create(vm("z", 1, 1, apart)).code == "apart"


def test_adopting_again_changes_nothing_and_names_what_runs_elsewhere():
    bench = Bench()
    adopt(bench, "A", vm("x"))
    assert adopt(bench, "A", vm("x"), state="cordoned").vms == ()
    assert adopt(bench, "B", vm("x")).reason == "t/x is left on 'A'"
    assert len(bench.changes) == 1 and not bench.zone.statuses


def test_a_machine_that_is_adopted_cordoned_takes_no_vm():
    bench = Bench()
    adopt(bench, "A", vm("x"), state="cordoned")
    assert bench.create(vm("y")).code == "enabled"


@pytest.mark.parametrize(
    ("vms", "code"),
    [
        ([vm("x", gpu=1)], "invalid"),
        (
            [vm("x", 1, 1, Group("g", "apart")), vm("y", 1, 1, Group("g", "spread"))],
            "group_conflict",
        ),
    ],
)
def test_what_cannot_be_counted_is_refused_whole(vms, code):
    bench = Bench()
    assert adopt(bench, "A", *vms).code == code
    assert not bench.zone.fleet.records
