import re
import subprocess
import sys

import click
import pytest

from allocator.policy import check_policy
from berth.cli import cli
from berth.jobs.files import read_job
from tests.manual.pages import PAGES, ROOT, blocks, name_of, shell_lines, spans
from tests.streams.live import LiveZone

DOCS = ROOT / "docs"
each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name}" not in readme] == []


@each_page
def test_every_command_flag_and_target_that_is_named_exists(page):
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for text in (*spans(page), *shell_lines(page)):
        words = re.split(r" [#|>]", text)[0].split()
        if words[:1] == ["make"] and words[1:]:
            assert words[1] in targets, text
        elif words[:1] == ["berth"]:
            command, words = cli, words[1:]
            while isinstance(command, click.Group) and words and words[0][0].isalpha():
                command = command.get_command(None, words.pop(0))
                assert command, text
            flags = {flag for each in command.params for flag in each.opts + each.secondary_opts}
            named = {word.partition("=")[0] for word in words if word.startswith("--")}
            assert named <= flags | {"--help", "--"}, text


def test_the_policy_in_the_manual_is_usable():
    (shown,) = blocks(DOCS / "policy.md", "toml")
    assert check_policy(shown).preferences


def test_the_job_in_the_manual_is_usable(tmp_path):
    (shown,) = blocks(DOCS / "jobs.md", "toml")
    (tmp_path / "job.toml").write_text(shown)
    assert [stage.name for stage in read_job(tmp_path / "job.toml").stages] == ["extract", "sum"]


def test_the_rule_in_the_manual_is_the_tested_example():
    (shown,) = blocks(DOCS / "policy.md", "python")
    assert shown in (ROOT / "examples" / "custom-rule" / "room_to_burst.py").read_text()


@pytest.mark.kafka
def test_the_clients_snippets_run(kafka, prefix, tmp_path, monkeypatch):
    monkeypatch.setenv("BERTH_BOOTSTRAP", kafka.bootstrap)
    monkeypatch.setenv("BERTH_PREFIX", prefix)
    with LiveZone(kafka.bootstrap, prefix, tmp_path) as zone:
        zone.start("agent", "reconciler")
        blocking, awaited = (
            subprocess.check_output([sys.executable, "-c", code], text=True)
            for code in blocks(DOCS / "client.md", "python")
        )
    assert blocking == "placed  ['m0', 'm1', 'm2']\nweb-0 released m0\n"
    assert awaited.startswith("job-0 m")
