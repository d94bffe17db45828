"""Turns and repeated faults, in a zone on real Kafka."""

import time

import msgspec
import pytest

from allocator.reconcile import Allocator
from allocator.recorder import Recorder
from berth import Vm, size
from schemas.codec import codec
from schemas.inputs import Request
from schemas.outputs import Decision
from schemas.proposals import Proposals
from streams.audit.run import audit_zone
from streams.client.status import zone_status
from streams.ledger.trim import plan_trim, take_snapshot, trim
from streams.runtime.meter import BATCH_SECONDS
from tests.streams.live import eventually

pytestmark = pytest.mark.kafka

FLOOD = 12


def create(tenant, number):
    vms = tuple(Vm(f"v{number}-{member}", size(1)) for member in range(2))
    request = Request("create", f"r{number}", tenant, vms)
    return (msgspec.json.encode if number % 3 else codec(Request).encode)(request)


def test_deferred_requests_outlast_their_leader_its_folder_and_a_trim(live, monkeypatch):
    live.machines(A=64)
    live.stop("reconciler")
    flood = [create("flood", number) for number in range(FLOOD)]
    live.produce("requests", *flood, flood[5], b"junk", create("bystander", 0), partition=0)
    eventually(lambda: any(FLOOD + 2 in p.offsets for p in live.read("proposals", Proposals)))
    carry_out = Allocator._carry_out

    def costly(allocator, record, *rest):
        if (tenant := getattr(record, "tenant", "")) == "flood":
            end = time.thread_time() + BATCH_SECONDS
            while time.thread_time() < end:
                pass
        elif tenant == "bystander":
            live.workers["reconciler"].stopping.set()
        carry_out(allocator, record, *rest)

    def answered():
        return [(d.tenant, d.request_id) for d in live.read("decisions", Decision) if d.tenant]

    with monkeypatch.context() as patch:
        patch.setattr(Allocator, "_carry_out", costly)
        live.start("reconciler")
        eventually(lambda: ("bystander", "r0") in answered())
        live.stop("reconciler")
    left = FLOOD + 1 - len(answered())
    assert left > FLOOD // 2
    take_snapshot(live.connection, live.name)
    report = audit_zone(live.connection, live.name)
    assert (report.violation, report.inputs_pending, report.snapshots) == (None, left + 1, 1)
    trim(live.connection, live.name, plan_trim(live.connection, live.name, time.time() + 60))

    live.start("reconciler-without-state")
    eventually(lambda: len(answered()) == FLOOD + 1)
    assert [name for tenant, name in answered() if tenant == "flood"] == [
        f"r{n}" for n in range(FLOOD)
    ]
    report = audit_zone(live.connection, live.name, settled=True)
    assert (report.violation, report.inputs) == (None, left + 1)


def test_a_failover_that_breaks_the_leader_again_is_suspended_and_named(live, monkeypatch):
    live.machines(A=4)
    live.client.create(Vm("x", size(1)))
    live.machines(B=4)
    change = Recorder._change

    def faulty(recorder, vm, op):
        if vm.cause == "restarted":
            raise IndexError("a slip")
        change(recorder, vm, op)

    monkeypatch.setattr(Recorder, "_change", faulty)
    live.produce("inventory", b'{"op": "fenced", "machine_id": "A"}')
    worker = live.workers["reconciler"]
    cause = "suspended failovers: A, after repeated IndexError"
    eventually(lambda: cause in "".join(zone_status(live.connection, live.name).problems))
    assert live.client.create(Vm("y", size(1))).outcome == "placed"
    assert worker.counts["faults"] == 2

    monkeypatch.undo()
    worker.quarantine._clock = lambda: time.monotonic() + 60
    eventually(lambda: {vm.machine_id for vm in live.client.vms()} == {"B"})
    assert worker.obstacle == ""
