"""A VM with a local disk stays with it, unless somebody says otherwise."""

import pytest

from schemas.inputs import InventoryChange, VmRef
from schemas.model import Vm, VmType
from tests.allocator.bench import Bench, size, vm


def with_database(step=99, **terms):
    bench = Bench(step=step)
    for name in "AB":
        bench.machine(name, disk=1000)
    bench.create(vm("db", disk=800, **terms), proposed=["A"])
    return bench


def move(bench, with_disk):
    return bench.send(InventoryChange("move", vm=VmRef("t", "db", 0), with_disk=with_disk))


def test_it_waits_for_its_fenced_machine_and_starts_there_again():
    bench = with_database()
    bench.inventory("fenced", "A")
    assert bench.causes("db") == ["placed"]
    bench.inventory("enable", "A")
    assert (bench.causes("db")[-1], bench.where()) == ("restarted", {"db": "A"})


def test_a_drain_leaves_it_and_says_why():
    bench = with_database()
    bench.inventory("drain", "A")
    (left,) = bench.zone.statuses["A"].left
    assert "local disk" in left.reason and bench.where() == {"db": "A"}


@pytest.mark.parametrize(
    ("op", "terms"), [("fenced", {"on_failure": "restart"}), ("drain", {"migratable": True})]
)
def test_it_leaves_if_its_owner_says_so(op, terms):
    bench = with_database(**terms)
    bench.inventory(op, "A")
    assert bench.where() == {"db": "B"}


@pytest.mark.parametrize(("own", "where"), [(None, "B"), ("stay", "A")])
def test_a_type_gives_the_terms_that_the_vm_leaves_open(own, where):
    bench = with_database()
    bench.config("put_type", vm_type=VmType("cache", size(1, disk=10), None, "restart", True))
    bench.create(Vm("x", type="cache", on_failure=own), proposed=["A"])
    bench.inventory("fenced", "A")
    assert bench.where()["x"] == where and bench.zone.vms["t/x"].vm.migratable


@pytest.mark.parametrize(
    ("migratable", "with_disk", "code"),
    [(None, False, "not_migratable"), (None, True, ""), (False, True, "not_migratable")],
)
def test_an_operator_may_move_it_with_its_disk_unless_its_owner_forbids(
    migratable, with_disk, code
):
    assert move(with_database(migratable=migratable), with_disk).code == code


def test_a_failed_first_start_leaves_only_an_empty_disk_behind():
    bench = with_database()
    bench.machine("C", disk=1000)
    for _ in range(2):
        bench.about("start_failed", "db", bench.where()["db"])
    assert bench.causes("db") == ["placed", "restarted", "restarted"]


@pytest.mark.parametrize(
    "sign_of_life",
    [
        lambda bench: bench.about("started", "db", "A"),
        lambda bench: (move(bench, with_disk=True), bench.confirm_moves()),
        lambda bench: bench.request("resize", vm("db", 2, disk=800)),
        lambda bench: bench.inventory("fenced", "A") and bench.inventory("enable", "A"),
    ],
    ids=["started", "moved", "resized", "restarted"],
)
def test_a_failed_start_does_not_part_it_from_a_disk_that_may_hold_data(sign_of_life):
    bench = with_database()
    sign_of_life(bench)
    before = bench.where()
    assert "stays with its disk" in bench.about("start_failed", "db", before["db"]).reason
    assert bench.where() == before


def test_a_late_report_of_its_start_does_not_drop_it_from_a_failover():
    bench = with_database(step=1, on_failure="restart")
    bench.create(vm("ahead"), priority=1, proposed=["A"])
    bench.inventory("fenced", "A")
    bench.about("started", "db", "A")
    assert bench.where() == {"ahead": "B", "db": "B"}


@pytest.mark.parametrize(("report", "home"), [("started", "to"), ("start_failed", "from")])
def test_only_the_destination_can_end_a_move_whose_source_is_fenced(report, home):
    bench = Bench()
    for name in ("from", "to"):
        bench.machine(name, disk=100)
    bench.create(vm("db", disk=50, migratable=True), proposed=["from"])
    bench.about("move", "db", "to")
    bench.inventory("fenced", "from")
    assert bench.moving() == {"db": "to"}
    bench.about(report, "db", "to")
    assert (bench.moving(), bench.where()) == ({}, {"db": home})
