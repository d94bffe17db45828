import pytest

from tests.registry.server import LocalRegistry


@pytest.fixture
def registry():
    with LocalRegistry() as server:
        yield server
