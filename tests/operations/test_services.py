import json
import random
import socket
import time

import pytest

from berth import Vm, size
from schemas.outputs import DeadLetter
from streams.agent.agent import Agent, partition_of
from streams.kafka.connection import Connection
from streams.runtime.service import Service
from streams.runtime.timings import Histogram
from tests.operations.running import berth, served
from tests.streams.live import LiveZone, eventually


@pytest.fixture
def zone(kafka, prefix, tmp_path):
    with LiveZone(kafka.bootstrap, prefix, tmp_path) as zone:
        zone.where = [f"--bootstrap={kafka.bootstrap}", f"--prefix={prefix}"]
        yield zone


def status_of(zone):
    result = berth("status", "--json", *zone.where)
    assert result.stdout, result.stderr
    return result.exit_code, json.loads(result.stdout)[0]


@pytest.mark.kafka
def test_services_report_their_work_and_stop_cleanly(zone, tmp_path):
    with served("reconciler", tmp_path, *zone.where) as reconciler:
        reconciler.await_ready()
        zone.machines(m1=8)
        stray = {"op": "delete", "request_id": "r", "tenant": "t", "vms": [{"vm_id": "none"}]}
        zone.produce("requests", json.dumps(stray), b"junk", partition=partition_of("t", 4) ^ 1)
        eventually(lambda: reconciler.metric("berth_lag", topic="requests") == 2)
        eventually(lambda: reconciler.metric("berth_lag", topic="inventory") == 0)
        assert reconciler.metric("berth_stall_cause", cause="no_agent") == 1
        assert reconciler.metric("berth_unanswered_seconds") > 0

        with served("agent", tmp_path, *zone.where) as agent:
            sizes = {"a": 2, "b": 2, "c": 64}
            answers = [zone.client.create(Vm(name, size(cpu, 1))) for name, cpu in sizes.items()]
            eventually(lambda: agent.metric("berth_request_latency_seconds_count") == 5)
            assert agent.metric("berth_request_latency_seconds_sum") > 0
            assert agent.metric("berth_unexpected_partition_total", zone="z1") == 1
            assert agent.metric("berth_cache_hits_total", cache="evaluations") >= 1
            assert agent.get("/healthz") == agent.get("/readyz") == (200, "ok\n")
            assert agent.get("/other")[0] == 404

            eventually(lambda: reconciler.metric("berth_packing_density") == 0.5)
            assert reconciler.metric("berth_rejections_total", rule=answers[2].code) == 1
            assert reconciler.metric("berth_dead_letters_total") == 1
            assert reconciler.metric("berth_conflicts_total") == 0
            assert reconciler.metric("berth_leader") == 1
            eventually(lambda: reconciler.metric("berth_lag") == 0)

            for service in (agent, reconciler):
                service.process.terminate()
                assert service.process.wait(15) == 0
                assert service.lines()[-1]["message"] == "stopped"
    leading = next(line for line in reconciler.lines() if "leading" in line["message"])
    assert (leading["zone"], leading["role"], leading["level"]) == ("z1", "reconciler", "info")
    # They left their groups, so nobody waits for a session to time out.
    assert status_of(zone)[1]["problems"] == ["no reconciler leads", "no agent runs"]


@pytest.mark.kafka
def test_status_shows_who_serves_and_the_backlog(zone):
    assert status_of(zone)[0] == 1
    zone.start("reconciler-1", "reconciler-2").machines(m1=8)
    zone.produce("requests", b"junk", b"junk", b"junk")
    eventually(lambda: status_of(zone)[1]["standbys"])
    eventually(lambda: status_of(zone)[1]["backlog"]["inventory"] == 0)
    code, status = status_of(zone)
    assert (code, status["backlog"]) == (1, {"requests": 3, "inventory": 0, "config": 0})

    zone.start("agent").client.create(Vm("a", size(2, 1)))
    eventually(lambda: status_of(zone)[1]["summary"]["vms"] == 1)
    eventually(lambda: not any(status_of(zone)[1]["backlog"].values()))
    shown = eventually(lambda: (run := berth("status", *zone.where)).exit_code == 0 and run)
    for text in ("Zone z1: serving", "partitions 0, 1, 2, 3", "1 running", "0.250"):
        assert text in shown.stdout


@pytest.mark.kafka
def test_records_larger_than_an_agents_fetch_get_through(zone):
    for partition in range(4):
        zone.produce("requests", random.Random(partition).randbytes(900_000), partition=partition)
    zone.start("agent", "reconciler")
    eventually(lambda: len(zone.read("dead-letters", DeadLetter)) == 4)


@pytest.mark.kafka
def test_status_of_an_unknown_zone_names_the_zones(zone):
    result = berth("status", "--zone=nowhere", *zone.where)
    assert result.exit_code == 1
    assert "the zones are: z1" in result.stderr


@pytest.mark.kafka
def test_a_port_in_use_ends_a_service_with_one_json_line(zone, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = f"--port={taken.getsockname()[1]}"
        with served("agent", tmp_path, *zone.where, port) as agent:
            assert agent.process.wait(60) == 1
    (line,) = agent.lines()
    assert line["level"] == "critical"
    assert "cannot listen" in line["message"]


def test_a_worker_that_stops_stepping_is_unhealthy(tmp_path):
    service = Service(Connection(), ["z1"], None)
    worker = service.workers["z1"] = Agent(Connection(), "z1", tmp_path)
    worker.stepped_at = time.monotonic() - 1000
    assert (service.ailments(), service.obstacles()) == ([], ["starting"])
    worker.ready.set()
    assert "z1" in service.ailments()[0]
    worker.goes_on()
    assert service.ailments() == []


def test_one_sample_stands_for_its_batch():
    histogram = Histogram()
    histogram.add(0.01, 7)
    histogram.add(1000)
    buckets = dict(histogram.buckets())
    assert (buckets["0.005"], buckets["0.01"], buckets["300.0"], buckets["+Inf"]) == (0, 7, 7, 8)
    assert histogram.total == pytest.approx(1000.07)
