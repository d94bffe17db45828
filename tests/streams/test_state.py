import json
import logging
import shutil
import time

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from berth import Group, Quota, StreamError, Vm, size
from schemas.codec import codec
from schemas.releases import FORMAT
from schemas.snapshots import Manifest
from state import layout
from state.folder import FolderInUse
from state.store import ZoneStore
from streams.kafka.reading import TopicReader, read_all
from streams.kafka.topics import origin_of
from streams.ledger import trim
from streams.ledger.history import zone_now
from streams.ledger.snapshots import manifests
from streams.reconciler import snapshotter
from tests.streams.live import LiveZone, eventually

pytestmark = pytest.mark.kafka
ROLES = ("agent", "reconciler")


def member(name):
    return Vm(name, size(3), groups=(Group("g", "apart"),))


@pytest.fixture
def stopped(live):
    live.machines(A=4, B=4)
    live.client.set_quota(Quota("t", vms=2))
    live.first = live.client.create(member("x"), request_id="first")
    live.stop(*ROLES)
    return live


def assert_remembers_everything(zone):
    zone.start(*ROLES)
    assert zone.client.create(member("x"), request_id="first") == zone.first
    assert zone.client.create(member("y")).vms[0].machine_id == "B"
    assert zone.client.create(Vm("z", size(1))).code == "quota"


def test_a_restart_resumes_from_the_folder(stopped, caplog):
    caplog.set_level(logging.INFO)
    assert_remembers_everything(stopped)
    assert "building the state folder" not in caplog.text


def scribble(folder):
    for path in (folder / "rocksdb").iterdir():
        path.write_bytes(b"\xa5" * path.stat().st_size)


def flip_a_table(folder):
    path = max((folder / "rocksdb").glob("*.sst"), key=lambda table: table.stat().st_size)
    path.write_bytes(bytes(20) + path.read_bytes()[20:])


@pytest.mark.parametrize(
    "damage", [shutil.rmtree, scribble, flip_a_table, lambda f: shutil.rmtree(f / "rocksdb")]
)
def test_a_deleted_or_corrupt_folder_is_rebuilt(stopped, damage):
    for role in ROLES:
        damage(stopped.state_folder(role))
    assert_remembers_everything(stopped)


def test_a_folder_from_another_ledger_is_rebuilt(stopped, tmp_path):
    with LiveZone(stopped.connection.bootstrap, stopped.connection.prefix, tmp_path, "z2") as other:
        other.start(*ROLES).machines(elsewhere=64)
    for role in ROLES:
        shutil.rmtree(stopped.state_folder(role))
        shutil.copytree(other.state_folder(role), stopped.state_folder(role))
    assert_remembers_everything(stopped)


@pytest.mark.parametrize("ahead", ["its zone", "only its answers"])
def test_a_folder_ahead_of_the_ledger_is_rebuilt(stopped, ahead):
    store = ZoneStore(stopped.state_folder("reconciler"), "z1")
    zone, checkpoint = store.load(origin_of(stopped.connection, "z1"))
    checkpoint.ledger_offset += 1000
    store.save_answers({"t/never-committed": b"junk"}, checkpoint.ledger_offset, zone.now, 1e6)
    if ahead == "its zone":
        store.save(zone, checkpoint)
    store.close()
    assert_remembers_everything(stopped)
    assert stopped.client.delete("x", request_id="never-committed").outcome == "released"


def test_a_folder_in_a_newer_format_is_refused_untouched(stopped):
    folder = stopped.state_folder("reconciler")
    (folder / "format.json").write_text(json.dumps({"format": FORMAT + 1}))
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    stopped.start("reconciler")
    assert "newer release" in str(eventually(lambda: stopped.workers["reconciler"].failure))
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_a_folder_in_use_is_not_taken_for_damaged(live):
    live.machines(A=4)
    with pytest.raises(FolderInUse):
        ZoneStore(live.state_folder("reconciler"), "z1")


def test_machines_and_vms_are_stored_by_cluster_and_old_request_ids_are_deleted(live):
    live.client.apply_policy("request_id_seconds = 0.2")
    live.machines(A=4)
    live.client.create(Vm("x", size(1)), request_id="old")
    time.sleep(0.3)
    live.client.create(Vm("y", size(1)), request_id="new")
    live.stop(*ROLES)
    store = ZoneStore(live.state_folder("reconciler"), "z1")
    store.load(origin_of(live.connection, "z1"))
    keys = [
        key
        for key, _ in store.entries(layout.MACHINES, layout.EXPIRIES)
        if key[:1] != layout.TUNING
    ]
    store.close()
    assert keys == [b"mdefault\0A", b"vdefault\0t/x", b"vdefault\0t/y", b"xt/new"]


def first_offset(zone, topic):
    with TopicReader(zone.connection, "z1", topic) as reader:
        return reader.bounds()[0]


def test_trim_deletes_only_behind_a_snapshot_and_the_horizon(stopped):
    connection = stopped.connection
    with pytest.raises(StreamError, match="no snapshot"):
        trim.plan_trim(connection, "z1", time.time())
    manifest = trim.take_snapshot(connection, "z1")
    with pytest.raises(StreamError, match="no snapshot"):
        trim.plan_trim(connection, "z1", time.time() - 3600)
    trim.trim(connection, "z1", trim.plan_trim(connection, "z1", time.time()))
    assert first_offset(stopped, "ledger") == manifest.checkpoint.ledger_offset + 1
    assert first_offset(stopped, "inventory") == 2
    for role in ROLES:
        shutil.rmtree(stopped.state_folder(role))
    assert_remembers_everything(stopped)


def test_a_broken_snapshot_is_passed_over_and_never_trimmed_behind(stopped):
    manifest = trim.take_snapshot(stopped.connection, "z1")
    manifest.checksum += 1
    stopped.produce("manifests", codec(Manifest).encode(manifest))
    with pytest.raises(StreamError, match="checksum"):
        trim.plan_trim(stopped.connection, "z1", time.time())
    shutil.rmtree(stopped.state_folder("reconciler"))
    assert_remembers_everything(stopped)


def test_inputs_deleted_before_they_were_handled_are_never_skipped(stopped):
    stopped.produce("inventory", b'{"op": "cordon", "machine_id": "A"}')
    trim.trim(stopped.connection, "z1", {("ledger", 0): 0, ("inventory", 0): 3})
    stopped.start("reconciler")
    assert "lost offset 2" in str(eventually(lambda: stopped.workers["reconciler"].failure))


def test_a_busy_reconciler_takes_its_own_snapshots(idle, monkeypatch):
    monkeypatch.setattr(snapshotter, "LEAST_EVENTS_BETWEEN", 50)
    idle.start(*ROLES).machines(**{f"m{n}": 4 for n in range(60)})
    idle.client.create(Vm("x", size(1)))
    assert eventually(lambda: manifests(idle.connection, "z1"))[0].entries > 60
    assert list(zone_now(idle.connection, "z1").vms) == ["t/x"]


def test_after_compaction_a_new_subscriber_arrives_at_the_ledgers_state(live):
    live.machines(A=64, B=64)
    live.client.delete("none")  # both have started, and will not see the reckless settings
    eager = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0"}
    entries = [
        ConfigEntry(*pair, incremental_operation=AlterConfigOpType.SET) for pair in eager.items()
    ]
    resource = ConfigResource(
        "topic", live.connection.topic("z1", "placements"), incremental_configs=entries
    )
    live.connection.admin.incremental_alter_configs([resource])[resource].result()
    names = [f"v{n}" for n in range(40)]
    for kept in range(0, 12, 3):
        live.client.create(*(Vm(name, size(1)) for name in names[max(kept - 3, 0) :]))
        live.client.delete(*names[kept:])
    sizes = iter(range(1, 10_000))

    def compacted():
        live.client.resize(Vm("v0", size(next(sizes) / 1000)))  # rolls the segment
        return sum(m.key() == b"t/v39" for m in read_all(live.connection, "z1", "placements")) <= 1

    eventually(compacted)
    truth = {
        vm.vm.vm_id: (vm.machine_id, vm.generation)
        for vm in zone_now(live.connection, "z1").vms.values()
    }
    assert {vm.vm_id: (vm.machine_id, vm.generation) for vm in live.client.vms()} == truth
    assert len(truth) == 9
