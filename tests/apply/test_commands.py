"""`berth diff`, `apply`, `export` and --region, on the two live zones of one region."""

import csv
import json
import uuid
from contextlib import ExitStack

import pytest

from berth import Machine, Needs, Vm, size
from streams.kafka.connection import Connection
from streams.kafka.topics import list_zones
from tests.cli.support import berth, parse
from tests.manual.pages import ROOT, blocks
from tests.streams.live import LiveZone

pytestmark = pytest.mark.kafka

HEADER = "machine_id,rack,cpu,memory_gib,gpu\n"
ROWS = [f"m{n},r{n},8,32,2\n" for n in range(6)]


@pytest.fixture(scope="module")
def region(kafka, tmp_path_factory):
    prefix, folder = f"t{uuid.uuid4().hex[:10]}", tmp_path_factory.mktemp("zones")
    with ExitStack() as stack:
        a, b = (stack.enter_context(LiveZone(kafka.bootstrap, prefix, folder, z)) for z in "ab")
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        where = {"BOOTSTRAP": kafka.bootstrap, "PREFIX": prefix, "TENANT": "t", "ZONE": "a"}
        for name, value in where.items():
            patch.setenv(f"BERTH_{name}", value)
        for zone in a, b:
            zone.start("agent", "reconciler")
        a.client.load_machines(
            Machine(f"m{n}", size(8, 32, gpu=2), rack=f"r{n}", region="eu") for n in range(6)
        )
        b.client.load_machines(Machine(f"b{n}", size(4, 8), region="eu") for n in range(2))
        a.client.create(Vm("db", size(4, 24), needs=Needs(machine_id="m0")))
        b.client.create(Vm("web", size(1, 1)))
        yield a, b


def listed(*command, **expected):
    return json.loads(berth(*command, "--json", **expected))


def test_apply_sends_only_what_differs_and_nothing_the_second_time(region, folder):
    a, _ = region
    a.client.change_machines("cordon", "m1")
    wanted = folder(
        machines="machine_id,labels\nm1,ssd\nm2,\n",
        types="vm_type,cpu,memory_gib\nsmall,1,2\n",
        quotas="tenant,vms\nacme,5\n",
        policy='seed = 3\npreferences = [{ rule = "non_empty" }]',
        settings='notice_seconds = "2min"\nconfirm_moves = true',
    )
    before = len(a.events())
    shown = berth("diff", wanted, exits=5)
    for line in (
        "~ setting notice_seconds: 30 -> 120",
        "+ type small: cpu 1, memory 2",
        "+ quota acme: vms 5",
        "~ machine m1: labels none -> ssd",
        "? machine m0, m3, m4, m5: not in the folder",
    ):
        assert line in shown
    assert listed("apply", wanted, "--reason=commit 1a2b")["applied"] == 5
    after = a.events()
    assert listed("diff", wanted)["zones"][0]["unlisted"] == {"machine": ["m0", "m3", "m4", "m5"]}
    assert "nothing to change" in berth("apply", wanted) and a.events() == after
    assert {e.input.reason for e in after[before:] if hasattr(e, "input")} == {"commit 1a2b"}
    m1 = listed("machines", "list")[1]
    assert (m1["state"], m1["rack"], m1["labels"]) == ("cordoned", "r1", ["ssd"])


def test_a_plan_that_cuts_much_asks_first(region, folder, monkeypatch):

    smaller = folder(machines="machine_id,cpu\nm4,4\nm5,4\n")
    shown = berth("apply", smaller, exits=3, both=True)
    assert "2 of the 6 machines would be removed or cut down" in shown and "--yes" in shown
    monkeypatch.setattr("berth.cli.config.folder._is_on_a_terminal", lambda: True)
    assert "Apply this plan?" in berth("apply", smaller, typed="\n", exits=1, both=True)
    with monkeypatch.context() as patch:
        patch.setattr(
            "click.confirm", lambda *_, **__: berth("machines", "fail-device", "m4", "gpu:1")
        )
        assert "has changed meanwhile" in berth("apply", smaller, exits=3, both=True)
    assert "2 applied in a" in berth("apply", smaller, typed="y\n")


def test_nothing_is_sent_if_any_part_is_bad_or_would_be_refused(region, folder):
    a, _ = region
    before, types = a.events(), "vm_type,cpu,memory_gib\nnew,1,1\n"
    in_use = folder(machines=HEADER + "".join(ROWS[1:]), types=types)
    answer = listed("apply", in_use, "--prune", "--yes", exits=3)
    assert "'m0' holds 1 VMs" in answer["zones"][0]["refusals"][0] and answer["applied"] == 0
    bad = folder(types=types, b__settings="start_attempts = 0")
    assert "b/settings.toml: start_attempts must" in berth("apply", bad, "--region=eu", exits=2)
    assert "would be in each of a, b" in berth("apply", in_use, "--region=eu", exits=2)
    assert "it is for b, and not a" in berth("apply", folder(b__types=types), exits=2)
    assert "the regions are: eu" in berth("apply", in_use, "--region=us", exits=2)
    assert "not both" in berth("apply", in_use, "--region=eu", "--zone=a", exits=2)
    assert a.events() == before


def test_a_region_shares_the_files_at_the_top_unless_a_zone_has_its_own(region, folder):
    wanted = folder(
        machines="machine_id,zone,cpu,memory_gib\nb0,b,4,8\nb1,b,4,8\nb2,b,4,8\n",
        quotas="tenant,vms\nlab,7\n",
        b__quotas="tenant,vms\nlab,2\n",
        far__machines="machine_id,region,cpu,memory_gib\nf,us,1,1\n",
    )
    assert listed("apply", wanted, "--region=eu")["applied"] == 3
    quotas = listed("quota", "list", "--region=eu")
    assert {
        q["zone"]: q["limit"] for q in quotas if (q["tenant"], q["resource"]) == ("lab", "vms")
    } == {"a": 7, "b": 2}


def test_an_export_agrees_with_its_zones_and_replaces_nothing_unasked(region, tmp_path):
    assert len(listed("export", tmp_path, "--region=eu")["written"]) == 10
    assert not listed("diff", tmp_path, "--region=eu", "--prune")["differs"]
    (edited := tmp_path / "zones" / "a" / "settings.toml").write_text("# mine\n")
    assert str(edited) in berth("export", tmp_path, exits=3) and edited.read_text() == "# mine\n"
    assert listed("export", tmp_path, "--yes")["written"] == [str(edited)]


def test_apply_makes_a_new_zone_and_diff_does_not(kafka, prefix, folder):
    where = [f"--bootstrap={kafka.bootstrap}", f"--prefix={prefix}", "--region=us"]
    wanted = folder(c__machines=HEADER + ROWS[0])
    assert "Zone c is new: 1 to add" in berth("diff", wanted, *where, exits=5)
    assert list_zones(connection := Connection(kafka.bootstrap, prefix)) == []
    assert "has not answered" in berth(
        "apply", wanted, *where, "--timeout=0.01", exits=1, both=True
    )
    assert list_zones(connection) == ["c"]


def test_types_quotas_and_machines_are_changed_in_each_zone_of_a_region(region, folder):
    a, _ = region
    files = folder(
        types="vm_type,cpu,memory_gib\nboth,1,1\n",
        machines="machine_id,zone,hardware_generation\nb1,b,2\n",
    )
    assert "loaded into b" in berth("types", "load", files / "types.csv", "--region=eu")
    types = listed("types", "list", "--region=eu")
    assert [each["zone"] for each in types if each["name"] == "both"] == ["a", "b"]
    a.client.remove_type("both")
    assert berth("types", "remove", "both", "--region=eu") == "b: removed the type both\n"
    assert berth("quota", "set", "x", "--cpu=3", "--region=eu").count("x: cpu none -> 3") == 2
    a.client.remove_quota("x")
    assert berth("quota", "remove", "x", "--region=eu").startswith("b: removed the quota")
    loaded = berth("machines", "load", files / "machines.csv", "--region=eu")
    assert "b: b1: hardware_generation 0 -> 2" in loaded
    zoneless = folder(machines=HEADER + ROWS[0]) / "machines.csv"
    assert "needs the column zone" in berth("machines", "load", zoneless, "--region=eu", exits=2)


def test_listings_and_history_cover_a_region(region, tmp_path):
    _, b = region
    b.client.move("web")
    header, *rows = (line.split() for line in berth("machines", "list", "--region=eu").splitlines())
    assert (header[0], header[-2], rows[0][:2], rows[-1][0]) == ("ZONE", "GPU", ["a", "m0"], "b")
    vms = listed("vm", "list", "--region=eu")
    assert [(vm["zone"], vm["vm_id"]) for vm in vms] == [("a", "db"), ("b", "web")]
    assert berth("moves", "list", "--region=eu").splitlines()[1].split()[:3] == ["b", "t", "web"]
    history = listed("replay", "history", "--tenant=t", "--region=eu")
    assert [(row["zone"], row["change"]) for row in history] == [
        ("a", "placed"),
        ("b", "placed"),
        ("b", "moving"),
    ]
    berth("replay", "export", tmp_path / "all.csv", "--region=eu")
    with (tmp_path / "all.csv").open() as file:
        events = [(row["time"], row["zone"]) for row in csv.DictReader(file)]
    assert [time for time, _ in events] == sorted(time for time, _ in events)
    assert {zone for _, zone in events} == {"a", "b"}
    assert "b: 1 VMs on" in berth("replay", "zone", "--vms", "--region=eu")
    compared = listed("replay", "what-if", "--policy=spread", "--region=eu")
    assert [(each["zone"], each["recorded"]["running"]) for each in compared] == [
        ("a", 1),
        ("b", 1),
    ]
    assert "own offsets" in berth("replay", "zone", "--offset=1", "--region=eu", exits=2)
    for line in blocks(ROOT / "docs" / "regions.md", "console")[1].splitlines():
        parse(line.split()[2:])
