import uuid

import pytest

from tests.gateway.support import gateway_of
from tests.streams.live import LiveZone


@pytest.fixture(scope="package")
def zone(kafka, tmp_path_factory):
    """One zone and one gateway. Each test has tenants of its own."""
    folder = tmp_path_factory.mktemp("gateway")
    with LiveZone(kafka.bootstrap, f"t{uuid.uuid4().hex[:10]}", folder) as live:
        live.start("agent", "reconciler").machines(m1=64, m2=64)
        with gateway_of(live) as (live.gateway, live.port):
            yield live
