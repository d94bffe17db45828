import json

import click
import pytest

from berth.cli import cli
from tests.cli.support import berth
from tests.streams.live import LiveZone


def commands(command=cli, path=()):
    yield path, command
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from commands(command.get_command(None, name), (*path, name))


def test_every_command_has_help_with_an_example_and_every_listing_has_json():
    for path, command in commands():
        assert "Example" in (shown := berth(*path, "--help")), path
        assert "--json" in shown or command.name not in ("list", "show"), path


@pytest.fixture
def zone(kafka, prefix, tmp_path, monkeypatch):
    monkeypatch.setenv("BERTH_BOOTSTRAP", kafka.bootstrap)
    monkeypatch.setenv("BERTH_PREFIX", prefix)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "machines.csv").write_text(
        "machine_id,zone,rack,cpu,memory_gib\nA,z1,a,8,32\nB,z1,b,8,32\n"
    )
    with LiveZone(kafka.bootstrap, prefix, tmp_path) as live:
        live.start("agent", "reconciler")
        assert berth("machines", "load", "machines.csv") == "2 machines loaded into z1\n"
        yield live


@pytest.mark.kafka
def test_a_vms_life(zone):
    asked = ["--cpu=2", "--memory=4Gi", "--group=web=apart:rack"]
    assert "w2 placed on B in z1" in berth("vm", "create", "w1", "w2", *asked)
    assert "apart" in berth("vm", "create", "w3", *asked, "--request-id=third", exits=3)
    assert "Why not A: apart" in berth("explain", "third", "--machine=A")
    berth("vm", "resize", "w1", "--cpu=500m", "--memory=1")
    assert json.loads(berth("vm", "show", "w1", "--json"))["size"]["cpu_millis"] == 500
    assert "holds 1 VMs" in berth("machines", "remove", "B", exits=3)
    berth("vm", "delete", "w2")
    berth("machines", "cordon", "B")
    assert [vm["vm_id"] for vm in json.loads(berth("vm", "list", "--json"))] == ["w1"]
    listed = json.loads(berth("machines", "list", "--json"))
    assert [(m["state"], m["free"]["cpu_millis"]) for m in listed] == [
        ("enabled", 7500),
        ("cordoned", 8000),
    ]


@pytest.mark.kafka
def test_types_quotas_and_policy(zone, tmp_path):
    (tmp_path / "types.csv").write_text("vm_type,cpu,memory_gib\nsmall,1,2\n")
    berth("types", "load", "types.csv")
    berth("quota", "set", "default", "--cpu=1")
    assert berth("policy", "apply", "spread").startswith("applied as version 1\n")
    assert json.loads(berth("vm", "create", "x", "--type=small", "--json"))["policy_version"] == 1
    assert "quota" in berth("explain", "--type=small")
    assert json.loads(berth("quota", "list", "--json")) == [
        {"tenant": "default", "resource": "cpu", "used": 1, "limit": 1}
    ]
    assert "small" in berth("types", "list")
    (tmp_path / "policy.toml").write_text(berth("policy", "show"))
    assert "is valid" in berth("policy", "check", "policy.toml")


@pytest.mark.kafka
def test_names_cannot_command_the_terminal(zone):
    assert "\x1b" not in berth("vm", "create", "\x1b[2Jx", "--cpu=1") + berth("vm", "list")
    assert "\\x1b[2Jx" in berth("vm", "list")


@pytest.mark.kafka
def test_a_public_catalog_loads_as_it_is(zone, shared):
    assert berth("types", "load", shared / "data" / "azure-vm-types.csv") == "563 types loaded\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["vm", "create", "x", "--cpu=lots"], "lots"),
        (["vm", "create", "x", "--cpu=1", "--group=web=appart"], "apart"),
        (["vm", "create", "x", "--zone=z"], "size or a type"),
        (["vm", "create", "x", "--cpu=1", "--spot", "--priority=3"], "not both"),
        (["vm", "resize", "x"], "the amounts to change, or a type"),
        (["quota", "set", "acme", "--zone=z"], "give a limit"),
        (["policy", "check", "absent.toml"], "absent.toml"),
    ],
)
def test_bad_arguments_exit_2_before_any_broker_is_needed(arguments, cause):
    assert cause in berth(*arguments, exits=2)
