import json
import re

import numpy as np
import pytest

from allocator.model.zone import Zone
from allocator.policy import PRESETS
from berth.analysis.compare.meter import MOST_SAMPLES, Meter
from berth.analysis.stranding import stranded_in
from tests.allocator.bench import Bench, vm
from tests.packing.support import berth, berth_json, files
from tests.streams.live import LiveZone

MACHINES = "machine_id,cpu,memory_gib\na,8,32\nb,8,32\n"
VMS = "vm_id,cpu,memory_gib,start,end\nv1,2,8,0,\nv2,2,8,10,\nv3,8,32,40,\n"


@pytest.mark.parametrize(("gib_a_cpu", "cpus_stranded"), [(10, 4), (8, 0)])
def test_memory_that_runs_out_first_strands_cpus(gib_a_cpu, cpus_stranded):
    bench = Bench()
    bench.machine("m", 16, 128)
    bench.create(vm("job", 1, gib_a_cpu))
    assert stranded_in(bench.zone) == {"cpu": cpus_stranded, "memory": 128 % gib_a_cpu}


def test_gpus_are_stranded_by_cpus_and_a_machine_without_gpus_strands_nothing_for_that():
    bench = Bench()
    bench.machine("gpus", 8, 32, gpu=4)
    bench.machine("plain", 8, 32)
    bench.machine("unused", 8, 999, gpu=8)
    bench.create(vm("a", 8, 32, gpu=1, machine_id="gpus"), vm("b", 2, 8, machine_id="plain"))
    assert stranded_in(bench.zone) == pytest.approx({"cpu": 0, "memory": 0, "gpu": 3})


def test_each_policy_gets_its_own_figures(tmp_path):
    inputs = files(tmp_path, MACHINES, VMS)
    policies = ("--policy", "pack", "--policy", "spread")
    pack, spread = berth_json("compare", *inputs, *policies, "--out", tmp_path / "r.html")
    assert pack["packing_density"] == pytest.approx((10 * 0.25 + 30 * 0.5) / 40)
    assert (pack["mean_machines_in_use"], pack["most_machines_in_use"]) == (1, 2)
    assert (pack["placed"], pack["rejected"]) == (3, 0)
    assert (spread["packing_density"], spread["mean_machines_in_use"]) == (0.25, 1.75)
    assert spread["rejected_by_size"] == {"8 cores, 32 GiB of memory": 1}
    assert [s["machines_in_use"] for s in spread["samples"] if s["seconds"] < 10] == [1] * 100


def test_the_figures_are_those_of_simulate(tmp_path):
    berth("generate", "--out", tmp_path, "--machines", 20, "--hours", 6, "--fill", 1.05)
    inputs = ("--machines", tmp_path / "machines.csv", "--vms", tmp_path / "vms.csv")
    berth("simulate", *inputs, "--out", tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    results = berth_json("compare", *inputs, "--out", tmp_path / "r.html")
    assert {result["policy"] for result in results} == set(PRESETS)
    assert summary["rejected"] > 0
    for figure in ("placed", "rejected", "packing_density"):
        assert results[0][figure] == summary[figure]


def test_the_report_is_one_file_in_which_names_stay_text(tmp_path):
    policy = tmp_path / "<img src=x onerror=y>.toml"
    policy.write_text('preferences = [{ rule = "most_free", buckets = 100 }]')
    inputs = files(tmp_path, MACHINES, VMS)
    result = berth("compare", *inputs, "--policy", policy, "--out", tmp_path / "r.html")
    assert "0.2500" in result.stdout
    page = (tmp_path / "r.html").read_text()
    assert re.findall('role="img" aria-label="(.*?)"', page) == [
        *("Packing density", "Machines in use", "Stranded cores", "Stranded memory (GiB)"),
        "Rejections by size",
    ]
    assert "&lt;img src=x" in page
    assert not re.search(r"<(img|script|link)|https?:|url\(|nan", page)


def test_vms_that_all_start_at_once_are_compared_by_the_final_state(tmp_path):
    inputs = files(tmp_path, MACHINES, "vm_id,cpu,memory_gib\nv1,2,8\nv2,2,8\n")
    (pack,) = berth_json("compare", *inputs, "--policy", "pack", "--out", tmp_path / "r.html")
    assert (pack["packing_density"], pack["mean_machines_in_use"]) == (0.5, 1)


def test_a_long_history_keeps_a_bounded_number_of_even_samples():
    meter = Meter([Zone()], 0, 1)
    meter.pass_time(1e7)
    meter.stop_clock()
    seconds = [sample.seconds for sample in meter.result("any").samples]
    assert MOST_SAMPLES // 2 <= len(seconds) <= MOST_SAMPLES
    assert len(set(np.diff(seconds[:-1]))) == 1


def test_bad_input_is_refused_before_any_work(tmp_path):
    inputs = files(tmp_path, MACHINES, VMS)
    assert "--ledger" in berth("compare", exit_code=2).stderr
    assert "neither a preset" in berth("compare", *inputs, "--policy", "pak", exit_code=2).stderr
    assert ".html" in berth("compare", *inputs, "--out", inputs[3], exit_code=2).stderr
    assert inputs[3].read_text() == VMS


@pytest.mark.kafka
def test_a_live_zone_is_compared_by_its_ledger_and_asked_for_its_room(kafka, prefix, tmp_path):
    with LiveZone(kafka.bootstrap, prefix, tmp_path).start("agent", "reconciler") as zone:
        zone.machines(a=8, b=8)
        for number, cores in enumerate((2, 2, 8)):
            assert zone.client.create(vm(f"v{number}", cores, 8)).outcome == "placed"
    where = ("--bootstrap", kafka.bootstrap, "--prefix", prefix)
    options = ("--ledger", "--policy", "spread", "--out", tmp_path / "r.html")
    recorded, spread = berth_json("compare", *where, *options)
    assert (recorded["placed"], recorded["rejected"]) == (3, 0)
    assert (spread["placed"], spread["rejected"]) == (2, 1)
    assert [room["fits"] for room in berth_json("capacity", *where)] == [2, 0]
