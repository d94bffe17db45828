"""A folder of files that says how zones should be."""

import difflib
import logging
import os
from pathlib import Path

from berth.files.errors import InputError
from streams.kafka.connection import check_zone_name

MACHINES, TYPES, QUOTAS = "machines.csv", "types.csv", "quotas.csv"
POLICY, SETTINGS = "policy.toml", "settings.toml"
FILES = (MACHINES, TYPES, QUOTAS, POLICY, SETTINGS)
ZONES = "zones"
_DATA = (".csv", ".tsv", ".gz", ".xlsx", ".toml", ".yaml", ".yml", ".json")

_log = logging.getLogger(__name__)


class Folder:
    """A file in zones/NAME is that zone's, in place of the file of that name at the top."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.shared = _files_in(path)
        self.own: dict[str, dict[str, Path]] = {}
        for folder in _entries(path / ZONES) if os.path.lexists(path / ZONES) else ():
            if folder.is_dir():
                try:
                    self.own[check_zone_name(folder.name)] = _files_in(folder)
                except ValueError as error:
                    raise InputError(folder, None, str(error)) from None
        if not (self.shared or any(self.own.values())):
            cause = f"neither it nor a folder {ZONES}/NAME in it has any of {', '.join(FILES)}"
            raise InputError(path, None, cause)

    def files_of(self, zone: str) -> dict[str, Path]:
        return self.shared | self.own.get(zone, {})


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~")))
    except OSError as error:
        raise InputError(folder, None, f"cannot be read: {error.strerror}") from None


def _files_in(folder: Path) -> dict[str, Path]:
    """A misnamed file would go unread, and the zone would seem to agree with it."""
    entries = _entries(folder)
    found = {path.name: path for path in entries if path.name in FILES}
    lacking = {name.partition(".")[0]: name for name in FILES if name not in found}
    for path in entries:
        if path.name in found:
            continue
        if path.suffix.lower() in _DATA:
            stem = path.name.lower().partition(".")[0]
            for close in difflib.get_close_matches(stem, lacking, n=1, cutoff=0.75):
                cause = f"only {lacking[close]} would be read: make it that, or move it elsewhere"
                raise InputError(path, None, cause)
            _log.warning("%s is ignored", path)
        elif any(os.path.exists(path / name) for name in FILES):
            _log.warning("%s is ignored: a zone's own files go in %s/NAME", path, ZONES)
    return found
