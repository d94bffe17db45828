"""Runs the `berth` commands of each page's examples from top to bottom, on a zone of its own."""

import shlex
import shutil
from contextlib import nullcontext
from glob import glob
from pathlib import Path

import pytest
from click.testing import CliRunner

from berth import Machine, Vm, size
from berth.cli import cli
from tests.cli.support import parse
from tests.manual.hosts import hosts_confirming
from tests.manual.pages import PAGES, ROOT, blocks, name_of, shell_lines
from tests.packing.test_importers import NODES, PODS, azure_file
from tests.streams.live import LiveZone

pytestmark = pytest.mark.kafka

# These run until they are stopped, or need a service that does. Their own tests run them, so here
# they are only parsed.
SERVICES = (
    "berth agent",
    "berth gateway",
    "berth jobs scheduler",
    "berth jobs submit",
    "berth kafka",
    "berth observer",
    "berth reconciler",
    "berth up",
    "berth watch",
    "berth worker",
)
ELSEWHERE = ("--follow", "kafka-1:9093", "examples/custom-rule/policy.toml")
MACHINES = [Machine(f"m{n}", size(16, 64), rack=f"r{n}") for n in range(1, 10)]
MACHINES_CSV = "machine_id,rack,cpu,memory_gib\n" + "".join(
    f"m{n},r{n},16,64\n" for n in range(1, 10)
)
VMS_CSV = "vm_id,cpu,memory_gib,start,end,machine_id\n" + "".join(
    f"v{1230 + n},4,8,{n * 20_000},{n * 20_000 + 90_000},m{n % 9 + 1}\n" for n in range(12)
)
JOB = '{"stages": [{"name": "s", "tasks": 2, "seconds": 1}]}'


def commands_in(page):
    return [line for line in shell_lines(page) if line.startswith("berth ")]


def lay_out_script(folder):
    (folder / "upgrade.sh").write_text('#!/bin/sh\necho "$1" >>upgraded\n')
    (folder / "upgrade.sh").chmod(0o755)


def lay_out_files(folder):
    """All that the manual takes its reader to have."""
    texts = {
        "machines.csv": MACHINES_CSV,
        "out/demo/machines.csv": MACHINES_CSV,
        "hardware.csv": blocks(ROOT / "docs" / "hardware.md", "csv")[0],
        "vms.csv": VMS_CSV,
        "placed.csv": VMS_CSV,
        "mine.toml": 'preferences = [{ rule = "non_empty" }]',
        "a.json": JOB,
        "b.toml": '[[stages]]\nname = "s"\nseconds = 1',
        "openb_node_list_all_node.csv": NODES,
        "openb_pod_list_default.csv": PODS,
    }
    (folder / "out" / "demo").mkdir(parents=True)
    for name, text in texts.items():
        (folder / name).write_text(text)
    lay_out_script(folder)
    Path(azure_file(folder)).rename(folder / "packing_trace_zone_a_v1.sqlite")
    for sample in (ROOT / "tests" / "adoption" / "openstack").glob("*.json"):
        if "2.100" not in sample.name:
            shutil.copy(sample, folder / sample.name.replace("-2.46", ""))
    shutil.copy(folder / "servers.json", folder / "servers-1.json")


def run(line, only_parse=False):
    words = shlex.split(line.removeprefix("berth"), comments=True)
    words, target = (words[:-2], words[-1]) if ">" in words else (words, None)
    words = [match for word in words for match in glob(word) * ("*." in word) or [word]]
    if only_parse or line.startswith(SERVICES) or any(mark in words for mark in ELSEWHERE):
        parse([word for word in words if word != "&"])
        return
    result = CliRunner().invoke(cli, words, catch_exceptions=False)
    assert (result.exit_code != 0) == ("# fails" in line), (line, result.output)
    if target:
        Path(target).write_text(result.stdout)


# The recipes have a test of their own.
WITH_COMMANDS = [page for page in PAGES if commands_in(page) and page.name != "recipes.md"]


@pytest.mark.parametrize("page", WITH_COMMANDS, ids=name_of)
def test_the_examples_run(page, kafka, prefix, tmp_path, monkeypatch):
    lay_out_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BERTH_BOOTSTRAP", kafka.bootstrap)
    monkeypatch.setenv("BERTH_PREFIX", prefix)
    lines = commands_in(page)
    # The runbook's commands are for a zone that is in trouble.
    if page.name == "runbook.md" or all(line.startswith(SERVICES) for line in lines):
        for line in lines:
            run(line, only_parse=True)
        return
    with LiveZone(kafka.bootstrap, prefix, tmp_path / "state") as live:
        live.start("agent", "reconciler").client.load_machines(MACHINES)
        if not any("vm create web-1" in line for line in lines):
            for tenant in ("default", "acme"):
                with live.client_for(tenant) as client:
                    client.create(Vm("web-1", size(2, 4)), request_id="deploy-42")
        with hosts_confirming(live.client) if page.name == "maintenance.md" else nullcontext():
            for line in lines:
                run(line)
