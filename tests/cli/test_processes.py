"""Commands as real processes, with brokers of their own."""

import json
import shutil
import signal
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

from berth import Client, Machine, Vm, size
from berth.jobs.client import JobClient
from berth.local.broker.settings import free_port
from streams.kafka.connection import Connection
from streams.kafka.topics import list_zones
from tests.cli.support import files, rows
from tests.observer.running import fetch
from tests.streams.live import eventually

pytestmark = pytest.mark.kafka
ROOT = Path(__file__).parents[2]


def start(*arguments, **options):
    command = [sys.executable, "-m", "berth", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def descendants(pid):
    listed = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True).stdout
    children = [int(row[0]) for row in map(str.split, listed.splitlines()) if int(row[1]) == pid]
    return children + [further for child in children for further in descendants(child)]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def test_up_serves_new_zones_and_leaves_nothing_running_after_ctrl_c(tmp_path):
    port = free_port()
    hearing_ctrl_c = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    options = ["--data", tmp_path, "--port", port, "--dashboard-port", free_port([port])]
    with start("up", *options, preexec_fn=hearing_ctrl_c) as up:
        try:
            assert "Berth is up" in up.stdout.readline()
            dashboard = up.stdout.readline().split()[-1]
            assert b"no zone yet" in fetch(dashboard)[1]
            assert list_zones(Connection(f"127.0.0.1:{port}")) == []
            for zone in ("a", "b"):
                with Client(f"127.0.0.1:{port}", zone=zone, timeout=90) as client:
                    client.load_machines([Machine(f"in-{zone}", size(4, 4))])
                    assert client.create(Vm("x", size(1))).vms[0].machine_id == f"in-{zone}"
            with start(
                "watch", "--from-start", "--json", "--zone=b", f"--bootstrap=127.0.0.1:{port}"
            ) as watch:
                event = watch.stdout.readline()
                watch.terminate()
            assert json.loads(event)["machine_id"] == "in-b"
            stages = [{"name": "only", "tasks": 1}]
            jobs = JobClient(f"127.0.0.1:{port}", zone="b", timeout=120)
            job = jobs.submit({"name": "sums", "stages": stages})

            def shows_the_job():
                with suppress(OSError):  # it starts again for each new zone
                    return job in fetch(f"{dashboard}dashboard/b/jobs")[1].decode()

            eventually(shows_the_job, 90)
            family = descendants(up.pid)
            assert len(family) >= 5
        finally:
            up.send_signal(signal.SIGINT)
    assert up.returncode == 0
    eventually(lambda: not any(map(is_running, family)), 10)


def test_run_works_from_a_wheel_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    site = tmp_path / "site"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    assert (site / "schemas" / "avsc" / "released" / "1" / "ledger.avsc").exists()
    assert (site / "berth" / "dashboard" / "assets" / "pages" / "zone.js").exists()
    for package in ("allocator", "schemas"):  # their kernels need not be compiled again
        for cached in (ROOT / package).rglob("*.nb[ic]"):
            (site / cached.parent.relative_to(ROOT)).mkdir(parents=True, exist_ok=True)
            shutil.copy(cached, site / cached.relative_to(ROOT))
    given = files(
        tmp_path, machines="machine_id,cpu,memory_gib\nA,1,1\n", vms="vm_id,cpu,memory_gib\nx,1,1\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(site))
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        with start("run", *given, "--out", "out", cwd=tmp_path) as run:
            assert run.communicate()[0].startswith("1 placed, 0 rejected\n")
    assert list((site / "allocator").rglob("*.pyc")), "it did not run from the wheel"
    assert rows(tmp_path / "out") == [("0", "x", "placed", "A")]
    assert json.loads((tmp_path / "out" / "summary.json").read_text())["broker"].startswith(
        "apache-kafka"
    )
