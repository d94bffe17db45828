import csv
import json

import pytest
from click.testing import CliRunner

from berth.cli import cli
from berth.cli.jobs import jobs


def berth(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)))


@pytest.fixture
def machines(tmp_path):
    rows = "".join(f"m{n},4,16,r{n // 3}\n" for n in range(6))
    (tmp_path / "machines.csv").write_text(f"machine_id,cpu,memory_gib,rack\n{rows}")
    return tmp_path / "machines.csv"


def simulate(files, machines, out, *options):
    return berth(
        "jobs", "simulate", "--workflow", *files, "--machines", machines, "--out", out, *options
    )


def test_real_workflows_run_each_task_once_after_its_parents_and_sooner(shared, machines, tmp_path):
    files = sorted((shared / "data" / "workflows").glob("*.json"))
    parents = {
        (file.stem, task["id"]): task["parents"]
        for file in files
        for task in json.loads(file.read_text())["workflow"]["specification"]["tasks"]
    }
    seconds = {}
    for scheduler in ("apollo", "least-loaded", "random"):
        out = tmp_path / scheduler
        assert simulate(files, machines, out, "--scheduler", scheduler).exit_code == 0
        rows = list(csv.DictReader((out / "tasks.csv").read_text().splitlines()))
        spans = {(r["job"], r["task"]): (float(r["start"]), float(r["end"])) for r in rows}
        summary = json.loads((out / "summary.json").read_text())
        assert summary["tasks_finished"] == len(rows) == len(parents) == 317
        for (job, task), own in parents.items():
            assert all(spans[job, parent][1] <= spans[job, task][0] for parent in own)
        seconds[scheduler] = summary["mean_job_seconds"]
    assert seconds["apollo"] < min(seconds["least-loaded"], seconds["random"])


def test_a_simulated_task_can_be_explained_without_a_broker(machines, tmp_path):
    job = tmp_path / "etl.toml"
    job.write_text('[[stages]]\nname = "read"\ninputs = [{gib = 5, on = ["m4"]}]')
    assert simulate([job], machines, tmp_path / "out").exit_code == 0
    lines = berth("jobs", "explain", "etl", "read.0", "--simulated", tmp_path / "out").stdout
    chosen, *others = (line.split() for line in lines.splitlines()[-3:])
    assert (chosen[0], chosen[-1], {row[0] for row in others}) == ("m4", "chosen", {"m3", "m5"})


@pytest.mark.parametrize(
    ("stage", "copies", "options", "cause"),
    [
        ("cpu = 64", 1, (), "job.toml: task 'a.0' fits no server: it needs 64 cores"),
        ("", 2, (), "another file already gives the job name 'job'"),
        ("cpu = ", 1, (), "not valid TOML"),
        ("", 1, ("--zone", "elsewhere"), "give --zone, as one of default"),
        ("", 1, ("--stragglers", "nan"), "it must be a number"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(machines, tmp_path, stage, copies, options, cause):
    (tmp_path / "job.toml").write_text(f'[[stages]]\nname = "a"\n{stage}')
    result = simulate([tmp_path / "job.toml"] * copies, machines, tmp_path / "out", *options)
    assert (result.exit_code, cause in result.stderr) == (2, True)
    assert not (tmp_path / "out").exists()


@pytest.mark.kafka
def test_a_worker_does_not_start_without_leave_to_run_commands(kafka, prefix):
    result = berth("worker", "--bootstrap", kafka.bootstrap, "--prefix", prefix)
    assert (result.exit_code, "give --run-commands" in result.stderr) == (2, True)


@pytest.mark.parametrize("name", jobs.commands)
def test_help_has_an_example(name):
    assert f"Example:\n    berth jobs {name}" in berth("jobs", name, "--help").stdout
