import uuid

import pytest


@pytest.fixture
def folder(tmp_path):
    def folder(**texts):
        """`a__quotas` is zones/a/quotas.csv."""
        top = tmp_path / uuid.uuid4().hex
        for key, text in texts.items():
            zone, _, name = key.rpartition("__")
            place = top / "zones" / zone if zone else top
            place.mkdir(parents=True, exist_ok=True)
            suffix = "toml" if name in ("policy", "settings") else "csv"
            (place / f"{name}.{suffix}").write_text(text)
        return top

    return folder
