"""Locks on this computer, which tell whether a roll's process or its commands still run."""

import fcntl
import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

Sign = Literal["driving", "commands", "ended", "elsewhere"]
_KINDS: tuple[Sign, Sign] = ("driving", "commands")


def _path(run: str, kind: Sign) -> Path:
    name = hashlib.sha256(run.encode()).hexdigest()[:32]  # it may have come from Kafka
    return Path(tempfile.gettempdir()) / f"berth-roll-{name}.{kind}"


class Presence:
    def __init__(self, run: str) -> None:
        flags = os.O_RDONLY | os.O_CREAT | os.O_EXCL
        self._driving, self.commands = (os.open(_path(run, k), flags, 0o644) for k in _KINDS)
        fcntl.flock(self._driving, fcntl.LOCK_EX)
        fcntl.flock(self.commands, fcntl.LOCK_EX)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._driving)
        os.close(self.commands)


def sign_of(run: str) -> Sign:
    for kind in _KINDS:
        try:
            with _path(run, kind).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return kind
        except OSError:
            return "elsewhere"
    return "ended"


def forget(run: str) -> None:
    """Once no step of a roll depends on what became of that process."""
    for kind in _KINDS:
        with suppress(OSError):
            _path(run, kind).unlink()
