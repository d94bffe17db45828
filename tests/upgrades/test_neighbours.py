"""This release beside a mock of the next, whose records have gained a field."""

import ast
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from berth import Vm, size
from schemas.binary import DecodeError
from schemas.catalog import TOPIC_RECORDS
from schemas.export import Derivation
from schemas.ledger import LedgerRecord
from schemas.releases import OPEN_ENDED, WRITE_FORMAT, released
from tests.cli.support import berth
from tests.streams.live import LiveZone
from tests.test_imports import LAYERS, ROOT

THIS = max(released(), key=int)
GROWN = {"Vm", "VmChange", "Proposals", "LedgerRecord", "Checkpoint", "Decision", "Placement"}


@pytest.fixture
def next_release(tmp_path):
    site = tmp_path / "next"
    for package in LAYERS:
        shutil.copytree(ROOT / package, site / package)
    for path in (site / "schemas").glob("*.py"):
        lines = path.read_text().splitlines()
        grown = [n for n in ast.parse(path.read_text()).body if getattr(n, "name", "") in GROWN]
        for record in reversed(grown):
            lines.insert(record.end_lineno, '    later: int = 7\n    """Is new."""')
            path.write_text("\n".join(lines) + "\n")
    subprocess.run([sys.executable, "-m", "schemas.export"], cwd=site, check=True)
    avsc = site / "schemas" / "avsc"
    shutil.copytree(avsc, avsc / "released" / str(int(THIS) + 1), ignore=lambda *_: ["released"])
    return site


@contextmanager
def running(site: Path, live, role, pinned):
    """On the folder that this release's process of that role uses."""
    where = [f"--bootstrap={live.connection.bootstrap}", f"--prefix={live.connection.prefix}"]
    command = [sys.executable, "-m", "berth", role, *where, f"--state={live.folder / role}"]
    environment = os.environ | {WRITE_FORMAT: THIS if pinned else ""}
    with subprocess.Popen(command, cwd=site, env=environment) as process:
        try:
            yield
        finally:
            process.terminate()


@pytest.mark.kafka
def test_a_zone_is_upgraded_in_the_manuals_order(next_release, kafka, prefix, tmp_path):
    with LiveZone(kafka.bootstrap, prefix, tmp_path / "state") as live:

        def place(name):
            assert live.client.create(Vm(name, size(1)), request_id=name).outcome == "placed"

        live.start("agent", "reconciler").machines(A=8)
        place("before")
        live.stop("reconciler")
        with running(next_release, live, "reconciler", pinned=True):
            place("new-reconciler")
        live.start("reconciler").stop("agent")  # which is also the way back
        with running(next_release, live, "agent", pinned=True):
            place("new-agent")
            live.stop("reconciler")
            with running(next_release, live, "reconciler", pinned=False):
                place("pin-lifted")
        with ExitStack() as services:
            for role in ("agent", "reconciler"):
                services.enter_context(running(next_release, live, role, pinned=False))
            place("after")
            assert live.client.create(Vm("x", size(1)), request_id="before").outcome == "placed"
        assert len(live.client.vms()) == 5
        with pytest.raises(DecodeError, match="a later release may have written it"):
            live.read("ledger", LedgerRecord)
    where = [f"--bootstrap={kafka.bootstrap}", f"--prefix={prefix}"]
    audit = [sys.executable, "-m", "berth", "audit", "--settled", *where]
    done = subprocess.run(audit, cwd=next_release, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "record",
    [r for r in TOPIC_RECORDS.values() if r.__name__ in OPEN_ENDED],
    ids=lambda r: r.__name__,
)
def test_a_public_output_has_only_gained_fields_at_its_end(record):
    def shape(fields):
        if isinstance(fields, dict):
            return {
                key: shape(value) for key, value in fields.items() if key not in ("doc", "default")
            }
        return [shape(field) for field in fields] if isinstance(fields, list) else fields

    current = shape(Derivation(record).schema["fields"])
    for schemas in released().values():
        earlier = shape(schemas[record.__name__]["fields"])
        assert current[: len(earlier)] == earlier


def test_a_pin_to_an_unknown_format_is_refused(monkeypatch):
    monkeypatch.setenv(WRITE_FORMAT, "99")
    assert f"{WRITE_FORMAT} is '99'" in berth("status", exits=2)
