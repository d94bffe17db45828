"""Hardware on the command line, on one live zone."""

import json

import pytest

from tests.cli.support import berth
from tests.streams.live import LiveZone

MACHINES = """machine_id,cpu,memory_gib,numa_cpu,numa_memory_gib,gpu,devices,taints
g,16,64,8+8,32+32,2,gpu:0@0;gpu:1@1,lab
"""


@pytest.mark.kafka
def test_a_vm_asks_for_hardware_and_a_device_fails(kafka, prefix, tmp_path, monkeypatch):
    monkeypatch.setenv("BERTH_BOOTSTRAP", kafka.bootstrap)
    monkeypatch.setenv("BERTH_PREFIX", prefix)
    (file := tmp_path / "machines.csv").write_text(MACHINES)
    asked = ["--cpu=5", "--memory=4", "--numa-nodes=1", "--gpu=0.5"]
    with LiveZone(kafka.bootstrap, prefix, tmp_path) as live:
        live.start("agent", "reconciler")
        berth("machines", "load", str(file), f"--zone={live.name}")
        assert "taints" in berth("explain", *asked)
        assert "failed devices: gpu:0" in berth("machines", "fail-device", "g", "gpu:0")
        berth("vm", "create", "v", *asked, "--tolerate=lab")
        assert "node:1 gpu:1" in berth("vm", "show", "v")
        assert "devices" in berth("vm", "create", "w", *asked, "--tolerate=lab", exits=3)
        assert "default/v stays on gpu:1" in berth("machines", "fail-device", "g", "gpu:1")
        shown = " ".join(berth("machines", "show", "g").split())
        assert "node:1 5 of 8 cores" in shown and "gpu:1 0.5 of 1 GPUs on node 1, failed" in shown
        file.write_text("machine_id,numa_cpu\ng,6+10\n")
        assert berth("machines", "load", str(file)).startswith("g: numa_cpu 8+8 -> 6+10\n")
        assert "failed devices: none" in berth("machines", "repair-device", "g", "gpu")
        berth("vm", "resize", "v", "--numa-nodes=2")
        resized = json.loads(berth("vm", "show", "v", "--json"))
        assert (resized["seat"]["numa_nodes"], resized["needs"]["tolerates"]) == ([0, 1], ["lab"])
