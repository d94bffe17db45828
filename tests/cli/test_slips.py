"""A command changes only what it names, and prints what changed. All share one live zone."""

import getpass
import json
import tomllib
import uuid

import pytest

from berth import Vm, size
from berth.cli.config.policy_update import with_what_it_leaves_out
from berth.client import vm_listing
from berth.local.processes import Processes
from berth.local.supervisor import Supervisor
from schemas.ledger import Verdict
from streams.jobs.topics import create_job_topics
from streams.kafka.connection import Connection
from streams.kafka.topics import list_zones
from tests.cli.support import berth
from tests.streams.live import LiveZone


@pytest.fixture(scope="module")
def live(kafka, tmp_path_factory):
    prefix = f"t{uuid.uuid4().hex[:10]}"
    with LiveZone(kafka.bootstrap, prefix, tmp_path_factory.mktemp("zone")) as zone:
        yield zone.start("agent", "reconciler")


@pytest.fixture
def zone(live, monkeypatch):
    monkeypatch.setenv("BERTH_BOOTSTRAP", live.connection.bootstrap)
    monkeypatch.setenv("BERTH_PREFIX", live.connection.prefix)
    monkeypatch.setenv("BERTH_TENANT", "t")
    return live


@pytest.fixture
def load(tmp_path):
    def load(kind, text, *options, **expected):
        (tmp_path / "file.csv").write_text(text)
        return berth(kind, "load", tmp_path / "file.csv", *options, **expected)

    return load


def listed(*command):
    return json.loads(berth(*command, "--json"))


@pytest.mark.kafka
def test_a_rack_is_enabled_or_cordoned_without_its_dead_or_draining_machines(zone, load):
    names = ("on", "off", "silent", "draining")
    load("machines", "machine_id,rack,cpu,memory_gib\n" + "".join(f"{n},r,1,1\n" for n in names))
    for name, change in zip(names[1:], ("fenced", "unreachable", "drain"), strict=True):
        zone.client.change_machines(change, name)
    assert berth("machines", "cordon", "--rack=r") == "on: enabled -> cordoned\n1 cordoned\n"
    assert berth("machines", "enable", "--rack=r") == (
        "draining: draining -> enabled\non: cordoned -> enabled\n2 enabled\n"
    )
    assert berth("machines", "enable", "off") == "off: fenced -> enabled\n1 enabled\n"


@pytest.mark.kafka
def test_a_quota_keeps_the_limits_that_are_not_named(zone):
    assert berth("quota", "set", "*", "--resource=tape=0") == "*: tape none -> 0\n"
    berth("quota", "set", "acme", "--cpu=8", "--vms=2")
    assert berth("quota", "set", "acme", "--vms=500", "--cpu=none") == (
        "acme: vms 2 -> 500, cpu 8 -> none\n"
    )
    limits = {q["resource"]: q["limit"] for q in listed("quota", "list") if q["tenant"] == "acme"}
    assert limits == {"vms": 500, "tape": 0}
    assert berth("quota", "remove", "acme") == "removed the quota of acme: vms 500 -> none\n"


@pytest.mark.kafka
def test_a_file_changes_only_the_columns_that_it_has(zone, load):
    load("machines", "machine_id,cpu,memory_gib,gpu,labels\ng1,8,64,8,a100\ng2,8,64,8,a100\n")
    assert load("machines", "machine_id,cpu,memory_gib\ng1,8,128\ng2,8,64\ng3,1,1\n") == (
        "g1: memory 64 -> 128\n3 machines loaded into z1: 1 new, 1 changed, 1 as they were\n"
    )
    machine = listed("machines", "show", "g1")["machine"]
    assert (machine["capacity"]["gpu_millis"], machine["labels"]) == (8000, ["a100"])
    load("types", "vm_type,cpu,memory_gib,on_failure,migratable\ndb,1,2,stay,no\n")
    assert load("types", "vm_type,cpu\ndb,2\n").startswith("db: cpu 1 -> 2\n")
    assert berth("types", "list").split()[-2:] == ["stay", "no"]


@pytest.mark.kafka
def test_a_resize_keeps_the_amounts_that_are_not_named(zone, load):
    load("machines", "machine_id,cpu,memory_gib,disk_gib,gpu\nwide,8,64,900,1\n")
    berth("vm", "create", "db", "--cpu=1", "--memory=2", "--disk=800", "--gpu=1", "--spot")
    assert berth("vm", "resize", "db", "--cpu=2", "--gpu=0").endswith(
        "db: cpu 1 -> 2, gpu 1 -> none\n"
    )
    (found,) = (vm for vm in zone.client.vms() if vm.vm_id == "db")
    assert (found.size, found.priority) == (size(2, 2, 800), -1)
    assert "not marked migratable" in berth("moves", "start", "db", exits=3)


@pytest.mark.kafka
def test_a_preset_keeps_what_is_no_preference_and_a_setting_says_what_it_was(zone, tmp_path):
    (tmp_path / "mine.toml").write_text("request_id_seconds = 1e6")
    berth("policy", "apply", tmp_path / "mine.toml")
    printed = berth("policy", "apply", "spread")
    assert "request_id_seconds 1000000.0 kept" in printed and "none -> [no_maintenance" in printed
    assert tomllib.loads(listed("policy", "show")["toml"])["request_id_seconds"] == 1e6
    assert (
        berth("settings", "set", "notice_seconds", "1min") == "notice_seconds is 60, and was 30\n"
    )


def test_validators_go_only_if_the_new_policy_says_so():
    current = '[[validators]]\nrule = "mine"\noptions = { "a b" = ["\\"\\n", true, 1.5], c = {} }'
    text, kept = with_what_it_leaves_out('[[preferences]]\nrule = "non_empty"', current)
    assert tomllib.loads(text) == {**tomllib.loads(current), "preferences": [{"rule": "non_empty"}]}
    assert kept == ["validators"]
    assert with_what_it_leaves_out("validators = []", current) == ("validators = []", [])


@pytest.mark.kafka
def test_on_a_terminal_a_cancel_asks_before_it_deletes(zone, load, monkeypatch):
    load("machines", "machine_id,cpu,memory_gib\nspare,8,8\n")
    monkeypatch.setattr("berth.cli.vms.vm._is_on_a_terminal", lambda: True)
    zone.client.create(Vm("kept", size(0.1)), request_id="deploy")
    asked = berth("vm", "cancel", "deploy", typed="\n", exits=1, both=True)
    assert "kept runs on" in asked and "Delete this VM?" in asked
    assert "kept released" in berth("vm", "cancel", "deploy", typed="y\n")
    assert berth("vm", "cancel", "not-yet-sent") == "cancelled\n"
    verdicts = [event for event in zone.events() if type(event) is Verdict and event.input]
    assert {verdict.input.actor for verdict in verdicts[-3:]} == {getpass.getuser()}


@pytest.mark.kafka
def test_a_stranded_vm_is_shown_with_its_reason(zone, load, monkeypatch):
    load("machines", "machine_id,cpu,memory_gib\nonly,99,8\n")
    zone.client.set_setting("failover_hold_percent", 100)
    zone.client.create(Vm("huge", size(99)))
    zone.client.change_machines("fenced", "only")
    found = listed("vm", "show", "huge")
    assert (found["cause"], found["size"]["cpu_millis"]) == ("stranded", 99000)
    assert "99 cores" in found["reason"] and found["reason"] in berth(
        "vm", "list", "--machine=only"
    )
    assert "is stranded" in berth("vm", "resize", "huge", "--cpu=1", exits=3)
    assert found["reason"] in berth("replay", "history", "--vm=huge")
    assert found["reason"] in berth("replay", "zone", "--vms")
    with monkeypatch.context() as patch:  # as once its tombstone has expired
        patch.setattr(vm_listing, "_in_placements", lambda *_: {})
        stranded = [vm for vm in zone.client.vms(stranded=True) if not vm.machine_id]
        assert [(vm.vm_id, vm.reason) for vm in stranded] == [("huge", found["reason"])]
    assert "huge released while stranded" in berth("vm", "delete", "huge")


@pytest.mark.kafka
def test_no_zone_is_made_unless_a_command_means_to(kafka, prefix, load, tmp_path, monkeypatch):
    monkeypatch.setenv("BERTH_BOOTSTRAP", kafka.bootstrap)
    monkeypatch.setenv("BERTH_PREFIX", prefix)
    connection, unanswered = Connection(kafka.bootstrap, prefix), "--timeout=0.01"
    for command in ("vm", "create", "x"), ("quota", "set", "acme"):
        assert "loading machines makes one" in berth(*command, "--cpu=1", exits=1)
    assert list_zones(connection) == []
    catalog = "vm_type,cpu,memory_gib\nsmall,1,1\n"
    assert "The zone a is new" in load("types", catalog, "--zone=a", unanswered, exits=1)
    berth("quota", "set", "acme", "--cpu=1", "--zone=b", unanswered, exits=1)
    assert "name a zone" in load("machines", "machine_id,cpu,memory_gib\nm,1,1\n", exits=1)
    assert list_zones(connection) == ["a", "b"]


@pytest.mark.kafka
def test_a_worker_that_comes_before_any_machine_gets_a_scheduler(kafka, prefix, tmp_path):
    class Noted(Processes):
        def launch(self, name, command):
            launched.append(command)

    launched, connection = [], Connection(kafka.bootstrap, prefix)
    create_job_topics(connection, "default", 1)
    Supervisor(Noted(connection, tmp_path), None).tend()
    assert launched == [["jobs", "scheduler", "--zone=default"]]
