import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.streams.live import LiveZone

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_rule_in_the_manual_is_the_tested_example():
    (shown,) = blocks("policy.md", "python")
    assert shown in (ROOT / "examples" / "custom-rule" / "room_to_burst.py").read_text()


@pytest.mark.kafka
def test_the_clients_snippets_run(kafka, prefix, tmp_path, monkeypatch):
    monkeypatch.setenv("BERTH_BOOTSTRAP", kafka.bootstrap)
    monkeypatch.setenv("BERTH_PREFIX", prefix)
    with LiveZone(kafka.bootstrap, prefix, tmp_path) as zone:
        zone.start("agent", "reconciler")
        blocking, awaited = (
            subprocess.check_output([sys.executable, "-c", code], text=True)
            for code in blocks("client.md", "python")
        )
    assert blocking == "placed  ['m0', 'm1', 'm2']\nweb-0 released m0\n"
    assert awaited.startswith("job-0 m")
