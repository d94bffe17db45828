import pytest

from tests.streams.live import LiveZone


@pytest.fixture
def zone(kafka, prefix, tmp_path, monkeypatch):
    """A live zone with no machines, which commands speak to as the tenant of `zone.client`."""
    monkeypatch.setenv("BERTH_BOOTSTRAP", kafka.bootstrap)
    monkeypatch.setenv("BERTH_PREFIX", prefix)
    monkeypatch.setenv("BERTH_TENANT", "t")
    with LiveZone(kafka.bootstrap, prefix, tmp_path) as live:
        yield live.start("agent", "reconciler")
