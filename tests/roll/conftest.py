import tempfile

import pytest


@pytest.fixture(autouse=True)
def _locks(tmp_path, monkeypatch):
    """A roll that is killed leaves its lock files."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
