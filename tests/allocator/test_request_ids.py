"""An id means one request, and a fault in Berth answers none."""

import pytest

from allocator.placing.placer import Placer
from schemas.inputs import Adoptee, InventoryChange, Request
from schemas.ledger import Fault
from schemas.model import Vm
from tests.allocator.bench import Bench, vm

PAST_THE_WINDOW = 8 * 86400


def repeats(bench):
    return [(again.outcome, again.code) for again in bench.batch.repeats]


@pytest.mark.parametrize(
    "other",
    [
        Request("delete", "r", "t", (Vm("x"),)),
        Request("create", "r", "t", (vm("x", 2),)),
        Request("create", "r", "t", (vm("x"),), priority=1),
    ],
)
def test_an_id_with_other_content_is_refused_and_its_first_answer_stands(other):
    bench = Bench(A=8)
    first = bench.create(vm("x"), request_id="r")
    bench.send(other)
    assert (repeats(bench), bench.batch.events) == ([("rejected", "request_id_reused")], [])
    bench.create(vm("x"), request_id="r", actor="someone else", reason="a retry")
    assert bench.batch.repeats == [first]


def test_the_id_of_a_waiting_request_or_of_an_operators_change_is_taken_too():
    bench = Bench(A=8)
    for cores, answers in ((9, []), (9, []), (1, [("rejected", "request_id_reused")])):
        bench.create(vm("x", cores), request_id="r", wait_seconds=60)
        assert repeats(bench) == answers
    bench.send(InventoryChange("cordon", "r", "A"), InventoryChange("remove", "r", "A"))
    assert repeats(bench) == [("rejected", "request_id_reused")]


@pytest.mark.parametrize("is_retried", [False, True])
def test_a_cancel_finds_vms_that_are_older_than_the_id_window(is_retried):
    bench = Bench(A=8)
    bench.create(vm("x"), vm("y"), request_id="r")
    bench.create(vm("theirs"), request_id="r", tenant="u")
    bench.at(PAST_THE_WINDOW)
    if is_retried:
        assert bench.create(vm("x"), vm("y"), request_id="r").code == "vm_exists"
    bench.request("cancel", cancels="r")
    assert list(bench.where()) == ["theirs"]


@pytest.mark.parametrize(("is_resized", "now"), [(True, 1), (False, PAST_THE_WINDOW)])
def test_a_cancel_spares_a_vm_that_an_operator_adopted_under_the_same_id(is_resized, now):
    bench = Bench(A=8)
    bench.send(InventoryChange("adopt", "r", "A", adoptees=(Adoptee("t", vm("x")),)))
    if is_resized:
        bench.request("resize", vm("x", 2))
    bench.at(now)
    assert bench.request("cancel", cancels="r").outcome == "applied"
    assert list(bench.where()) == ["x"]


@pytest.fixture
def broken(monkeypatch):
    """Two VMs run on A beside an empty B. Nothing can be placed until `monkeypatch.undo`."""
    bench = Bench(A=8, B=8)
    bench.create(vm("x"), vm("cheap", on_failure="lose"), proposed=["A", "A"])
    bench.may_fault = True
    for method in ("place", "choose"):
        monkeypatch.setattr(Placer, method, lambda *_: 1 / 0)
    return bench


def test_a_fault_is_no_verdict_and_leaves_the_id_free(broken, monkeypatch):
    assert broken.create(vm("y"), request_id="r") is None
    assert [type(event) for event in broken.batch.events] == [Fault]
    assert repeats(broken) == [("rejected", "internal_error")]
    monkeypatch.undo()
    assert broken.create(vm("y"), request_id="r").outcome == "placed"


def test_a_fault_in_a_failover_loses_no_vm_and_is_told_to_the_caller(broken, monkeypatch):
    broken.inventory("fenced", "A")
    assert "a fault in Berth" in broken.stranded()["x"] and broken.batch.faults
    monkeypatch.undo()
    broken.machine("C")
    assert "x" in broken.where()


@pytest.mark.parametrize("vm_id", ["x", "cheap"])
def test_a_fault_after_a_failed_start_loses_no_vm(broken, vm_id):
    broken.about("start_failed", vm_id, "A")
    assert broken.batch.faults and "lost" not in broken.causes(vm_id)


def test_a_fault_does_not_end_a_wait(monkeypatch):
    bench = Bench(A=4)
    bench.may_fault = True
    bench.create(vm("x", 8), request_id="r", wait_seconds=60)
    with monkeypatch.context() as patch:
        patch.setattr(Placer, "place", lambda *_: 1 / 0)
        bench.machine("B")
    assert bench.batch.faults and "t/r" not in bench.decisions
    bench.machine("C")
    assert bench.decisions["t/r"].outcome == "placed"
