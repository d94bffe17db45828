"""A reconciler that would decide wrongly does not lead, and a fault in Berth is no verdict."""

import threading
import time
from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path
from types import SimpleNamespace

import pytest

from allocator.reconcile import Allocator
from allocator.rules import registry
from berth import Vm, size
from schemas.ledger import LedgerRecord
from schemas.outputs import Decision
from streams.audit.run import audit_zone
from streams.client.status import zone_status
from streams.kafka.reading import read_all
from streams.reconciler import clock, fitness
from streams.runtime.metrics import Metrics
from streams.runtime.service import Service
from tests.streams.live import eventually

pytestmark = pytest.mark.kafka

MONTH = 30 * 86400
EXAMPLE = Path(__file__).parents[2] / "examples" / "custom-rule"


def who():
    return threading.current_thread().name


@pytest.fixture
def skews(monkeypatch):
    """How far ahead each worker's clock is, by its name."""
    skews = {}
    own = SimpleNamespace(time=lambda: time.time() + skews.get(who(), 0), monotonic=time.monotonic)
    monkeypatch.setattr(clock, "time", own)
    return skews


def service_of(zone, name):
    service = Service(zone.connection, [zone.name], None)
    service.workers[zone.name], service._has_started = zone.workers[name], True
    return service


def readyz(zone, name):
    return "\n".join(service_of(zone, name).obstacles())


def metric(zone, name, wanted):
    families = Metrics(zone.connection, service_of(zone, name)).collect()
    return next(s.value for family in families for s in family.samples if s.name == wanted)


def assert_nobody_leads(zone):
    eventually(lambda: "no reconciler leads" in zone_status(zone.connection, zone.name).problems)


def delete_and_create_again(zone):
    zone.machines(A=4)
    zone.client.create(Vm("x", size(4)))
    deleted = zone.client.delete("x", request_id="delete")
    assert zone.client.create(Vm("x", size(4))).outcome == "placed"
    return deleted


def assert_ids_and_deadlines_hold(zone, deleted):
    assert zone.client.delete("x", request_id="delete") == deleted
    assert "waited 0.1 s" in zone.client.create(Vm("y", size(4)), wait_seconds=0.1).reason
    assert [vm.vm_id for vm in zone.client.vms()] == ["x"]


def test_a_reconciler_with_a_wrong_clock_leaves_the_lead_to_a_sound_one(live, skews, caplog):
    deleted = delete_and_create_again(live)
    skews.update({"reconciler": MONTH, "reconciler-ahead": MONTH, "reconciler-behind": -MONTH})
    live.start("reconciler-ahead", "reconciler-behind")
    pending = live.client.submit(Vm("huge", size(99)))
    for name, skew in skews.items():
        cause = f"s {'ahead of' if skew > 0 else 'behind'} the broker's"
        eventually(lambda: cause in readyz(live, name))  # noqa: B023
        assert metric(live, name, "berth_ready") == 0
        assert any(r.threadName == name and cause in r.message for r in caplog.records)
    assert_nobody_leads(live)
    eventually(lambda: zone_status(live.connection, live.name).causes.count("unfit") == 3)

    skews["reconciler-behind"] = 0
    assert live.client.wait(pending).code == "enough_resources"
    assert readyz(live, "reconciler-behind") == ""
    assert_ids_and_deadlines_hold(live, deleted)
    assert max(record.time for record in live.read("ledger", LedgerRecord)) < time.time() + 60
    assert audit_zone(live.connection, live.name).violation is None


def test_a_zone_whose_ledger_is_ahead_recovers(live, monkeypatch):
    deleted, ahead = delete_and_create_again(live), time.time() + MONTH
    with monkeypatch.context() as patch:
        patch.setattr(clock.CheckedClock, "now", lambda _: ahead)
        waits = live.client.submit(Vm("waits", size(4)), wait_seconds=0.1)
        assert live.client.create(Vm("huge", size(99))).time == ahead
        live.stop("reconciler")
    live.start("reconciler-without-state")
    assert "waited 0.1 s" in live.client.wait(waits).reason
    assert_ids_and_deadlines_hold(live, deleted)
    assert live.read("ledger", LedgerRecord)[-1].time < time.time() + 60


def test_the_broker_takes_the_proposals_of_an_agent_whose_clock_is_ahead(idle):
    idle.produce("proposals", b"any", timestamp=int((time.time() + MONTH) * 1000))
    assert len(list(read_all(idle.connection, idle.name, "proposals"))) == 1


def test_a_reconciler_without_the_policys_rule_does_not_lead_and_no_vm_is_lost(live, monkeypatch):
    rule = EntryPoint("room_to_burst", "room_to_burst:RoomToBurst", "berth.rules")
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setattr(
        registry, "entry_points", lambda group: EntryPoints([] if "bare" in who() else [rule])
    )
    live.machines(A=8)
    live.start("reconciler-bare")
    eventually(live.workers["reconciler-bare"].ready.is_set)
    assert live.client.apply_policy((EXAMPLE / "policy.toml").read_text()).outcome == "applied"
    live.client.create(Vm("x", size(1)))
    live.machines(B=8)
    eventually(lambda: "'room_to_burst': no rule of that name" in readyz(live, "reconciler-bare"))
    live.stop("reconciler", "agent")
    live.start("agent-bare").produce("inventory", b'{"op": "fenced", "machine_id": "A"}')
    assert_nobody_leads(live)
    eventually(lambda: "room_to_burst" in readyz(live, "agent-bare"))

    live.start("reconciler")
    eventually(lambda: [vm.machine_id for vm in live.client.vms()] == ["B"])
    assert live.client.create(Vm("y", size(1))).outcome == "placed"
    assert live.workers["reconciler-bare"].counts["faults"] == 0


def test_a_fault_gives_no_verdict_and_the_same_id_works_later(live, monkeypatch):
    carry_out = Allocator._carry_out

    def faulty(allocator, record, *rest):
        if who() == "reconciler" and record.request_id in ("unlucky", "fatal"):
            raise IndexError("a slip")
        carry_out(allocator, record, *rest)

    def broken():
        if who() == "reconciler":
            raise EOFError("a damaged install")

    live.machines(A=4)
    with monkeypatch.context() as patch:
        patch.setattr(Allocator, "_carry_out", faulty)
        refusal = live.client.create(Vm("x", size(1)), request_id="unlucky")
    assert refusal.code == "internal_error" and "may be sent again" in refusal.reason
    assert "unlucky" not in {d.request_id for d in live.read("decisions", Decision)}
    assert metric(live, "reconciler", "berth_faults_total") == 1
    assert live.client.create(Vm("x", size(1)), request_id="unlucky").outcome == "placed"

    # A process that fails on a trial zone too leaves the input to another.
    monkeypatch.setattr(Allocator, "_carry_out", faulty)
    monkeypatch.setattr(fitness, "warm_up", broken)
    live.client.submit(Vm("y", size(1)), request_id="fatal")
    eventually(lambda: "a damaged install" in readyz(live, "reconciler"))
    assert live.start("reconciler-sound").client.wait("fatal").outcome == "placed"
    assert [d.request_id for d in live.read("repeats", Decision)] == ["unlucky"]
    assert audit_zone(live.connection, live.name).violation is None
