"""A folder that holds one RocksDB: who may open it, in which format, and from which topics."""

import fcntl
import json
import shutil
from pathlib import Path

from schemas.releases import FORMAT
from state.layout import NewerFormat


class FolderInUse(Exception):
    """Another process has the folder open."""


class StateFolder:
    """The label is a plain file, so that a newer format is refused before RocksDB touches it."""

    def __init__(self, path: Path) -> None:
        self.path, self.database, self._label = path, path / "rocksdb", path / "format.json"
        found = self._read_label().get("format")
        if isinstance(found, int) and found > FORMAT:
            raise NewerFormat(
                f"{path} is in state format {found}, and this release reads up to {FORMAT}: "
                "run a newer release, or give it another folder"
            )
        path.mkdir(0o700, parents=True, exist_ok=True)  # it holds every tenant's VMs
        self._lock = (path / "lock").open("a")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise FolderInUse(f"another process uses {path}: give each its own --state") from None

    def is_from(self, origin: str) -> bool:
        """Earlier formats have the same keys, and their values are read as they are."""
        return self._read_label().get("origin") == origin

    def empty(self) -> None:
        self._label.unlink(missing_ok=True)
        shutil.rmtree(self.database, ignore_errors=True)
        self.path.mkdir(parents=True, exist_ok=True)

    def label(self, origin: str) -> None:
        """Declares the database whole. Until then, a crash leaves it to be built again."""
        draft = self._label.with_suffix(".new")
        draft.write_text(json.dumps({"format": FORMAT, "origin": origin}))
        draft.replace(self._label)

    def close(self) -> None:
        self._lock.close()

    def _read_label(self) -> dict[str, object]:
        try:
            label = json.loads(self._label.read_bytes())
        except (FileNotFoundError, ValueError):
            return {}
        return label if isinstance(label, dict) else {}
