"""Runs the recipes in order on one zone, and checks that each does what it says."""

import csv
import re
from pathlib import Path

import pytest

from berth import Adoptee, Adoption, Vm, size
from tests.cli.support import berth
from tests.manual.hosts import hosts_confirming
from tests.manual.pages import ROOT
from tests.manual.test_commands import MACHINES_CSV, lay_out_script, run
from tests.streams.live import LiveZone

pytestmark = pytest.mark.kafka
_, *SECTIONS = re.split(r"^## ", (ROOT / "docs" / "recipes.md").read_text(), flags=re.MULTILINE)
RECIPES = dict(section.split("\n", 1) for section in SECTIONS)


def follow(title, unfollowed):
    """Writes the files that it shows, each under the last name before it, and runs its commands."""
    text = unfollowed.pop(title)
    for name, content in re.findall(r"`([\w-]+\.csv)`[^`]*```csv\n(.*?)```", text, re.DOTALL):
        Path(name).write_text(content)
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        for line in block.splitlines():
            run(line)


def rows(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def test_each_recipe_does_its_job(kafka, prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BERTH_BOOTSTRAP", kafka.bootstrap)
    monkeypatch.setenv("BERTH_PREFIX", prefix)
    Path("machines.csv").write_text(MACHINES_CSV)
    Path("vms.csv").write_text("vm_id,cpu,memory_gib,start,machine_id\nold,2,4,0,m1\n")
    lay_out_script(tmp_path)
    recipes = dict(RECIPES)
    with LiveZone(kafka.bootstrap, prefix, tmp_path / "state") as live:
        client = live.start("agent", "reconciler").client

        def vms(**filters):
            return {vm.vm_id: vm for vm in client.list_vms(all_tenants=True, **filters)}

        with hosts_confirming(client):
            follow("Going to production", recipes)
            assert vms()["old"].machine_id == "m1" and len(rows("fleet/machines.csv")) == 9

            follow("A rolling upgrade", recipes)
            assert sorted(Path("upgraded").read_text().split()) == [f"m{n}" for n in range(1, 10)]
            assert vms()["old"].machine_id != "m1"

            guests = [Adoptee("t", Vm(f"v{n}", size(1, 10))) for n in range(5)]
            client.adopt([Adoption("m7", guests)])
            follow("A shrunken host", recipes)
            assert [vm.size for vm in vms(machine_id="m7").values()] == [size(1, 10)] * 3

        follow("Spot VMs", recipes)
        assert vms()["render-1"].priority < 0

        follow("Protecting GPU hosts", recipes)
        assert list(vms(machine_id="g1")) == ["train-1"]

        follow("Chargeback", recipes)
        assert ["acme", "4711"] in [list(row.values())[:2] for row in rows("usage.csv")]

        follow("A tenant that leaves", recipes)
        assert "shop-1" not in vms() and rows("acme-final.csv")
        assert "acme" not in berth("tenant", "list")
    assert not recipes
