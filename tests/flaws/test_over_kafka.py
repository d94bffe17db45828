"""Flaws, corrections and consolidation as an operator meets them, in one live zone."""

import json

import pytest

from streams.audit.run import audit_zone
from tests.cli.support import berth
from tests.defrag.test_applying import hosts
from tests.streams.live import LiveZone, eventually

pytestmark = pytest.mark.kafka


@pytest.fixture
def zone(kafka, prefix, tmp_path, monkeypatch):
    for name, value in {"BOOTSTRAP": kafka.bootstrap, "PREFIX": prefix}.items():
        monkeypatch.setenv(f"BERTH_{name}", value)
    with LiveZone(kafka.bootstrap, prefix, tmp_path) as zone:
        monkeypatch.setenv("BERTH_TENANT", zone.client._tenant)
        zone.start("agent", "reconciler")
        yield zone


def test_the_record_is_kept_true_and_the_zone_mends_itself(zone, tmp_path):
    def file(text):
        (path := tmp_path / "given.csv").write_text(text)
        return path

    def flaws():
        (status,) = json.loads(berth("status", "--json"))
        return {flaw["kind"]: flaw["subject"] for flaw in status["summary"]["flaws"]}

    def where():
        return {p.vm_id: p.machine_id for p in zone.client.vms()}

    header, tenant = "machine_id,cpu,memory_gib,machine_state\n", zone.client._tenant
    berth("machines", "load", file(header + "a,8,64,\nb,8,64,\nc,8,64,\noff,8,64,cordoned\n"))
    assert [status.state for status in zone.client.machine_statuses()] == ["cordoned"]
    rows = f"vm_id,tenant,machine_id,cpu,memory_gib\nx,{tenant},a,1,24\ny,{tenant},{{}},1,16\n"
    berth("adopt", "--vms", file(rows.format("a")), "--dry-run")
    berth("adopt", "--vms", file(rows.format("a")))
    berth("adopt", "--vms", file(rows.format("a")), "--dry-run")

    berth("machines", "load", file("machine_id,memory_gib\na,32\n"))
    assert "overfull a: its VMs use 40 GiB of memory, and it offers 32" in berth("status")
    assert "overfull" in berth("machines", "list")
    with hosts(zone, failing=()):
        assert "moved" in berth("machines", "drain", "a", "--excess")
    assert where() == {"x": "a", "y": "b"}

    assert "on b in the zone" in berth(
        "adopt", "--vms", file(rows.format("c")), "--dry-run", exits=5
    )
    assert "Corrected 1 VMs" in berth("adopt", "--vms", file(rows.format("c")), "--correct")
    assert "recorded on a" in berth("vm", "correct", "y", "--machine", "a", "--memory", "8Gi")
    assert "breaks apart:machine" in berth(
        "vm", "change", "x", "y", "--group=g=apart", exits=3, both=True
    )
    berth("vm", "change", "x", "y", "--group=g=apart", "--as-flaw")
    eventually(lambda: flaws() == {"broken_group": f"{tenant}/g"})
    assert "Flaws: 1 before, and 0 after" in berth("defrag", "--repair")

    berth("settings", "set", "confirm_moves", "false")
    berth("settings", "set", "consolidate_moves_per_hour", "100")
    eventually(lambda: len({*where().values()}) == 2 and not flaws())
    eventually(lambda: sum(status.empty for status in zone.client.machine_statuses()) == 2)
    assert audit_zone(zone.connection, zone.name).violation is None
