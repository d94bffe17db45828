import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from berth.local.broker import LocalKafka

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def kafka():
    """One broker for all tests. A test that stops or kills a broker starts its own."""
    quick_cleaning = {
        "log.cleaner.backoff.ms": 200,
        "log.initial.task.delay.ms": 500,
        "log.retention.check.interval.ms": 1000,
    }
    with LocalKafka(settings=quick_cleaning) as broker:
        yield broker


@pytest.fixture
def prefix():
    """A topic prefix that no other test uses."""
    return f"t{uuid.uuid4().hex[:10]}"


@pytest.fixture(scope="session")
def shared():
    """The folder of large sample data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the sample data is not beside the checkout")
    return folder
