"""What `adopt` and `compare` make of files that describe a fleet as it runs."""

import json

import pytest

from allocator.model.zone import Zone
from tests.adoption.test_adopt import from_csv
from tests.cli.support import berth, files
from tests.importing.clusters import CLUSTER
from tests.importing.vsphere import sheets, workbook
from tests.manual.pages import ROOT, blocks
from tests.manual.test_commands import run
from tests.streams.live import LiveZone

MACHINES = "machine_id,cpu,memory_gib,machine_state\na,4,16,enabled\nb,4,16,\nc,4,16,cordoned\n"
VMS = "vm_id,cpu,memory_gib,machine_id\nv1,1,1,a\nv2,1,1,b\n"


def test_a_changed_state_is_drift(tmp_path):
    from_csv(tmp_path, zone := Zone(), MACHINES, VMS)
    later = MACHINES.replace("enabled", "unreachable").replace("cordoned", "enabled")
    assert [(f.subject, f.detail) for f in from_csv(tmp_path, zone, later, VMS).findings] == [
        ("a", "enabled in the zone, listed as down"),
        ("c", "cordoned in the zone, listed as enabled"),
    ]


def test_a_file_cannot_fence_a_machine(tmp_path):
    given = files(tmp_path, machines=MACHINES.replace("cordoned", "fenced"), vms=VMS)
    assert "line 4: machine_state must be one of" in berth("shadow", *given, exits=2)


@pytest.mark.parametrize(
    ("vms", "options", "in_use", "rejected"),
    [
        (VMS, [], 1, 0),
        (VMS, ["--keep-pins"], 2, 0),
        (VMS + "v3,1,1,\n", [], 2, 0),
        (VMS + "v3,4,1,c\nv4,4,1,c\n", [], 2, 1),
    ],
)
def test_compare_places_afresh_if_all_are_pinned_and_only_on_enabled_machines(
    tmp_path, vms, options, in_use, rejected
):
    given = [*files(tmp_path, machines=MACHINES, vms=vms), "--out", tmp_path / "report.html"]
    (result,) = json.loads(berth("compare", *given, "--policy", "pack", "--json", *options))
    assert (result["most_machines_in_use"], result["rejected"]) == (in_use, rejected)


@pytest.mark.kafka
def test_the_manuals_commands_fill_a_live_zone(kafka, prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BERTH_BOOTSTRAP", kafka.bootstrap)
    monkeypatch.setenv("BERTH_PREFIX", prefix)
    workbook(tmp_path / "RVTools_export.xlsx")
    sheets(tmp_path / "sheets")
    (tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": CLUSTER}))
    lines = "".join(blocks(ROOT / "docs" / "importing.md", "console")).splitlines()
    with LiveZone(kafka.bootstrap, prefix, tmp_path / "state") as live:
        live.start("agent", "reconciler")
        for line in lines:
            if line.startswith("$ berth "):
                run(line.removeprefix("$ "))
        assert "cordoned" in berth("machines", "show", "esx3")
        assert "stopped" in berth("vm", "show", "vm-4")
        cluster = ["--machines", "cluster/machines.csv", "--vms", "cluster/vms.csv"]
        assert "Adopted 4 machines and 11 VMs" in berth("adopt", *cluster)
