"""A zone with a registry on real Kafka. Confluent's own serializers are the other party."""

import json
import shutil
import time
from contextlib import closing

import pytest

from allocator.jobs.warm_up import warm_up
from berth import JobClient, Vm, size
from schemas.codec import codec
from schemas.export import AVSC
from schemas.inputs import Request
from schemas.wire import prefix_of
from streams.client.status import zone_status
from streams.client.views import past_decision
from streams.kafka.connection import Connection
from streams.kafka.reading import read_all
from tests.cli.support import berth
from tests.jobs.test_live import ZONE, Site
from tests.registry.server import LOGIN
from tests.registry.support import RegisteredZone, creating, enum, framed, record, their_request
from tests.streams.live import eventually

pytestmark = pytest.mark.kafka

BYSTANDER = {"op": "delete", "vms": [{"vm_id": "v"}]}


@pytest.fixture
def zone(kafka, prefix, tmp_path, registry):
    with RegisteredZone(kafka, prefix, tmp_path, registry) as live:
        live.start("agent", "reconciler").machines(m1=4096)
        yield live


def test_confluent_s_serializers_and_berth_understand_each_other(zone):
    with zone.client.placements() as placements:
        whole = zone.serialized("requests", (AVSC / "requests.avsc").read_text(), creating("whole"))
        schema = their_request(request_id="string")
        trimmed = zone.serialized("requests", json.dumps(schema), creating("trimmed"))
        zone.produce("requests", whole, trimmed, prefix_of(999) + b"x", whole, partition=0)
        assert [next(placements).vm_id for _ in range(2)] == ["whole", "trimmed"]
    assert zone.client.create(Vm("ours", size(1, 1)), request_id="ours").outcome == "placed"
    assert zone.client.delete("whole").outcome == "released"
    eventually(lambda: zone.deserialized("repeats"))

    assert [put["machine"]["machine_id"] for put in zone.deserialized("inventory")] == ["m1"]
    outcomes = {
        answer["request_id"]: answer["outcome"] for answer in zone.deserialized("decisions")
    }
    assert [outcomes[name] for name in ("whole", "trimmed", "ours")] == ["placed"] * 3
    running = [placement and placement["vm_id"] for placement in zone.deserialized("placements")]
    assert running == ["whole", "trimmed", "ours", None]
    (letter,) = zone.deserialized("dead-letters")
    assert letter["cause"] == "the schema registry has no schema with the id 999"
    assert zone.deserialized("summary")[-1]["machines"] == 1
    assert zone_status(zone.connection, zone.name).summary.machines == 1
    assert past_decision(zone.connection, zone.name, "t/trimmed").outcome == "placed"


def test_an_outage_delays_records_in_order_and_nothing_else(zone, registry):
    sent = []
    for number, fault in enumerate(["refuse", "hang", 401, 503]):
        schema = their_request(**{f"extra{number}": ["null", "long"]})
        change = record(
            "InventoryChange", op=enum("InventoryChangeOp", "cordon"), machine_id="string"
        )
        change["fields"].append({"name": f"extra{number}", "type": ["null", "long"]})
        cordon = framed(registry.add("i", change), change, {"op": "cordon", "machine_id": "none"})
        names = [f"r{number}-{each}" for each in range(600)]
        values = [codec(Request).encode(Request("delete", name, "t", (Vm("v"),))) for name in names]
        values[1] = framed(registry.add("r", schema), schema, creating(names[1]))
        registry.fail(fault)
        zone.produce("requests", *values, partition=0)
        zone.produce("inventory", cordon)
        zone.produce("requests", json.dumps(BYSTANDER | {"request_id": f"b{number}"}), partition=1)
        eventually(lambda: {names[0], f"b{number}"} <= set(zone.answered()))  # noqa: B023
        time.sleep(0.6)  # two more attempts
        assert not {*names[1:], f"inventory@0:{number + 1}"} & set(zone.answered())
        registry.mend()
        eventually(lambda: {names[-1], f"inventory@0:{number + 1}"} <= set(zone.answered()))  # noqa: B023
        sent += names
    assert [name for name in zone.answered() if name.startswith("r")] == sent
    assert zone.deserialized("dead-letters") == []
    assert not any(worker.counts["restarts"] for worker in zone.workers.values())


def test_a_subscriber_misses_nothing_in_an_outage(zone, registry):
    zone.client.delete("none")  # the zone learns this client's schema
    with zone.client_for("t") as late, late.placements(from_start=True) as placements:
        registry.fail(503)
        for name in "abc":
            assert zone.client.create(Vm(name, size(1, 1))).outcome == "placed"
        eventually(lambda: placements.poll() == [] and registry.failures > 1)
        registry.mend()
        assert [next(placements).vm_id for _ in "abc"] == list("abc")


def test_a_job_runs_and_is_restored_with_a_registry(kafka, prefix, tmp_path, registry):
    warm_up()
    with closing(Site(kafka, prefix, tmp_path)) as site:
        site.connection = Connection(kafka.bootstrap, prefix, registry.settings)
        client = JobClient(
            kafka.bootstrap, zone=ZONE, prefix=prefix, kafka_settings=registry.settings
        )
        scheduler = site.scheduler()
        job = client.submit({"name": "j", "stages": [{"name": "s", "command": ["true"]}]})
        site.stop(scheduler)
        shutil.rmtree(tmp_path / "state")
        site.scheduler()
        site.worker("m1", 1)
        assert len(client.result(job, timeout=60)) == 1
        for name in ("jobs", "job-state"):
            values = [m.value() for m in read_all(site.connection, ZONE, name) if m.value()]
            assert {value[0] for value in values} == {0}


def test_a_standby_takes_over_in_an_outage(zone, registry):
    zone.client.delete("none")
    zone.connection = Connection(
        zone.connection.bootstrap, zone.connection.prefix, registry.settings
    )
    assert zone.start("reconciler-2").workers["reconciler-2"].ready.wait(60)
    registry.fail("refuse")
    zone.stop("reconciler")
    assert zone.client.create(Vm("a", size(1, 1))).outcome == "placed"


def test_the_audit_agrees_with_a_letter_whose_schema_came_later(zone, registry, monkeypatch):
    schema = their_request()
    early = framed(len(registry.schemas) + 1, schema, creating("a"))
    zone.produce("requests", early, partition=0)
    eventually(lambda: zone.deserialized("dead-letters"))
    assert early.startswith(prefix_of(registry.add("s", schema)))
    zone.produce("requests", early, partition=0)
    eventually(lambda: "a" in zone.answered())

    monkeypatch.setenv("BERTH_KAFKA_SCHEMA_REGISTRY_BASIC_AUTH_USER_INFO", LOGIN)
    where = ["--bootstrap", zone.connection.bootstrap, "--prefix", zone.connection.prefix]
    report = json.loads(berth("audit", "--json", *where, "--schema-registry", registry.url))
    assert (report["violation"], report["dead_letters"], report["vms"]) == (None, 1, 1)
    monkeypatch.delenv("BERTH_KAFKA_SCHEMA_REGISTRY_BASIC_AUTH_USER_INFO")
    assert "no schema registry is configured" in berth("status", *where, exits=2)
