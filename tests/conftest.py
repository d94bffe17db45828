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

# The files that need Chromium, Go, Kubernetes, libvirt, OpenSSL or promtool.
NEED_TOOLS = (
    "dashboard/test_page*.py",
    "fleet/test_dispatcher*.py",
    "gateway/test_isolation.py",
    "infra/test_files.py",
    "infra/test_go_example.py",
    "infra/test_kubernetes.py",
    "infra/test_running.py",
    "operations/test_security.py",
)


def needs_tools(path):
    return any(path.match(f"tests/{pattern}") for pattern in NEED_TOOLS)


def pytest_ignore_collect(collection_path, config):
    """Without the tools, some of those files cannot even be imported."""
    return (config.option.markexpr == "not tools" and needs_tools(collection_path)) or None


def pytest_itemcollected(item):
    if needs_tools(item.path):
        item.add_marker(pytest.mark.tools)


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


@pytest.fixture(scope="session", autouse=True)
def _indexes(tmp_path_factory):
    """Clients would keep theirs in the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BERTH_INDEXES", str(tmp_path_factory.mktemp("indexes")))
        yield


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
