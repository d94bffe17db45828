import os
import subprocess
from pathlib import Path

import pytest

from benchmarks.race.control_plane import program
from tests.infra.support import ROOT, run
from tests.registry.server import LocalRegistry
from tests.registry.support import RegisteredZone
from tests.streams.live import LiveZone

pytestmark = pytest.mark.kafka


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    built = tmp_path_factory.mktemp("go") / "ask"
    path = os.pathsep.join([str(Path(program("go")).parent), *os.get_exec_path()])
    build = ["sh", ROOT / "scripts/build-go-example.sh", built]
    subprocess.run(build, env=os.environ | {"PATH": path}, check=True)

    def ask(zone, *arguments, exits=0):
        where = [f"-bootstrap={zone.connection.bootstrap}", f"-prefix={zone.connection.prefix}"]
        where += [f"-zone={zone.name}", f"-schemas={ROOT / 'schemas/avsc'}", "-timeout=60s"]
        return run(str(built), *where, *arguments, exits=exits)

    return ask


def test_it_places_retries_and_reports_a_rejection(ask, kafka, prefix, tmp_path):
    with LiveZone(kafka.bootstrap, prefix, tmp_path) as zone:
        zone.start("agent", "reconciler").machines(m1=8)
        for _ in range(2):
            assert ask(zone, "-tenant=a/b", "-request-id=r1") == "web-1 placed on m1\n"
        assert zone.workers["agent"].counts["unexpected_partition"] == 0
        refusal = ask(zone, "-vm=huge", "-cpu=99", exits=1)
        assert refusal.startswith("rejected: enough_resources: asked for 99 cores")
        assert "elsewhere.decisions" in ask(zone, "-zone=elsewhere", exits=2)


def test_it_reads_the_answer_of_a_zone_with_a_registry(ask, kafka, prefix, tmp_path):
    with LocalRegistry() as registry, RegisteredZone(kafka, prefix, tmp_path, registry) as zone:
        zone.start("agent", "reconciler").machines(m1=8)
        assert ask(zone) == "web-1 placed on m1\n"
