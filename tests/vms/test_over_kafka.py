"""The commands and the indexes, on one live zone."""

import csv
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from berth import Answer, StreamError, Vm, size
from berth.client import views
from berth.client.vm_listing import PlacedVms
from streams.ledger import trim as trimming
from streams.views import archive
from streams.views.usage import UsageIndex, archive_usage
from streams.views.vms import NO_HOSTS, VmIndex
from tests.cli.support import berth
from tests.streams.live import LiveZone, eventually

pytestmark = pytest.mark.kafka


@pytest.fixture(scope="module")
def zone(kafka, tmp_path_factory):
    with (
        LiveZone(kafka.bootstrap, "vm-states", tmp_path_factory.mktemp("zone")) as live,
        pytest.MonkeyPatch.context() as patch,
    ):
        live.start("agent", "reconciler").machines(a=64)
        for name, value in (
            ("BOOTSTRAP", kafka.bootstrap),
            ("PREFIX", "vm-states"),
            ("TENANT", "t"),
        ):
            patch.setenv(f"BERTH_{name}", value)
        with patch.context() as impatient:  # before any host of any test has answered
            impatient.setattr(views, "FIRST_ANSWER_SECONDS", 0)
            live.unheard = berth(
                "vm", "create", "first", "--cpu=1", "--until=running", exits=1, both=True
            )
        answer(live, "first")
        yield live


def answer(zone, vm_id):
    vm = eventually(lambda: zone.client.vm(vm_id))
    (decision,) = zone.client.answer(Answer.to(vm, "started"))
    assert decision.outcome == "applied"


def shown(vm_id):
    return json.loads(berth("vm", "show", vm_id, "--json"))


def test_until_running_says_that_no_host_has_ever_answered(zone):
    assert "first placed on a" in zone.unheard and NO_HOSTS in zone.unheard


def test_a_vm_is_made_found_stopped_started_and_changed(zone):
    with ThreadPoolExecutor() as pool:
        host = pool.submit(answer, zone, "web")
        said = berth(
            "vm",
            "create",
            "web",
            "--cpu=1",
            "--metadata=name=shop",
            "--until=running",
            "--timeout=90",
        )
        host.result()
    assert "web is running on a" in said
    assert "shop" in berth("vm", "list", "--metadata=name=shop", "--state=running")
    assert "web is to stop on a" in berth("vm", "stop", "web")
    with pytest.raises(TimeoutError, match="its host has not answered"):
        zone.client.wait_until("stopped", "web", timeout=0)
    with pytest.raises(StreamError, match="'web' is stopped"):
        zone.client.wait_until("running", "web")
    berth("vm", "change", "web", "--metadata=k=v", "--remove-metadata=name", "--priority=2")
    zone.client.start("web")
    now = shown("web")
    assert (now["state"], now["metadata"], now["priority"]) == ("starting", {"k": "v"}, 2)
    with closing(PlacedVms(zone.connection, "z1")) as placed:
        placed.catch_up()
        assert [vm.vm_id for vm in placed.page("t", metadata={"k": "v"}).vms] == ["web"]
    zone.client.delete("web")
    assert "gone" in berth("vm", "show", "web")
    assert "is gone" in berth("vm", "resize", "web", "--cpu=2", exits=3)


def test_a_service_waits_for_a_decision_and_shares_its_file(zone, tmp_path):
    path = tmp_path / "vms.db"
    path.write_text("damaged " * 999)
    with VmIndex(zone.connection, "z1", path) as one, VmIndex(zone.connection, "z1", path) as other:
        one.catch_up()
        other.catch_up()
        decision = zone.client.create(Vm("new", size(1), metadata={"a": "b"}))
        assert not one.wait_for(decision.sequence, 0)
        with ThreadPoolExecutor() as pool:
            pool.submit(one.catch_up)
            assert one.wait_for(decision.sequence, 60)
        assert other.show("t", "new").metadata == {"a": "b"}
        other.catch_up()
        assert other.sequence == one.sequence
    with VmIndex(zone.connection, "z1", path) as ahead:  # as after a restore from a backup
        ahead.database.sql.execute("UPDATE position SET ledger_offset = -1")
        ahead.catch_up()
        assert ahead.show("t", "new")


def test_usage_and_states_are_the_same_after_trims_whole_or_cut_short(zone, tmp_path, monkeypatch):
    connection, client = zone.connection, zone.client

    def usage():
        with UsageIndex(connection, "z1") as index:
            index.catch_up()
            reports = [
                index.report(since, end, ["vm", "metadata.team"]) for since in (None, middle)
            ]
        rows = [(report.since, row) for report in reports for row in report.rows]
        return reports[0].known_from, {(at, *r.group.values()): r.core_hours for at, r in rows}

    def plan():
        trimming.take_snapshot(connection, "z1")
        return trimming.plan_trim(connection, "z1", time.time())

    client.create(Vm("short", size(4), metadata={"team": "=SUM(A1)"}), Vm("long", size(2)))
    middle = client.resize(Vm("long", size(8))).time
    archive_usage(connection, "z1", plan()["ledger", 0])  # and the trim goes no further
    client.delete("short")
    first = plan()
    client.stop("long")
    end = time.time()
    _, before = usage()
    assert before[middle, "long", ""] == pytest.approx(8 * (end - middle) / 3600)
    with VmIndex(connection, "z1", tmp_path / "overtaken.db") as overtaken:
        overtaken.poll(0)
        overtaken.database.sql.execute("UPDATE position SET ledger_offset = -1, sequence = 0")
    for firsts in (first, None):
        trimming.trim(connection, "z1", firsts or plan())
        assert usage() == (None, pytest.approx(before))
    with VmIndex(connection, "z1", tmp_path / "overtaken.db") as index:
        index.catch_up()
        assert [index.show("t", name).state for name in ("first", "long")] == ["running", "stopped"]
    rows = list(csv.reader(berth("usage", "--by=metadata.team", "--csv").splitlines()))
    assert [row[0] for row in rows] == ["metadata.team", "", "'=SUM(A1)"]
    assert "CORE HOURS" in berth("usage") and "ends before" in berth(
        "usage", "--since=2025-02-01", "--until=2025-01-01", exits=2
    )
    monkeypatch.setattr(archive.Archive, "_closed", lambda _: [])  # as format 1 left it
    assert usage()[0] > middle
