"""Schedulers, workers and clients on real Kafka."""

import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner
from confluent_kafka import KafkaException

from allocator.jobs.warm_up import warm_up
from berth import Answer, InvalidInput, Needs, Vm, size
from berth.cli import cli
from berth.cli.services.serving import probing
from berth.jobs.client import JobClient, JobFailed
from schemas.codec import codec
from schemas.jobs import JobRequest, JobSpec, ServerLoad, StageSpec, TaskOrder
from schemas.model import Resources
from schemas.outputs import Placement
from streams.jobs import service as scheduling
from streams.jobs.changelog import Changelog
from streams.jobs.client import JobExchange
from streams.jobs.service import JobService
from streams.jobs.topics import create_job_topics, partition_for
from streams.jobs.worker import Host, TaskWorker
from streams.kafka.connection import Connection
from streams.kafka.reading import TopicReader, read_all
from streams.ledger.trim import take_snapshot
from tests.jobs.test_processes import state_of
from tests.manual.pages import ROOT, blocks
from tests.observer.running import fetch
from tests.streams.live import LiveZone, eventually

pytestmark = pytest.mark.kafka

EXAMPLE = Path(__file__).parents[2] / "examples" / "word-count" / "job.toml"
ZONE = "z"


class Site:
    """A zone of its own, whose services end with the test."""

    def __init__(self, kafka, prefix, folder):
        self.connection, self.folder = Connection(kafka.bootstrap, prefix), folder
        self.client = JobClient(kafka.bootstrap, zone=ZONE, prefix=prefix)
        self.options = ["--bootstrap", kafka.bootstrap, "--prefix", prefix, "--zone", ZONE]
        self.threads, self.processes = {}, {}
        create_job_topics(self.connection, ZONE, partitions=2)

    def thread(self, service):
        self.threads[service] = threading.Thread(target=service.run)
        self.threads[service].start()
        return service

    def scheduler(self):
        return self.thread(JobService(self.connection, ZONE, self.folder / "state"))

    def worker(self, name, cores):
        host = Host(name, "rack", cores * 1000, 2**32, self.folder / "data")
        worker = self.thread(TaskWorker(self.connection, ZONE, host))
        eventually(lambda: name in [load.server for load in self.client.servers()])
        return worker

    def stop(self, service):
        service.stopping.set()
        self.threads.pop(service).join()

    def process(self, name, *arguments):
        with open(self.folder / f"{name}.log", "w") as log:
            command = [sys.executable, "-m", "berth", *map(str, arguments), *self.options]
            self.processes[name] = subprocess.Popen(command, stderr=log)

    def partitions_of(self, name):
        lines = re.findall(r"partitions (\[.*?\])", (self.folder / f"{name}.log").read_text())
        return json.loads(lines[-1]) if lines else []

    def berth(self, *arguments):
        return CliRunner().invoke(cli, ["jobs", *map(str, arguments), *self.options])

    def write(self, topic, key, value, partition=0):
        producer = self.connection.producer()
        producer.produce(self.connection.topic(ZONE, topic), value, key, partition=partition)
        producer.flush()

    def close(self):
        for process in self.processes.values():
            process.kill()
            process.wait()
        for service in self.threads:
            service.stopping.set()
        for thread in self.threads.values():
            thread.join()


@pytest.fixture
def site(kafka, prefix, tmp_path):
    warm_up()
    site = Site(kafka, prefix, tmp_path)
    yield site
    site.close()


def one_stage(*command, **stage):
    return {"stages": [{"name": "only", "command": command, **stage}]}


def held_until(gate, **stage):
    """Each copy notes its process id, then waits for the gate to exist."""
    script = (
        'echo $$ >> "$1.pids"; until [ -e "$1" ]; do sleep 0.05; done; echo "$BERTH_TASK_SERVER"'
    )
    return one_stage("sh", "-c", script, "sh", str(gate), **stage)


def pids_at(gate):
    notes = Path(f"{gate}.pids")
    return [int(pid) for pid in notes.read_text().split()] if notes.exists() else []


def expected_word_count():
    text = " ".join(p.read_text("latin-1") for p in Path(sysconfig.get_path("stdlib")).glob("*.py"))
    counts = Counter(re.findall("[a-z]+", text.lower()))
    top = "".join(f"{count} {word}\n" for word, count in counts.most_common(10))
    return f"{counts.total()} words, {len(counts)} distinct\n{top}"


def test_the_example_is_right_after_its_scheduler_and_a_worker_are_killed(site, monkeypatch):
    # The tasks' python3 is this one, held at a gate so that the kills land in mid-job.
    gate, shim = site.folder / "gate", site.folder / "bin" / "python3"
    shim.parent.mkdir()
    shim.write_text(
        f'#!/bin/sh\n[ "$2" = partition ] && echo $BERTH_TASK_SERVER $$ >> "{gate}.log" && '
        f'until [ -e "{gate}" ]; do sleep 0.1; done\nexec "{sys.executable}" "$@"\n'
    )
    shim.chmod(0o755)
    monkeypatch.setenv("PATH", f"{shim.parent}{os.pathsep}{os.environ['PATH']}")
    for name in ("a", "b"):
        site.process(
            name, "jobs", "scheduler", "--state", site.folder / name, "--server-timeout", 4
        )
    for name in ("w1", "w2", "w3"):
        size = ("--cpu", 2, "--memory", 2, "--data", site.folder / "data")
        site.process(name, "worker", "--run-commands", "--name", name, *size)
    eventually(lambda: len(site.partitions_of("a")) == len(site.partitions_of("b")) == 1, 120)
    eventually(lambda: len(site.client.servers()) == 3, 60)

    job = site.client.submit(EXAMPLE)
    log = Path(f"{gate}.log")
    eventually(lambda: log.exists() and log.read_text().count("\n") >= 3, 60)
    victim, orphan = log.read_text().split()[:2]
    owner = "a" if partition_for(job, 2) in site.partitions_of("a") else "b"
    for name in (owner, victim):
        site.processes[name].send_signal(signal.SIGKILL)
    eventually(lambda: state_of(orphan) is None)
    gate.touch()

    assert site.client.result(job, timeout=120) == {"top.0": expected_word_count()}
    tasks = site.client.tasks(job)
    assert site.client.status(job).tasks_finished == len(tasks) == 16
    assert sum(task.losses for task in tasks) >= 1
    assert victim not in {task.finished.server for task in tasks if task.stage != "extract"}


def test_a_job_from_submission_to_explanation_on_the_command_line(site):
    services = site.scheduler(), site.worker("m1", 2)
    file = site.folder / "hello.json"
    file.write_text(json.dumps(one_stage("echo", "hello {index}", tasks=2)))
    submitted = site.berth("submit", file, "--wait")
    assert (submitted.exit_code, submitted.stdout) == (0, "hello 0\nhello 1\n")
    job = submitted.stderr.strip()
    for service, line in zip(services, ("dispatches_total", "task_cores"), strict=True):
        with probing(service.probes, "127.0.0.1", 0) as port:
            eventually(lambda: fetch(f"http://127.0.0.1:{port}/readyz")[0] == 200)
            assert fetch(f"http://127.0.0.1:{port}/healthz")[0] == 200
            metrics = fetch(f"http://127.0.0.1:{port}/metrics")[1].decode()
        assert f"\nberth_jobs_{line}{{" in metrics
        assert re.search(r'task_reports_total\{event="finished".*\} [2-4]\.0', metrics)

    assert site.berth("watch", job).stdout.startswith("succeeded: 2 of 2 tasks")
    assert json.loads(site.berth("result", job, "--json").stdout)["only.1"] == "hello 1\n"
    assert site.berth("cancel", job).stdout.startswith("succeeded")
    assert site.berth("list").stdout.splitlines()[1].split()[:3] == [job, "succeeded", "2/2"]
    assert re.search(r"m1 .* chosen", site.berth("explain", job, "only.0").stdout)
    assert site.berth("servers").stdout.splitlines()[1].split()[:4] == ["m1", "rack", "2", "4"]
    assert "2 cores  0.0    0.0    0.0" in site.berth("servers", "m1").stdout
    site.berth("timeline", job, "--out", site.folder / "picture.svg")
    assert (site.folder / "picture.svg").read_text().count("<title>") == 2

    file.write_text(json.dumps(one_stage("sh", "-c", "echo broken >&2; exit 4", seconds=0)))
    failed = site.berth("submit", file, "--wait")
    assert failed.exit_code == 1
    assert "failed 3 times, last on m1 with exit status 4: broken" in failed.stderr
    assert site.berth("submit", file, "--wait", "--no-commands").exit_code == 0

    file.write_text(json.dumps(one_stage("true", cpu=3)))
    refused = site.berth("submit", file)
    assert refused.exit_code == 2
    assert "needs 3 cores and 0 GiB of memory, and the most on any server is 2" in refused.stderr
    unknown = site.berth("result", "nobody")
    assert (unknown.exit_code, unknown.stderr) == (2, "Error: zone z has no job 'nobody'\n")


def test_the_manuals_snippet_runs(site, monkeypatch, capsys):
    monkeypatch.setenv("BERTH_BOOTSTRAP", site.connection.bootstrap)
    monkeypatch.setenv("BERTH_PREFIX", site.connection.prefix)
    site.scheduler()
    site.worker("m1", 2)
    (code,) = blocks(ROOT / "docs" / "jobs.md", "python")
    exec(code.replace('"z1"', repr(ZONE)), {})
    assert f"# {capsys.readouterr().out}" in code


def test_a_vm_pushes_a_task_to_another_server_and_cancelling_ends_it(site):
    site.scheduler()
    site.worker("m1", 1)
    gate = site.folder / "gate"
    job = site.client.submit(held_until(gate))
    (first,) = eventually(lambda: pids_at(gate))

    vm = Placement("tenant", "vm", "m1", "", "placed", 1, Resources(cpu_millis=500))
    site.write("placements", "tenant/vm", codec(Placement).encode(vm))
    eventually(lambda: state_of(first) is None)
    eventually(lambda: "no live server has room" in site.client.status(job).reason)
    site.worker("m2", 1)
    eventually(lambda: len(pids_at(gate)) == 2)
    assert site.client.tasks(job)[0].copies[0].server == "m2"
    site.write("placements", "tenant/vm", None)
    eventually(lambda: site.client.servers()[0].waits[-1].cpu_millis == 1000)

    assert site.client.cancel(job).state == "cancelled"
    eventually(lambda: not any(map(state_of, pids_at(gate))))
    with pytest.raises(JobFailed, match="cancelled"):
        site.client.result(job)


def test_tasks_get_no_room_that_a_vm_has_yet_to_leave(site):
    def cores_for_vms(name):
        return workers[name].probes.gauges.get("jobs_vm_cores")

    where = site.connection.bootstrap, site.connection.prefix, site.folder, ZONE
    scheduler, workers = site.scheduler(), {"m1": site.worker("m1", 4)}
    with LiveZone(*where) as zone:
        zone.start("agent", "reconciler").machines(m1=4)
        zone.client.set_setting("confirm_release", True)
        zone.client.create(Vm("x", size(3, 1)))
        zone.machines(m2=8)
        with zone.client.placements() as events:
            zone.client.resize(Vm("x", size(6, 1)), allow_move=True)
            move = next(events)
        take_snapshot(site.connection, ZONE)
        site.stop(workers["m1"])
        site.stop(scheduler)
        workers = {name: site.worker(name, 8) for name in ("m1", "m2")}
        assert [load.waits[-1].cpu_millis for load in site.client.servers()] == [0, 0]
        site.scheduler()
        eventually(lambda: (cores_for_vms("m1"), cores_for_vms("m2")) == (3, 6))
        with zone.client.stop_orders() as orders:
            zone.client.answer(Answer.to(move, "started"))
            zone.client.delete("x")
            (last,) = eventually(lambda: [o for o in orders.poll() if o.machine_id == "m2"])
        zone.client.create(Vm("y", size(2, 1), needs=Needs(machine_id="m2")))
        eventually(lambda: cores_for_vms("m2") == 8)
        zone.client.answer(Answer.to(last, "stopped"))
        eventually(lambda: cores_for_vms("m2") == 2)


def test_a_scheduler_that_is_behind_reads_all_reports_before_it_judges_tasks(site, monkeypatch):
    def poll_that_lags(reader, timeout, limit=1000):
        if reader.topic.endswith("task-reports") and timeout == scheduling._IDLE_SECONDS:
            time.sleep(timeout)
            return []
        return poll(reader, timeout, limit)

    poll = TopicReader.poll
    monkeypatch.setattr(TopicReader, "poll", poll_that_lags)
    monkeypatch.setattr(scheduling, "GRACE_SECONDS", 0)
    site.worker("m1", 1)
    site.scheduler()
    job = site.client.submit(one_stage("echo", "done"))
    assert site.client.result(job, timeout=60) == {"only.0": "done\n"}


def test_a_restarted_scheduler_runs_no_task_again_and_bad_records_stop_nothing(site):
    site.worker("m1", 2)
    nonsense = ServerLoad("m2", "r", 0, float("nan"), 1, 1, 1, 1, ())
    site.write("server-load", "m2", codec(ServerLoad).encode(nonsense))
    for partition in (0, 1):
        for topic in ("jobs", "task-reports", "task-orders"):
            site.write(topic, "m1", b"\xc3\x01 not a record", partition)
    cycle = JobSpec("cycle", (StageSpec("s", after=("s",)),))
    JobExchange(site.connection, ZONE).send(JobRequest("cycle", cycle))

    gate = site.folder / "gate"
    impatient = JobClient(
        site.connection.bootstrap, zone=ZONE, prefix=site.connection.prefix, timeout=0
    )
    with pytest.raises(TimeoutError, match="Kafka keeps the request") as late:
        impatient.submit({**held_until(gate, tasks=2), "guaranteed_cpu": 2})
    job = re.search(r"for job (\S+),", str(late.value))[1]
    scheduler = site.scheduler()
    eventually(lambda: len(pids_at(gate)) == 2)
    site.stop(scheduler)
    gate.touch()
    site.scheduler()

    assert site.client.result(job, timeout=60) == {"only.0": "m1\n", "only.1": "m1\n"}
    assert len(pids_at(gate)) == 2
    assert "cycle: s.0 waits for s.0" in site.client.status("cycle").reason
    with pytest.raises(InvalidInput, match="the limit is 524,288"):
        site.client.submit(one_stage("x" * 600_000))


def test_a_scheduler_that_was_replaced_can_send_no_order(site):
    old, new = (Changelog(site.connection, ZONE, 0, site.folder / name, "o") for name in "ab")
    with TopicReader(site.connection, ZONE, "job-state") as reader:
        old.take_over(reader)
        old.commit([TaskOrder("m1", "before", 0, 0, "cancel")], {b"key": b"before"})
        new.take_over(reader)
    with pytest.raises(KafkaException, match=r"(?i)fenced|epoch"):
        old.commit([TaskOrder("m1", "zombie", 0, 0, "cancel")], {b"key": b"zombie"})
    orders = read_all(site.connection, ZONE, "task-orders")
    assert [codec(TaskOrder).decode(message.value()).job for message in orders] == ["before"]
    assert old.store.offset == new.store.offset > 0
    old.close()
    new.close()
