import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from allocator.jobs.server import Entry
from schemas.jobs import TaskFolders, TaskRun
from streams.jobs.processes import NOT_SHARED, STDOUT_BYTES, Processes
from tests.streams.live import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# Leaves a child in its process group and a daemon outside it, and names all three.
FAMILY = """
import os, subprocess, sys, time
children = [subprocess.Popen(["sleep", "60"], start_new_session=away) for away in (False, True)]
with open(sys.argv[1] + ".new", "w") as file:
    print(os.getpid(), *(child.pid for child in children), file=file)
os.rename(sys.argv[1] + ".new", sys.argv[1])
time.sleep(float(sys.argv[2]))
"""


def entry(*command, copy=0, stage="stage"):
    return Entry(("job", 0, copy), TaskRun(0, stage, 2, 5, 1000, 0, 1.0, False, command), False, 0)


def run(processes, task):
    processes.start(task, False)
    ((_, status, output),) = eventually(lambda: list(processes.exits(0.0)))
    return status, output


def family_of(path):
    eventually(path.exists)
    return [int(pid) for pid in path.read_text().split()]


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return None


@pytest.fixture
def processes(tmp_path):
    processes = Processes(tmp_path, "rack/server")
    yield processes
    processes.close()


def test_arguments_reach_the_command_without_a_shell(processes, tmp_path):
    task = entry("printf", "%s|", "$HOME; *", "{index}/{count}", "{job_dir}", "{other}")
    assert run(processes, task) == (0, f"$HOME; *|2/5|{tmp_path}/job|{{other}}|")


def test_a_task_never_reads_a_part_of_its_parents_files(processes, tmp_path):
    def child(*command):
        task = entry(*command)
        task.run.parents = (TaskFolders("first", 0, 2),)
        return task

    (tmp_path / "job" / "first" / "0").mkdir(parents=True)
    status, cause = run(processes, child("ls", "{job_dir}/first"))
    assert status and "first/1 is not on rack/server: give all workers one shared --data" in cause
    assert NOT_SHARED in run(processes, child("env"))[1]
    shutil.rmtree(tmp_path / "job" / "stage")
    (tmp_path / "job" / "first" / "1").mkdir()
    assert run(processes, child("ls", "{job_dir}/first")) == (0, "0\n1\n")


def test_output_that_is_cut_is_marked(processes):
    assert "[cut short" in run(processes, entry("seq", "100000"))[1]
    assert run(processes, entry("sh", "-c", "seq 9999 >&2; exit 1"))[1].startswith("[...] ")


def test_the_workers_settings_are_not_passed_on(processes, monkeypatch):
    monkeypatch.setenv("BERTH_KAFKA_PASSWORD", "made-up")
    names = {line.partition("=")[0] for line in run(processes, entry("env"))[1].splitlines()}
    assert "BERTH_TASK_INDEX" in names
    assert "BERTH_KAFKA_PASSWORD" not in names


@pytest.mark.parametrize(
    ("task", "status", "cause"),
    [
        (entry("sh", "-c", "echo oops >&2; exit 3"), 3, "oops"),
        (entry("sh", "-c", "kill -9 $$"), 137, ""),
        (entry("no-such-program"), 127, "cannot run 'no-such-program'"),
        (entry("true", stage="../out"), 127, "cannot be the name of a folder"),
    ],
)
def test_a_failure_reports_its_status_and_publishes_nothing(
    processes, tmp_path, task, status, cause
):
    result = run(processes, task)
    assert (result[0], cause in result[1]) == (status, True)
    assert [path.name for path in tmp_path.iterdir()] == [".running"]


def test_only_the_first_copy_to_succeed_publishes_its_files(processes, tmp_path):
    for copy, word in enumerate(("first", "second")):
        task = entry("sh", "-c", f"echo {word} | tee {word}.txt", copy=copy)
        assert run(processes, task) == (0, "first\n")
    assert [path.name for path in tmp_path.rglob("*.txt")] == ["first.txt"]


def test_long_output_is_cut_with_a_pointer_to_the_rest(processes, tmp_path):
    _, output = run(processes, entry("seq", "100000"))
    assert output[STDOUT_BYTES:] == f"\n[cut short: the rest is in {tmp_path}/job/stage/2/stdout]\n"


def test_a_finished_task_leaves_no_process(processes, tmp_path):
    assert run(processes, entry(sys.executable, "-c", FAMILY, f"{tmp_path}/pids", "0"))[0] == 0
    assert [state_of(pid) for pid in family_of(tmp_path / "pids")] == [None] * 3


def test_a_task_can_be_suspended_resumed_and_stopped(processes, tmp_path):
    task = entry(sys.executable, "-c", FAMILY, f"{tmp_path}/pids", "60")
    processes.start(task, False)
    family = family_of(tmp_path / "pids")
    for order, state in ((processes.suspend, "T"), (processes.resume, "S")):
        order(task)
        eventually(lambda state=state: {state_of(pid) for pid in family[:2]} == {state})
    processes.suspend(task)
    processes.stop(task)
    eventually(lambda: not any(map(state_of, family)))


def test_a_worker_that_is_killed_outright_leaves_no_orphan(tmp_path):
    script = f"""
import sys, time, pathlib
from tests.jobs.test_processes import FAMILY, Processes, entry
processes = Processes(pathlib.Path({str(tmp_path)!r}), "server")
processes.start(entry(sys.executable, "-c", FAMILY, {str(tmp_path / "pids")!r}, "60"), False)
time.sleep(60)
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[2]) as worker:
        try:
            family = family_of(tmp_path / "pids")
        finally:
            os.kill(worker.pid, signal.SIGKILL)
    eventually(lambda: not any(map(state_of, family)))
