import pytest

from tests.streams.live import LiveZone


@pytest.fixture
def idle(kafka, prefix, tmp_path):
    """A zone whose topics exist, with nothing running yet."""
    with LiveZone(kafka.bootstrap, prefix, tmp_path) as zone:
        yield zone


@pytest.fixture
def live(idle):
    return idle.start("agent", "reconciler")
