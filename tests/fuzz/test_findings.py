"""What fuzzing has found, and that its targets and seeds still fit the readers."""

import json
import tomllib

import pytest

from allocator.policy import PolicyError, parse_policy
from allocator.toml import parse_toml
from berth.analysis.trace import load_trace
from berth.files import InputError
from berth.jobs.files import read_job
from tests.fuzz import seeds
from tests.fuzz.targets import DOCUMENT_READERS, TARGETS

LONG = ".".join("a" * 32_000)


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_takes_its_seeds_whole_and_cut_short(name):
    target, inputs = TARGETS[name]
    for seed in inputs:
        target(seed)
        target(seed[: len(seed) // 2])


def test_the_seed_files_are_sound(tmp_path):
    paths = {name: tmp_path / name for name in seeds.TABLES if name != "quotas"}
    for name, path in paths.items():
        path.write_text(seeds.TABLES[name])
    assert len(load_trace(**paths)) == 10
    for read, document in zip(DOCUMENT_READERS, seeds.DOCUMENTS, strict=True):
        (tmp_path / "document").write_text(json.dumps(document))
        assert read(tmp_path / "document")


@pytest.mark.parametrize(
    "line",
    [
        f"{LONG} = 1",
        f"[{LONG}]",
        f"[[{LONG}]]",
        f"x = {{ {LONG} = 1 }}",
        '"=" . ' * 10_000 + "a = 1",
        f"x = {{ y = '''#'''', {LONG} = 1 }}",
    ],
    ids=range(6),
)
def test_a_key_of_very_many_parts_is_refused_unparsed(line, tmp_path, monkeypatch):
    monkeypatch.delattr(tomllib, "loads")
    text, cause = f'name = """\n"""\n{line}\n', r"more than 16 dotted parts \(at line 3\)"
    with pytest.raises(PolicyError, match=cause):
        parse_policy(text)
    (tmp_path / "job.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_job(tmp_path / "job.toml")


def test_dots_outside_keys_are_not_counted():
    dots = "." * 99
    text = f"""# {dots}
    {".".join("a" * 16)} = 1.5
    "{dots}" = ["\\"{dots}", '{dots}', \"\"\"\n"{dots}\"\"\", '''\n'{dots}''', {"1.5, " * 99}]
    """
    assert parse_toml(text) == tomllib.loads(text)
