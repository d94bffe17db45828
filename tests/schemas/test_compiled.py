"""The cache of compiled kernels, seen from fresh processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CALLEE = """
from schemas.compiled import kernel
STEP = {step}
@kernel
def stepped(n):
    return n + STEP
"""
CALLER = """
import callee
from schemas.compiled import kernel
@kernel
def twice(n):
    return 2 * callee.stepped(n)
print(twice(1), sum(twice.stats.cache_hits.values()))
"""


@pytest.fixture
def run(tmp_path):
    """Gives the kernel's result, and whether it came from the cache."""
    (tmp_path / "caller.py").write_text(CALLER)

    def run(step=1, **variables):
        (tmp_path / "callee.py").write_text(CALLEE.format(step=step))
        env = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"} | variables
        env.pop("NUMBA_CACHE_DIR", None)
        command = [sys.executable, "caller.py"]
        result, hits = subprocess.check_output(command, cwd=tmp_path, env=env).split()
        return int(result), bool(int(hits))

    return run


def test_a_change_in_another_file_that_a_kernel_calls_compiles_it_again(run):
    assert [run(), run(), run(step=5)] == [(4, False), (4, True), (12, False)]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_compiled_again(run, tmp_path, suffix):
    run()
    files = list(tmp_path.glob(f"__pycache__/*.{suffix}"))
    assert files
    for path in files:
        path.write_bytes(b"")
    assert [run(), run()] == [(4, False), (4, True)]


def test_kernels_run_where_no_folder_can_be_written(run, tmp_path):
    # Files in the folders' places keep out even root.
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()
    assert run(HOME=str(tmp_path / "home"), XDG_CACHE_HOME=str(tmp_path / "home")) == (4, False)
