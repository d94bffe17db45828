import json
import random
import re
from collections import Counter

import pytest

from tests.cli.support import berth, checked, files, rows

MACHINES = "machine_id,cpu,memory_gib\nA,1,8\n"
EVERYTHING = {
    "machines": """machine_id,region,zone,cpu,memory_gib
a1,west,a,4,8
a2,west,a,4,8
b1,west,b,6,8
""",
    "types": "vm_type,cpu,memory_gib\nsmall,1,1\n",
    "quotas": "tenant,vms,cpu\nthrifty,,1\n",
    "vms": """vm_id,tenant,zone,region,type,cpu,memory_gib,start,end,priority,request_id,\
group,constraint,wait_seconds
wide,r,,west,,6,1,0,50,0,,,,
low1,t,a,,,4,1,1,,-1,pair,,,
low2,t,a,,,3,1,1,,-1,pair,,,
typed,thrifty,a,,small,,,2,,0,,,,
greedy,thrifty,a,,small,,,3,,0,,,,
urgent,t,a,,,4,1,4,,5,,,,
s0,g,,west,,0,0.1,5,,0,,s,spread:zone,
s1,g,,west,,0,0.1,5,,0,,s,spread:zone,
s2,g,,west,,0,0.1,5,,0,,s,spread:zone,
s3,g,,west,,0,0.1,5,,0,,s,spread:zone,
a0,g,,west,,0,0.1,6,9,0,,a,apart:zone,
a1,g,,west,,0,0.1,6,9,0,,a,apart:zone,
a2,g,,west,,0,0.1,6,9,0,,a,apart:zone,
waiter,g,,west,,99,1,7,8,0,,,,600
""",
}


def summary(out):
    return json.loads((out / "summary.json").read_text())


def test_events_at_one_time_come_in_the_documented_order(tmp_path):
    vms = "vm_id,cpu,memory_gib,start,end\nx,0.3,1,0,10\ny,0.7,1,0,\nz,0.3,1,10,10\nw,0.1,1,10,20\n"
    berth("simulate", *files(tmp_path, machines=MACHINES, vms=vms), "--out", tmp_path)
    assert rows(tmp_path) == [
        ("0", "x", "placed", "A"),
        ("0", "y", "placed", "A"),
        ("10", "x", "released", "A"),
        ("10", "z", "placed", "A"),
        ("10", "w", "rejected", ""),
        ("10", "z", "released", "A"),
    ]
    assert summary(tmp_path)["packing_density"] == 1


def test_a_victim_that_asks_to_come_back_is_moved_once_there_is_room(tmp_path):
    vms = "vm_id,cpu,memory_gib,start,end,priority,requeue\nx,1,1,0,30,-1,true\ny,1,1,10,20,,\n"
    berth("simulate", *files(tmp_path, machines=MACHINES, vms=vms), "--out", tmp_path)
    assert [row[:3] for row in rows(tmp_path) if row[1] == "x"] == [
        ("0", "x", "placed"),
        ("10", "x", "preempted"),
        ("20", "x", "moved"),
        ("30", "x", "released"),
    ]


def test_a_vm_that_starts_again_on_its_own_machine_has_no_row_for_it(tmp_path):
    vms = "vm_id,cpu,memory_gib,on_failure\nx,1,1,stay\n"
    changes = "time,machine_id,change\n5,A,fenced\n9,A,enable\n"
    berth(
        "simulate", *files(tmp_path, machines=MACHINES, vms=vms, changes=changes), "--out", tmp_path
    )
    assert rows(tmp_path) == [("0", "x", "placed", "A")]


def test_a_waiting_vm_is_answered_when_room_comes_or_time_is_up(tmp_path):
    vms = "vm_id,cpu,memory_gib,start,end,wait_seconds\nx,1,1,0,10,\ny,1,1,1,,20\nz,1,1,2,,30\n"
    berth("simulate", *files(tmp_path, machines=MACHINES, vms=vms), "--out", tmp_path)
    assert rows(tmp_path)[2:] == [("10", "y", "placed", "A"), ("32", "z", "rejected", "")]


@pytest.mark.parametrize("command", ["simulate", pytest.param("run", marks=pytest.mark.kafka)])
def test_regions_types_quotas_and_preemption_work_alike(command, tmp_path, request):
    broker = ["--bootstrap", request.getfixturevalue("kafka").bootstrap] if command == "run" else []
    berth(command, *files(tmp_path, **EVERYTHING), "--out", tmp_path, *broker)
    found = [row for row in rows(tmp_path) if row[2] != "preempted"]
    grouped = [row for row in found if row[1][0] in "sa"]
    assert Counter((vm[0], outcome, machine[:1]) for _, vm, outcome, machine in grouped) == {
        **{("s", "placed", zone): 2 for zone in "ab"},
        **{("a", outcome, zone): 1 for zone in "ab" for outcome in ("placed", "released")},
        ("a", "rejected", ""): 1,
    }
    others = [row for row in found if row not in grouped]
    assert [outcome for _, vm, outcome, _ in others if vm == "waiter"] == ["rejected"]
    assert sorted((vm, outcome, time) for time, vm, outcome, _ in others if vm != "waiter") == [
        ("greedy", "rejected", "3"),
        ("low1", "placed", "1"),
        ("low2", "placed", "1"),
        ("typed", "placed", "2"),
        ("urgent", "placed", "4"),
        ("wide", "placed", "0"),
        ("wide", "released", "50"),
    ]
    assert [time for time, _, outcome, _ in rows(tmp_path) if outcome == "preempted"] == ["4"]


@pytest.mark.parametrize("command", ["simulate", "run"])
def test_a_bad_file_exits_2_naming_file_line_and_cause(command, tmp_path):
    given = files(tmp_path, machines=MACHINES, vms="vm_id,cpu,memory_gib\nx,1,1\ny,-1,1\n")
    message = berth(command, *given, "--out", tmp_path / "out", exits=2)
    assert f"{tmp_path / 'vms.csv'}, line 3: cpu" in message
    assert not (tmp_path / "out").exists()


def test_a_seed_changes_ties_and_nothing_else_does(tmp_path):
    machines = "machine_id,cpu,memory_gib\n" + "".join(f"m{n},1,1\n" for n in range(50))
    given = files(tmp_path, machines=machines, vms="vm_id,cpu,memory_gib\nx,1,1\n")

    def chosen(seed):
        berth("simulate", *given, "--out", tmp_path, "--seed", seed)
        return rows(tmp_path)[0][3]

    assert chosen(0) == "m0" != chosen(1) == chosen(1) != chosen(2)


def test_a_simulated_vm_is_explained(tmp_path):
    given = files(tmp_path, machines=MACHINES, vms="vm_id,cpu,memory_gib\nx,0.5,1\ny,1,1\n")
    assert "asked for 1 cores; the most on offer is 0.5" in berth("explain", "y", *given)


def test_a_simulated_vm_is_explained_under_the_settings_given(tmp_path):
    vms = "vm_id,cpu,memory_gib,priority\nx,1,1,0\ny,1,1,1\n"
    given = files(tmp_path, machines=MACHINES, vms=vms)
    assert berth("explain", "y", *given).startswith("rejected")
    assert "evicting default/x" in berth("explain", "y", *given, "--set=evictable_below=1")


@pytest.mark.parametrize("command", ["simulate", pytest.param("run", marks=pytest.mark.kafka)])
def test_real_group_constraints_are_kept(command, shared, tmp_path, request):
    machines, vms = (shared / "data" / "huawei-topology" / f"{n}.csv" for n in ("machines", "vms"))
    more = (
        ["--agents=2", "--bootstrap", request.getfixturevalue("kafka").bootstrap]
        if command == "run"
        else []
    )
    berth(command, "--machines", machines, "--vms", vms, "--out", tmp_path, *more)
    report = checked(shared, machines, vms, tmp_path, *([] if more else ["--ordered"]))
    assert report["placed"] == summary(tmp_path)["placed"]
    if not more:
        assert report["rejected"] <= 20
        assert report["packing_density"] == round(summary(tmp_path)["packing_density"], 4)


@pytest.mark.parametrize("seed", range(3))
def test_a_crowded_mixed_workload_with_machine_changes_passes_the_checker(
    seed, shared, tmp_path, monkeypatch
):
    mix = ["--grouped=0.3", "--ganged=0.2", "--urgent=0.1", "--fill=1.1", f"--seed={seed}"]
    berth("generate", "--out", tmp_path, "--machines=60", "--cluster-size=30", "--hours=12", *mix)
    rng, machines, vms = random.Random(seed), tmp_path / "machines.csv", tmp_path / "vms.csv"
    # The checker does not know of room that is held for a stranded VM.
    monkeypatch.setattr("allocator.waiting.holding.choose_holds", lambda *_: ())
    # It also judges a group at each `preempted` row, when its failover may be half done.
    vms.write_text(re.sub(r"(:[a-z]+,[^,]*),restart,", r"\1,stay,", vms.read_text()))
    names = [line.split(",")[0] for line in machines.read_text().splitlines()[1:]]
    changes = "time,machine_id,change\n"
    for name in rng.sample(names, 24):
        time, change = (
            rng.randrange(1, 6) * 5000,
            rng.choice(["cordon", "drain", "unreachable", "fenced"]),
        )
        changes += f"{time},{name},{change}\n{time + 7000},{name},enable\n"
    given = files(tmp_path, changes=changes)
    berth("simulate", "--machines", machines, "--vms", vms, "--out", tmp_path, *given)
    report = checked(shared, machines, vms, tmp_path, *given, "--evictable-below=0")
    assert min(report[outcome] for outcome in ("rejected", "preempted", "moved", "stranded")) > 0


@pytest.mark.parametrize("command", ["simulate", pytest.param("run", marks=pytest.mark.kafka)])
def test_resizes_and_cancels_work_alike(command, tmp_path, request):
    given = files(
        tmp_path,
        machines="machine_id,cpu,memory_gib\nA,4,8\n",
        vms="vm_id,cpu,memory_gib,start,wait_seconds\nx,2,1,0,\nwaiter,4,1,3,600\n",
        edits="time,vm_id,edit,cpu,memory_gib\n1,x,resize,3,1\n2,x,resize,5,1\n4,x,cancel,,\n",
    )
    broker = ["--bootstrap", request.getfixturevalue("kafka").bootstrap] if command == "run" else []
    berth(command, *given, "--out", tmp_path, *broker)
    assert [row[1:3] for row in rows(tmp_path)] == [
        ("x", "placed"),
        ("x", "resized"),
        ("x", "not_resized"),
        ("x", "released"),
        ("waiter", "placed"),
    ]
    assert [row[0] for row in rows(tmp_path)[:4]] == ["0", "1", "2", "4"]
