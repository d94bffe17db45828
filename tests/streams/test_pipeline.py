import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka.admin import ConfigResource

from berth import Group, Machine, Quota, Vm, size
from berth.local.broker import tool_command
from schemas.codec import codec
from schemas.inputs import Request
from schemas.ledger import LedgerRecord
from schemas.outputs import DeadLetter, Decision
from schemas.proposals import Proposals
from streams.audit.run import audit_zone
from streams.kafka.reading import read_all
from tests.streams.live import LiveZone, eventually

pytestmark = pytest.mark.kafka


def create_json(request_id, cpu_millis=1000, **fields):
    vms = [{"vm_id": request_id, "size": {"cpu_millis": cpu_millis}}]
    return json.dumps(
        {"op": "create", "tenant": "t", "request_id": request_id, "vms": vms, **fields}
    )


def test_placement_events_tell_a_dispatcher_all_it_needs(live):
    live.machines(A=4)
    with live.client.placements() as events:
        live.client.create(Vm("x", size(2, 4)), request_id="r")
        live.machines(B=8)
        live.client.resize(Vm("x", size(6, 4)), allow_move=True)
        live.client.delete("x")
        seen = [next(events) for _ in range(3)]
    assert [(e.cause, e.previous_machine_id, e.machine_id, e.size) for e in seen] == [
        ("placed", "", "A", size(2, 4)),
        ("moving", "A", "B", size(6, 4)),
        ("released", "B", "", None),
    ]
    assert seen[0].generation < seen[1].generation < seen[2].generation
    assert {(e.zone, e.tenant, e.vm_id, e.request_id) for e in seen} == {("z1", "t", "x", "r")}


def test_the_console_producer_is_enough_to_ask_for_a_vm(live):
    machine = {"machine_id": "A", "capacity": {"cpu_millis": 4000}}
    live.produce("inventory", json.dumps({"op": "put", "machine": machine}))
    eventually(lambda: live.read("decisions", Decision))
    where = ["--bootstrap-server", live.connection.bootstrap]
    where += ["--topic", live.connection.topic("z1", "requests")]
    command = tool_command("org.apache.kafka.tools.ConsoleProducer", *where)
    subprocess.run(command, input=create_json("r") + "\n", text=True, check=True, timeout=120)
    assert live.client.wait("r").vms[0].machine_id == "A"


def test_bad_records_are_answered_or_dead_lettered_and_the_zone_goes_on(live):
    live.machines(A=4)
    bad = [
        create_json("negative", -1),
        create_json("nan", float("nan")),
        create_json("huge", 2**70),
    ]
    live.produce("requests", b"\xff" * 900_000, None, *bad, create_json("good"), partition=2)
    for topic in ("inventory", "config", "proposals"):
        live.produce(topic, b"{nonsense")
    assert live.client.wait("good").outcome == "placed"
    assert {live.client.wait(name).code for name in ("negative", "nan", "huge")} == {"invalid"}
    eventually(lambda: len(live.read("dead-letters", DeadLetter)) == 5)
    first = next(d for d in live.read("dead-letters", DeadLetter) if d.topic.endswith("requests"))
    assert (first.partition, first.offset, first.first_bytes) == (2, 0, b"\xff" * 1024)
    assert "Avro" in first.cause


def test_a_repeated_request_is_told_its_first_answer_and_changes_nothing(live):
    live.machines(A=4)
    first = live.client.create(Vm("x", size(1)), request_id="r")
    live.client.delete("x")
    live.stop("reconciler")
    live.start("reconciler-without-state")
    assert live.client.create(Vm("x", size(1)), request_id="r") == first
    assert live.client.vms() == []
    assert [d for d in live.read("decisions", Decision) if d.request_id == "r"] == [first]


def test_an_id_with_other_content_is_refused_and_each_sender_gets_its_own_answer(live):
    live.machines(A=4)
    first = live.client.create(Vm("x", size(4)), request_id="r")
    with ThreadPoolExecutor() as pool, live.client_for("t", actor="other") as other:
        waits = pool.submit(live.client.create, Vm("y", size(4)), request_id="w", wait_seconds=60)
        eventually(lambda: any(getattr(e, "outcome", "") == "waiting" for e in live.events()))
        refusals = [
            other.delete("x", request_id="r"),
            other.create(Vm("x", size(1)), request_id="r"),
            other.create(Vm("y", size(1)), request_id="w"),
            live.client.delete("y", request_id="w"),
        ]
        assert {refusal.code for refusal in refusals} == {"request_id_reused"}
        assert other.create(Vm("x", size(4)), request_id="r", reason="a retry") == first
        assert other.delete("x").outcome == "released"
        assert waits.result().vms[0].vm_id == "y"
        assert other.wait("w") == waits.result()
    assert audit_zone(live.connection, live.name).violation is None


def test_an_agent_that_missed_a_delete_still_places(live):  # Kubernetes 55587
    live.machines(A=4)
    live.client.create(Vm("x", size(4)))
    live.stop("agent")
    live.start("agent-other")
    live.client.delete("x")
    live.stop("agent-other")
    live.start("agent")
    assert live.client.create(Vm("y", size(4))).outcome == "placed"


def test_only_the_next_proposal_in_sequence_is_taken_and_each_is_checked(idle):
    idle.start("reconciler").machines(A=4, B=4)

    def propose(previous, offset, name, cores=4):
        request = Request("create", name, "t", (Vm(name, size(cores)),))
        run = Proposals(
            "zombie", 0, previous, 0, (offset,), (codec(Request).encode(request),), (("A",),)
        )
        idle.produce("proposals", codec(Proposals).encode(run))

    propose(-1, 0, "first")
    propose(-1, 0, "duplicate")
    propose(5, 6, "after-a-gap")
    propose(0, 1, "conflicting")
    assert idle.client.wait("conflicting").vms[0].machine_id == "B"
    answered = {d.request_id for d in idle.read("decisions", Decision) if d.tenant}
    assert answered == {"first", "conflicting"}


def test_no_record_nears_the_brokers_limit_however_large_the_request(live):
    long = "n" * 250
    live.client.load_machines(Machine(f"{long}{n}", size(100, 100)) for n in range(10))
    live.client.create(*(Vm(f"{n:0250}", size(1, 1)) for n in range(1000)), priority=-1)
    urgent = [Vm(f"u{n:0250}", size(1, 1)) for n in range(1000)]
    assert len(live.client.create(*urgent, priority=1).vms) == 1000
    assert len(live.client.vms()) == 1000
    assert not all(record.ends_commit for record in live.read("ledger", LedgerRecord))
    for topic in ("ledger", "proposals", "decisions"):
        assert max(map(len, read_all(live.connection, "z1", topic))) < 600_000


def test_quotas_and_groups_are_exact_across_agents(live):
    live.start("agent-2").machines(**{f"m{n}": 64 for n in range(30)})
    live.client.set_quota(Quota("t", vms=25))
    vms = [{"vm_id": "", "size": {"cpu_millis": 1}, "groups": [{"name": "g", "rule": "apart"}]}]
    for n in range(60):
        vms[0]["vm_id"] = f"v{n}"
        live.produce("requests", create_json(f"r{n}", vms=vms), partition=n % 4)
    eventually(lambda: sum(bool(d.tenant) for d in live.read("decisions", Decision)) == 60)
    assert len({vm.machine_id for vm in live.client.vms()}) == len(live.client.vms()) == 25
    agents = [worker for name, worker in live.workers.items() if name.startswith("agent")]
    assert sum(agent.counts["unexpected_partition"] for agent in agents) >= 45


def test_a_wait_survives_a_restart_and_ends_in_room_or_at_its_deadline(live):
    live.machines(A=4)
    live.client.create(Vm("old", size(4)))
    patient = live.client.submit(
        Vm("patient", size(4), groups=(Group("g", "apart"),)), wait_seconds=300
    )
    assert "waited 0.5 s" in live.client.create(Vm("hasty", size(4)), wait_seconds=0.5).reason
    live.stop("reconciler")
    live.start("reconciler")
    live.client.delete("old")
    assert live.client.wait(patient).outcome == "placed"


def test_zones_are_independent(live, tmp_path):
    with LiveZone(live.connection.bootstrap, live.connection.prefix, tmp_path, "z2") as other:
        other.start("agent", "reconciler").machines(A=2)
        live.machines(A=8)
        answers = [z.client.create(Vm("x", size(4)), request_id="r") for z in (live, other)]
    assert [(a.zone, a.outcome) for a in answers] == [("z1", "placed"), ("z2", "rejected")]


def test_topics_keep_the_record_and_compact_the_outputs(idle):
    def settings(name):
        resource = ConfigResource("topic", idle.connection.topic("z1", name))
        found = idle.connection.admin.describe_configs([resource])[resource].result()
        return found["cleanup.policy"].value, found["retention.ms"].value

    for name in ("requests", "inventory", "config", "ledger", "snapshots", "manifests"):
        assert settings(name) == ("delete", "-1")
    assert settings("decisions") == ("compact,delete", str(7 * 86_400_000))
    assert settings("placements")[0] == "compact"
