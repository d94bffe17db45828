import csv
import json
import os
import signal
import subprocess
import sys

import pytest

from berth.files.growing import follow_vms
from tests.adoption.test_adopt import FLAVORS, HYPERVISORS, SERVICES
from tests.cli.support import berth, files, rows

MACHINES = "machine_id,cpu,memory_gib\na,4,16\nb,4,16\nc,4,16\n"
HEADER = "vm_id,cpu,memory_gib,machine_id,start,end,priority\n"


def shadow(folder, vms, *options, machines=MACHINES):
    options += (*files(folder, machines=machines, vms=HEADER + vms), "--out", folder / "out.csv")
    score = json.loads(berth("shadow", *options, "--json").splitlines()[-1])
    with (folder / "out.csv").open() as file:
        return score, list(csv.DictReader(file))


def saved(score):
    return [score[name]["saved"] for name in ("peak", "end", "machine_hours")]


def test_the_savings_at_peak_at_the_end_and_over_time(tmp_path):
    vms = "v1,1,1,a,0,,\nv2,1,1,b,0,,\nv3,1,1,c,3600,7200,\nv4,1,1,a,10800,,\n"
    score, choices = shadow(tmp_path, vms)
    assert (saved(score), score["machine_hours"]["real"], score["same_machine"]) == (
        [2, 1, 4],
        7,
        2,
    )
    assert [choice["berth_machine_id"] for choice in choices] == ["a"] * 4


def test_vms_from_before_a_time_stay_where_they_are(tmp_path):
    score, choices = shadow(tmp_path, "v1,1,1,a,0,,\nv2,1,1,b,0,,\nv3,1,1,c,9,,\n", "--since=9")
    assert [choice["outcome"] for choice in choices] == ["inherited", "inherited", "placed"]
    assert score["end"] == {"real": 3, "berth": 2, "saved": 1}


@pytest.mark.parametrize(
    "vms, outcome",
    [
        ("v1,4,1,a,0,,\nv2,9,1,b,0,,\nv3,0.5,1,b,3600,3600,\n", "rejected"),
        ("v1,4,1,a,0,,-1\nv2,4,1,b,0,,-1\nv3,4,1,c,0,,-1\nv4,4,1,a,3600,,5\n", "preempted"),
    ],
)
def test_a_vm_that_berth_would_not_run_is_shown_and_is_no_saving(tmp_path, vms, outcome):
    score, choices = shadow(tmp_path, vms)
    (unplaced,) = (choice for choice in choices if choice["outcome"] == outcome)
    assert unplaced["reason"] and score["overfull"] and max(saved(score)) <= 0


def test_odd_real_placements_are_reported_and_are_not_fatal(tmp_path):
    score, choices = shadow(tmp_path, "v1,3,1,a,0,,\nv2,3,1,a,1,,\nv3,1,1,x,2,,\nv4,1,1,,3,,\n")
    assert [(choice["outcome"], choice["real_fault"]) for choice in choices] == [
        ("placed", ""),
        ("placed", "overfull: its VMs use 6 cores, and it offers 4"),
        ("placed", "unknown machine"),
        ("not_placed", ""),
    ]
    assert score["end"] == {"real": 1, "berth": 2, "saved": -1}


def test_berth_agrees_with_its_own_simulation(tmp_path):
    berth("generate", "--machines=12", "--hours=6", "--out", tmp_path)
    machines, (vms,) = tmp_path / "machines.csv", tmp_path.glob("vms.csv*")
    berth("simulate", "--machines", machines, "--vms", vms, "--out", tmp_path)
    placed = {
        vm_id: machine for _, vm_id, outcome, machine in rows(tmp_path) if outcome == "placed"
    }
    header, *lines = vms.read_text().splitlines()
    real = [f"{header},machine_id", *(f"{x},{placed.get(x.split(',')[0], '')}" for x in lines)]
    options = files(tmp_path, vms="\n".join(real))
    score = json.loads(berth("shadow", "--machines", machines, *options, "--json"))
    assert (score["same_machine"], saved(score)) == (len(placed), [0, 0, 0])


def test_successive_listings(tmp_path):
    paths = []
    for hour, hosts in enumerate(({"s1": 1}, {"s1": 1, "s2": 2}, {"s1": 2, "s2": 2}, {"s2": 2})):
        servers = [
            {"ID": name, "Status": "ACTIVE", "Host": f"cmp{host}", "Flavor": "m1.small"}
            for name, host in hosts.items()
        ]
        paths.append(tmp_path / f"{hour}.json")
        paths[-1].write_text(json.dumps(servers))
        os.utime(paths[-1], (0, hour * 3600))
    command = ("shadow", "--hypervisors", HYPERVISORS, "--flavors", FLAVORS, "--json")
    score = json.loads(berth(*command, *paths))
    assert (saved(score), score["outcomes"]) == (
        [1, 0, 1],
        {"inherited": 1, "placed": 1, "moved": 1},
    )
    assert saved(json.loads(berth(*command, *paths, "--every=2h"))) == [1, 0, 2]
    disabled = tmp_path / "services.json"
    disabled.write_text(SERVICES.read_text().replace("enabled", "disabled"))
    assert json.loads(berth(*command, *paths, "--services", disabled))["outcomes"]["rejected"] == 1
    assert "no newer" in berth(*command, *paths[::-1], exits=2)


def test_a_growing_file_is_read_by_whole_rows_and_a_bad_one_is_skipped(tmp_path, caplog):
    path = tmp_path / "vms.csv"
    path.write_text(HEADER + "v1,1,1,a,0,,\nv2,1,")
    with path.open("rb") as stream:
        tables = follow_vms(path, stream, [])
        assert next(tables).vm_ids == ["v1"]
        with path.open("a") as file:
            file.write("1,a,0,,\nv3,many,1,a,0,,\nv4,1,1,a,0,,\n")
        path.unlink()
        assert [name for table in tables for name in table.vm_ids] == ["v2", "v4"]
    assert "line 4: cpu" in caplog.text


@pytest.mark.parametrize("options", [(), ("--follow",)])
def test_a_log_gives_the_same_score_whole_or_followed(tmp_path, monkeypatch, options):
    monkeypatch.setattr("berth.files.growing._was_replaced", lambda *_: True)
    log = "v1,1,1,a,0,,\nv2,1,1,b,3600,,\nv1,1,1,c,5400,,\nv1,1,1,c,5400,7200,\nv3,1,1,b,9000,,\n"
    score, _ = shadow(tmp_path, log, *options)
    assert (saved(score), score["outcomes"]) == ([1, 0, 1], {"placed": 3, "moved": 1})


def test_a_pipe_is_followed_until_it_is_interrupted(tmp_path):
    options = [*files(tmp_path, machines=MACHINES), "--vms=-", "--json"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "berth", "shadow", *options], **pipes) as process:
        for lines in (HEADER + "v1,1,1,a,0,,", "v2,1,1,b,0,,", "v2,1,1,b,0,3600,\nv3,1,1,,7200,,"):
            print(lines, file=process.stdin, flush=True)
            choice = json.loads(process.stdout.readline())
        assert (choice["vm_id"], choice["outcome"]) == ("v3", "not_placed")
        process.send_signal(signal.SIGTERM)
        assert saved(json.loads(process.stdout.readline())) == [1, 0, 1]
    assert process.returncode == 0
