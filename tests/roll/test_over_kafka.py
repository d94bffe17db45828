"""The commands of a roll, on a live zone."""

import json
import os
import signal
import subprocess
import sys
import uuid

import pytest

from berth import Vm, size
from berth.roll import control
from berth.roll.live import LiveSite
from berth.roll.steps import Note, Terms
from streams.audit.run import audit_zone
from tests.cli.support import berth
from tests.fleet.support import applied, host, where
from tests.manual.hosts import hosts_confirming
from tests.streams.live import LiveZone, eventually

pytestmark = pytest.mark.kafka
LOG = '--run=printf "%s\\n" "$BERTH_MACHINE$BERTH_VMS" >>log'


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def _live(kafka, tmp_path_factory):
    with LiveZone(
        kafka.bootstrap, f"t{uuid.uuid4().hex[:10]}", tmp_path_factory.mktemp("z")
    ) as live:
        yield live.start("agent", "reconciler")


@pytest.fixture
def zone(_live, monkeypatch):
    """One zone serves all, since a start is slow. Each test leaves it with no machine."""
    monkeypatch.setenv("BERTH_BOOTSTRAP", _live.connection.bootstrap)
    monkeypatch.setenv("BERTH_PREFIX", _live.connection.prefix)
    yield _live
    client = _live.client
    if vms := where(client):
        applied([client.delete(*vms)])
    applied(client.change_machines("remove", *standing(client)))


def standing(client):
    return {s.machine_id: (s.state, s.roll and s.roll.step) for s in client.machine_statuses()}


def site_of(zone):
    return LiveSite(zone.connection, zone.name, "kim", 60, "")


def test_a_cluster_is_rehearsed_stops_at_a_failure_and_is_resumed(zone, tmp_path):
    client, odd = zone.client, "$(touch oops); -B"
    pinned = host("D", 8, Vm("db", size(1, 1), migratable=False))
    applied(client.adopt([host("A", 8, "a", "b"), host(odd, 8), host("C", 8, "c"), pinned]))
    applied(client.change_machines("cordon", "C"))
    roll = "maintenance", "roll", "--cluster=default"

    before = len(zone.events())
    plan = json.loads(berth(*roll, "--dry-run", "--json", exits=3))
    assert (plan["order"], len(plan["moves"]), list(plan["left"])) == ([odd, "A"], 2, ["D"])
    refused = berth(*roll, LOG, exits=3, both=True)
    assert "--may-stay not_migratable" in refused and "confirm_moves false" in refused
    assert len(zone.events()) == before

    stopped = berth(*roll, "--may-stay=not_migratable", "--run=exit 7", exits=3)
    assert f"has stopped at {odd}" in stopped and "status 7" in stopped
    assert "status 7" in berth("maintenance", "show")
    assert "already has 1 of these" in berth("maintenance", "roll", "A", exits=3)
    assert "give --run again" in berth("maintenance", "resume", exits=2)
    with hosts_confirming(client):
        assert "finished: 3 upgraded" in berth("maintenance", "resume", LOG)

    kept = 'D[{"tenant":"t","vm_id":"db"}]'
    assert (tmp_path / "log").read_text().splitlines() == [f"{odd}[]", kept, "A[]"]
    assert not (tmp_path / "oops").exists() and not list(tmp_path.glob("berth-roll-*"))
    assert (where(client)["c"], where(client)["db"]) == ("C", "D")
    assert standing(client).pop("C") == ("cordoned", None)
    assert json.loads(berth("maintenance", "show", "--json")) == []
    assert audit_zone(zone.connection, zone.name).violation is None


def test_after_a_kill_it_waits_for_the_command_that_still_runs(zone, tmp_path, monkeypatch):
    applied(zone.client.adopt([host("A", 8), host("B", 8)]))
    os.mkfifo("gate")
    slow = "--run=cat gate; echo first >>log"
    command = [sys.executable, "-m", "berth", "maintenance", "roll", "A", "B", slow]
    with subprocess.Popen(command) as first, open("gate", "w") as gate:
        assert "still runs" in berth("maintenance", "resume", LOG, exits=3)
        assert "its command decides" in berth("maintenance", "done", "A", exits=3)
        first.send_signal(signal.SIGKILL)
        first.wait()
        assert "commands of it still run" in berth("maintenance", "show")
        with monkeypatch.context() as elsewhere:
            (tmp_path / "other").mkdir()
            elsewhere.setattr("tempfile.tempdir", str(tmp_path / "other"))
            assert "--take-over" in berth("maintenance", "resume", LOG, exits=3)
        # The command can end only once the resumed roll says that it waits.
        monkeypatch.setattr(
            "berth.cli.fleet.roll_driving.warn", lambda text: "Waiting" in text and gate.close()
        )
        berth("maintenance", "resume", LOG)
        assert gate.closed
    assert (tmp_path / "log").read_text().split() == ["first", "A[]", "B[]"]


def test_a_roll_by_hand_is_told_skipped_and_abandoned_from_elsewhere(zone):
    client = zone.client
    applied(client.adopt([host(name, 8) for name in "ABCD"]))
    command = [sys.executable, "-m", "berth", "maintenance", "roll", "--cluster=default"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as roll:
        try:
            eventually(lambda: standing(client).get("A") == ("draining", "upgrading"))
            assert "its step is waiting" in berth("maintenance", "done", "B", exits=3)
            berth("maintenance", "skip", "B")
            berth("maintenance", "done", "A")
            eventually(lambda: standing(client)["C"] == ("draining", "upgrading"))
            assert "C: it may be half upgraded" in berth("maintenance", "abandon")
            assert roll.wait(60) == 3 and b"abandoned" in roll.stdout.read()
        finally:
            roll.kill()
    assert standing(client) == dict.fromkeys("ABD", ("enabled", None)) | {"C": ("draining", None)}


def test_of_two_that_act_on_the_same_view_only_the_first_has_its_way(zone):
    applied(zone.client.adopt([host("A", 8)]))
    with site_of(zone) as one:
        control.begin(one, "r", ["A"], Note(Terms(), "run"))
        with site_of(zone) as other:
            (seen,) = control.find(other.zone, "r")
            assert one.write([seen.to("draining")]) and not other.write([seen.out()])
            assert control.find(other.zone, "r")[0].step == "draining"
        applied(zone.client.change_machines("fenced", "A"))
        one.change("drain", ["A"])
    assert standing(zone.client) == {"A": ("fenced", "draining")}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("roll", "name machines"),
        ("roll A --hosts=1 --racks=1", "not both"),
        ("roll A --hosts=0", "--hosts"),
        ("roll A --run=", "--run is empty"),
        ("roll A --patience=soon", "--patience"),
        ("roll A --may-stay=enough_resources", "not_migratable"),
        ("resume --run=true --by-hand", "not both"),
    ],
)
def test_bad_arguments_exit_2_before_any_broker_is_needed(command, cause):
    where_to = "--zone=z", "--bootstrap=127.0.0.1:1"
    assert cause in berth("maintenance", *command.split(), *where_to, exits=2)
