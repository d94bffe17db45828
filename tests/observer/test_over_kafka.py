import shutil
import signal
import time

import msgspec
import pytest

from schemas.alerts import Alert
from schemas.codec import codec
from schemas.ledger import LedgerRecord, Tuned
from streams.client.views import running_vms
from streams.kafka.reading import read_all
from streams.observer.watch import ZoneWatch
from streams.observer.windows import usage_of
from tests.audit.script import Script, vm
from tests.audit.test_ledger_checks import member
from tests.audit.zones import ZONE, commit_records, ledger_of, new_zone, trimmed_zone
from tests.observer.running import Observer
from tests.streams.live import eventually

pytestmark = pytest.mark.kafka


def saves(connection):
    return sum(m.key() == b"mark" for m in read_all(connection, ZONE, "observer-clusters"))


def test_it_is_right_through_kills_and_ignores_aborted_transactions(kafka, tmp_path):
    connection, script, written = new_zone(kafka.bootstrap), Script(time=600), 0

    def write(abort=False):
        nonlocal written
        commit_records(connection, script.records[written:], abort)
        written = written if abort else len(script.records)

    script.machine("a", cluster="east").machine("b", cluster="west")
    script.create(vm("x", 6), "a", contested=True).create(member("g1", "apart"), "b")
    write()
    forged = Script(time=600)
    forged.sequence = script.sequence
    commit_records(connection, forged.create(vm("aborted", 99), "a").records, abort=True)
    with Observer(connection, tmp_path) as observer:
        observer.reach(script.sequence)

        def saved_with_the_vms():
            script.commit()
            write()
            return saves(connection) >= 2

        eventually(saved_with_the_vms)
        script.later(60).reject(vm("z", 9)).create(vm("y", 1), "a")
        write()
        assert observer.reach(script.sequence)["alerts"] == 0

    (folder,) = (tmp_path / "state").glob(f"*/{ZONE}/observer-*")
    assert folder.stat().st_mode & 0o777 == 0o700
    script.create(vm("over", 2), "a")
    write()
    with Observer(connection, tmp_path) as observer:
        assert int(observer.logged(r"from offset (\d+)")) > 0
        assert observer.reach(script.sequence)["alerts"] == 1

    shutil.rmtree(tmp_path / "state")
    script.create(member("g2", "apart"), "b")
    write()
    with Observer(connection, tmp_path) as observer:
        assert int(observer.logged(r"from offset (\d+)")) > 0
        summary = observer.reach(script.sequence)
        assert (summary["alerts"], summary["usage"]["used"]) == (2, {"cpu": 11000})
        windows = observer.get(f"/zones/{ZONE}/windows")[1]
        assert [(w["creates"], w["conflict_rate"], w["rejections"]) for w in windows] == [
            (2, 0.5, {}),
            (4, 0, {"enough_resources": 1}),
        ]
        west = observer.get(f"/zones/{ZONE}/windows?cluster=west&seconds=120")[1]
        assert [(w["start"], w["usage"]["vms"]) for w in west] == [(600, 2)]
        clusters = observer.get(f"/zones/{ZONE}/clusters")[1]
        assert [(c["cluster"], c["usage"]["vms"]) for c in clusters] == [("east", 3), ("west", 2)]
        for path, status in (
            ("/readyz", 200),
            ("/zones/other", 404),
            (f"/zones/{ZONE}/windows?cluster=none", 404),
            (f"/zones/{ZONE}/windows?seconds=90", 400),
            (f"/zones/{ZONE}/windows?since=nan", 400),
            (f"/zones/{ZONE}/windows?second=60", 400),
        ):
            assert observer.get(path)[0] == status, path
        eventually(lambda: observer.metrics()["berth_observer_lag"] == 0)
        metrics = observer.metrics()
        assert (metrics["berth_observer_violations_total"], metrics["berth_ready"]) == (2, 1)
        assert metrics["berth_ledger_events"] == script.sequence
        # The index was in the folder that was deleted, and has none of the aborted transaction.
        eventually(lambda: observer.found("g") == ["g1", "g2"])
        assert observer.found("aborted") == []
        script.later(2 * time.time()).commit(Tuned("weights", ()))
        write()
        assert observer.reach(script.sequence)["alerts"] == 3
        listed = observer.get(f"/zones/{ZONE}/alerts")[1]
        observer.process.send_signal(signal.SIGTERM)
        assert observer.process.wait(30) == 0

    published = {
        m.key(): codec(Alert).decode(m.value()) for m in read_all(connection, ZONE, "alerts")
    }
    assert [alert.check for alert in published.values()] == ["capacity", "apart", "time"]
    assert msgspec.to_builtins(list(published.values())) == listed


def test_it_starts_from_the_snapshot_of_a_trimmed_ledger(kafka, tmp_path):
    connection, whole = trimmed_zone(kafka.bootstrap)
    assert ledger_of(connection)[0][0] > 0
    unbroken = ZoneWatch(ZONE)
    for offset, record in whole:
        unbroken.read(offset, codec(LedgerRecord).encode(record))
    with Observer(connection, tmp_path) as observer:
        summary = observer.reach(unbroken.progress.sequence)
        for _, vm_id in unbroken.zone.vms:
            eventually(lambda vm_id=vm_id: vm_id in observer.found(vm_id))
    assert summary["alerts"] == 0
    assert summary["usage"] == msgspec.to_builtins(usage_of(unbroken.zone.clusters.values()))
    assert summary["usage"]["vms"] == len(list(running_vms(connection, ZONE)))
