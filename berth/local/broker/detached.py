"""A broker that outlives the command that starts it."""

import fcntl
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from berth.local.broker.distribution import BrokerError
from berth.local.broker.local import LOCK_FILE, STOP_SECONDS, LocalKafka


class Running(msgspec.Struct):
    bootstrap: str
    description: str
    pid: int
    properties_written_ns: int
    """Each start rewrites the properties, so this tells a note left by a crash from a true one."""


def running(folder: Path) -> Running | None:
    """The detached broker of a folder, if it runs."""
    try:
        note = msgspec.json.decode((folder / "detached.json").read_bytes(), type=Running)
        return note if _is_locked(folder) and note.properties_written_ns == _stamp(folder) else None
    except (OSError, msgspec.DecodeError):
        return None


def check(folder: Path) -> None:
    if running(folder) is None:
        raise BrokerError(f"the Kafka in {folder} has stopped")


def up(folder: Path, port: int) -> Running:
    with LocalKafka(folder, port) as kafka:
        note = Running(kafka.bootstrap, kafka.description, kafka.pid(), _stamp(folder))
        (folder / "detached.json").write_bytes(msgspec.json.encode(note))
        kafka.disown()  # last, so that a start that is cut short leaves no broker
    return note


def down(folder: Path) -> bool:
    """Stops the detached broker, and tells whether there was one. Its data stays."""
    note = running(folder)
    if note is None:
        if _is_locked(folder):
            raise BrokerError(f"the Kafka in {folder} belongs to a command that is still running")
        return False
    for request in (signal.SIGTERM, signal.SIGINT):
        with suppress(ProcessLookupError):
            os.kill(note.pid, request)
        deadline = time.monotonic() + STOP_SECONDS
        while time.monotonic() < deadline:
            if not _is_locked(folder):
                (folder / "detached.json").unlink(missing_ok=True)
                return True
            time.sleep(0.1)
    raise BrokerError(f"Kafka (process group {note.pid}) did not stop")


def _stamp(folder: Path) -> int:
    return (folder / "broker-0.properties").stat().st_mtime_ns


def _is_locked(folder: Path) -> bool:
    try:
        with (folder / LOCK_FILE).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
