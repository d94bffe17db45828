"""What a released version has stored opens whole. The recordings must never be changed."""

import json
import logging
import math
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from berth import Answer, Machine, Vm, size
from schemas.releases import released
from state import jobs as job_state
from state.image import restore
from streams.audit.run import audit_zone
from streams.jobs import partition
from streams.jobs.topics import state_origin
from streams.kafka.reading import TopicReader
from streams.ledger import replica
from streams.ledger.commits import CommitReader
from streams.ledger.history import zone_now
from tests.streams.live import LiveZone, eventually
from tests.upgrades import recording
from tests.upgrades.jobs import running_jobs

pytestmark = pytest.mark.kafka

# What format 1 stored where nobody had chosen. Each now reads as unset.
UNSET = [("on_failure", "restart"), ("migratable", True)]
UNSET += [("confirm_release", False), ("failover_wait_seconds", 86400)]


def replayed(live):
    """From the ledger's first record, where `zone_now` starts from the snapshot."""
    zone, start = restore(live.name, ())
    with TopicReader(live.connection, live.name, "ledger") as reader:
        for commit in CommitReader(reader, start).to_end():
            for record in commit.records:
                zone.begin(record.time, record.format)
                for event in record.events:
                    zone.apply(event)
    return zone


def as_read_today(fields):
    return {name: None if (name, value) in UNSET else value for name, value in fields}


def known_part(found, recorded):
    """Leaves out the fields that records have gained since."""
    if isinstance(found, dict) and isinstance(recorded, dict):
        return {key: known_part(found.get(key), value) for key, value in recorded.items()}
    if isinstance(found, list) and isinstance(recorded, list) and len(found) == len(recorded):
        return [known_part(*pair) for pair in zip(found, recorded, strict=True)]
    return found


@pytest.fixture
def opened(kafka, prefix, tmp_path, caplog):
    """Loads a recording, and checks that its folders, its snapshot and its ledger all give it."""

    @contextmanager
    def opened(version, suffix=""):
        caplog.set_level(logging.INFO)
        folder, topics = recording.FORMATS / f"{version}{suffix}", recording.topics_of(int(version))
        hook = as_read_today if version == "1" else dict
        recorded = json.loads((folder / "zone.json").read_text(), object_pairs_hook=hook)
        with LiveZone(kafka.bootstrap, prefix, tmp_path, topics=topics) as live:
            recording.load(folder, live)
            stored = [recording.stored_zone(live, role) for role in recording.ROLES]
            for zone in (*stored, zone_now(live.connection, live.name), replayed(live)):
                zone.begin(zone.now)
                assert known_part(recording.described(zone), recorded) == recorded
                assert zone.vms.keys() == recorded["vms"].keys()
            yield live
        assert "building the state folder" not in caplog.text

    return opened


def where(client):
    return {vm.vm_id: vm.machine_id for vm in client.vms() if vm.machine_id}


@pytest.mark.parametrize("version", released())
def test_recorded_topics_and_folders_open_whole(version, opened):
    with opened(version) as live:
        client = live.start(*recording.ROLES).client
        mover = Vm("mover", type="small", groups=recording.APART)
        assert client.create(mover, request_id="first").vms[0].vm_id == "mover"
        assert client.delete("mover", request_id="first").code == "request_id_reused"
        moving = next(vm for vm in client.vms() if vm.vm_id == "mover")
        shown = {vm.vm_id: vm.state for vm in client.list_vms() if vm.machine_id}
        assert shown == dict.fromkeys(where(client), "running") | {"mover": "moving"}
        assert client.usage().rows[0].core_hours > 0
        with client.stop_orders(from_start=True) as orders:
            (order,) = orders.catch_up()
        answers = client.answer(Answer.to(moving, "started"), Answer.to(order, "stopped"))
        assert [answer.outcome for answer in answers] == ["applied", "applied"]
        assert client.wait("waits").vms[0].machine_id == "C"
        report = audit_zone(live.connection, live.name, settled=True)
    assert report.violation is None and report.dead_letters == 1 and report.snapshots == 1


def test_a_zone_of_format_1_audits_clean_and_then_takes_the_safe_defaults(opened):
    with opened("1", "-defaults") as live:
        assert audit_zone(live.connection, live.name).violation is None
        client = live.start(*recording.ROLES).client
        assert [client.wait(name).outcome for name in ("proposed", "unread")] == ["placed"] * 2
        eventually(lambda: client.settings().confirm_release)
        assert client.create(Vm("pushy", size(4, 1)), priority=9).code == "enough_resources"

        # It has waited for longer than the day after which format 1 would have given it up.
        client.delete("ordinary")
        assert "stranded" not in where(client)
        client.answer(Answer("stopped", "B", "t", "ordinary"))
        eventually(lambda: where(client).get("stranded") == "B")
        assert [vm.vm_id for vm in client.cancel("strands").vms] == ["stranded"]

        client.load_machines([Machine("F", size(8, 64, disk=1000))])
        assert client.move("database").code == "not_migratable"
        client.change_machines("fenced", "B")
        report = audit_zone(live.connection, live.name, settled=True)
        assert zone_now(live.connection, live.name).vms["t/database"].machine_id == "B"
    assert report.violation is None and report.snapshots == 1


def test_the_jobs_of_format_1_keep_their_results_and_go_on(opened, monkeypatch):
    monkeypatch.setattr(job_state, "MAX_IDLE_SECONDS", math.inf)  # however old the recording is
    monkeypatch.setattr(partition, "KEEP_SECONDS", math.inf)
    with opened("1", "-defaults") as live:
        origin = state_origin(live.connection, live.name)
        with closing(job_state.JobStore(live.state_folder("jobs") / "0", origin)) as store:
            finished, unfinished = store.statuses()
        assert (finished.state, unfinished.state) == ("succeeded", "running")
        with running_jobs(live, "new") as jobs:
            assert jobs.result(finished.job) == {"first.0": "done\n"}
            assert jobs.result(unfinished.job, timeout=60) == {"second.0": "new\n"}
            assert [task.finished.server for task in jobs.tasks(unfinished.job)] == ["old", "new"]


def test_a_folder_of_format_1_whose_clock_was_ahead_gets_its_request_ids_from_kafka(
    opened, monkeypatch, caplog
):
    with opened("1") as live:
        long_ago = SimpleNamespace(time=lambda: 0.0, monotonic=time.monotonic)
        monkeypatch.setattr(replica, "time", long_ago)
        folder = live.state_folder("reconciler")
        with closing(replica.Replica(live.connection, live.name, folder, True)) as copy:
            copy.load()
            assert copy.store.answers(["t/first"])
        assert "may have made it forget" in caplog.text
        caplog.clear()
