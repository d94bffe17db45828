import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_help_works_where_neither_the_install_nor_the_home_can_be_written(tmp_path):
    # Files in the folders' places keep out even root.
    for package in ("allocator", "berth", "schemas", "state", "streams"):
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / package, tmp_path / package, ignore=ignored)
    for module in list(tmp_path.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    (home := tmp_path / "home").touch()
    env = {"PATH": os.environ["PATH"], "HOME": str(home)}
    command = [sys.executable, "-m", "berth", "--help"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "simulate" in done.stdout
