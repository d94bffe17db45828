"""Another commit of Berth, for a benchmark to run side by side with the working tree."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

HERE = Path(__file__).parents[1]

against_option = click.option(
    "--against", default="a182dd4", show_default=True, help="A commit, or a folder that holds one."
)


@contextmanager
def unpacked(commit: str) -> Iterator[Path]:
    """A folder is used as it is, which saves compiling its kernels again."""
    if Path(commit, "berth").is_dir():
        yield Path(commit).resolve()
        return
    with TemporaryDirectory(prefix="berth-release-") as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=HERE)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


def python_in(tree: Path, *arguments: object, **options: Any) -> subprocess.Popen[str]:
    """It and its children import Berth from that tree."""
    command = [sys.executable, "-P", *map(str, arguments)]
    env = os.environ | {"PYTHONPATH": str(tree)}
    return subprocess.Popen(command, env=env, text=True, **options)


def berth_in(tree: Path, *arguments: object) -> str:
    """Runs a command to its end, and returns what it printed."""
    child = python_in(tree, "-m", "berth", *arguments, stdout=subprocess.PIPE)
    printed = child.communicate()[0]
    if child.returncode:
        raise SystemExit(f"`berth {arguments[0]}` failed in {tree}: {printed}")
    return printed
