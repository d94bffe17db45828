"""A fault that leaves a change half recorded again and again costs only the work that has it."""

import pytest

from allocator.duties import CHORES, FAILOVERS, WAITERS
from allocator.model.zone import Zone
from allocator.reconcile import Allocator
from allocator.recorder import Recorder
from schemas.inputs import InventoryChange, Request
from schemas.model import Machine, Resources, Vm
from streams.reconciler.quarantine import BATCHES, Quarantine

ERROR = IndexError("a slip")
SMALL = Resources(1000, 1)


def put(name):
    return InventoryChange("put", f"put-{name}", machine=Machine(name, Resources(1000, 1)))


def create(name, **terms):
    return Request("create", name, "t", (Vm(name, SMALL),), **terms)


def decide(records, monkeypatch, is_poison):
    """As a leader does that loads its zone again after each fault. Returns what it ends with."""
    change, quarantine = Recorder._change, Quarantine()

    def faulty(recorder, vm, op):
        if is_poison(vm):
            raise ERROR
        change(recorder, vm, op)

    monkeypatch.setattr(Recorder, "_change", faulty)
    for _ in range(12):
        allocator = Allocator(Zone(), barred=quarantine.barred())
        try:
            for record in records:
                allocator.handle(record)
            batch = allocator.take_batch()
        except IndexError as error:
            quarantine.blame(allocator.duties.current, (), error)
        else:
            assert not (allocator.take_batch().events or allocator.has_work)
            homes = {vm.vm.vm_id: vm.machine_id for vm in allocator.zone.vms.values()}
            return homes, batch, quarantine
    pytest.fail("it starts over for ever")


def test_an_input_is_turned_away_and_the_next_is_decided(monkeypatch):
    records = [put("A"), create("bad"), create("good")]
    homes, batch, quarantine = decide(records, monkeypatch, lambda vm: vm.vm.vm_id == "bad")
    assert homes == {"good": "A"}
    assert [(d.request_id, d.code) for d in batch.repeats] == [("bad", "internal_error")]
    assert quarantine.obstacle() == ""


def test_a_tenant_cannot_go_on_causing_reloads_with_new_ids(monkeypatch):
    records = [put("A"), *(create(f"bad{n}") for n in range(50))]
    _, batch, _ = decide(records, monkeypatch, lambda _: True)
    assert len(batch.repeats) == 50


@pytest.mark.parametrize("op", ["fenced", "drain"])
def test_one_machine_keeps_its_vms_and_the_others_are_emptied(op, monkeypatch):
    records = [put("A"), create("bad"), put("B"), create("good"), put("C"), put("D")]
    records += [InventoryChange(op, f"{op}-{name}", machine_id=name) for name in "AB"]
    records.append(InventoryChange("confirm_failover", "confirm"))
    homes, _, quarantine = decide(records, monkeypatch, lambda vm: vm.previous_machine_id == "A")
    assert homes["bad"] == "A" and homes["good"] in "CD"
    assert ": A, after repeated IndexError: a slip" in quarantine.obstacle()


def test_a_waiter_is_passed_over(monkeypatch):
    records = [create("bad", wait_seconds=9), create("good", wait_seconds=9), put("A"), put("B")]
    homes, _, quarantine = decide(records, monkeypatch, lambda vm: vm.vm.vm_id == "bad")
    assert set(homes) == {"good"}
    assert set(quarantine.barred()) == {(*WAITERS, "t/bad")}


def test_one_fault_bars_nothing_and_each_further_one_bars_for_longer():
    now = [0.0]
    quarantine = Quarantine(lambda: now[0])
    for seconds in (0, 60, 120, 240):
        quarantine.blame(FAILOVERS, (), ERROR)
        now[0] += seconds - 1
        assert not seconds or FAILOVERS in quarantine.barred()
        now[0] += 1
        assert not quarantine.barred()


@pytest.mark.parametrize("only_input", [(), ("create", "t", "bad")])
def test_a_fault_of_no_known_cause_is_narrowed_down(only_input):
    quarantine = Quarantine()
    for _ in range(2):
        quarantine.blame((), (), ERROR)
    assert set(quarantine.barred()) == {BATCHES}
    quarantine.blame((), only_input, ERROR)
    assert set(quarantine.barred()) == ({only_input} if only_input else {BATCHES, *CHORES})
