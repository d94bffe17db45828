"""Runs a server's tasks as subprocesses.

Each copy works in a folder of its own. When it succeeds, the folder is renamed to
DATA/JOB/STAGE/INDEX. Only the first rename can succeed, so later stages see the files of exactly
one copy, and never half of them.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from allocator.jobs.server import Entry
from allocator.jobs.validation import SAFE_NAME
from schemas.jobs import TaskFolders, TaskReport
from streams.jobs import guard

STDOUT_BYTES, STDERR_BYTES = 64 * 1024, 2048
STOP_SECONDS = 5.0
# No file can be opened below it.
NOT_SHARED = "/dev/null/the-workers-share-no-data-folder"


@dataclass
class _Process:
    guard: "subprocess.Popen[bytes]"
    folder: Path


class Processes:
    """The `Runner` of a real server. Reports gather in `reports`."""

    def __init__(self, data_folder: Path, server: str) -> None:
        self.reports: list[TaskReport] = []
        self._data, self._server = data_folder.resolve(), server
        self._scratch = self._data / ".running" / f"on-{quote(server, safe='')}"
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir(parents=True, exist_ok=True)
        self._running: dict[Entry, _Process] = {}
        self._stopping: list[_Process] = []
        self._without_command: set[Entry] = set()
        self._whole: tuple[str, tuple[TaskFolders, ...]] | None = None
        """The last parents that were all found. A stage's tasks mostly have the same."""
        self._unstartable: list[tuple[Entry, int, str]] = []

    def start(self, entry: Entry, displaces: bool) -> None:
        if not entry.run.command:
            self._without_command.add(entry)
            return
        try:
            self._running[entry] = self._spawn(entry)
        except (OSError, ValueError) as error:
            self._unstartable.append((entry, guard.CANNOT_RUN, f"cannot start: {error}"))

    def stop(self, entry: Entry) -> None:
        self._without_command.discard(entry)
        if process := self._running.pop(entry, None):
            _release(process)
            self._stopping.append(process)

    def suspend(self, entry: Entry) -> None:
        self._tell(entry, guard.SUSPEND)

    def resume(self, entry: Entry) -> None:
        self._tell(entry, guard.RESUME)

    def report(self, report: TaskReport) -> None:
        self.reports.append(report)

    def exits(self, now: float) -> Iterator[tuple[Entry, int, str]]:
        """The tasks that have ended by themselves, with exit status and output."""
        while self._unstartable:
            yield self._unstartable.pop()
        for entry in [e for e in self._without_command if e.seconds_run(now) >= e.run.seconds]:
            self._without_command.discard(entry)
            yield entry, 0, ""
        for entry in [e for e, p in self._running.items() if p.guard.poll() is not None]:
            if process := self._running.pop(entry, None):
                _release(process)
                yield entry, *self._conclude(entry, process)
        self._reap()

    def close(self) -> None:
        for entry in list(self._running):
            self.stop(entry)
        deadline = time.monotonic() + STOP_SECONDS
        while self._stopping and time.monotonic() < deadline:
            time.sleep(0.01)
            self._reap()

    def _spawn(self, entry: Entry) -> _Process:
        job, run = entry.key[0], entry.run
        for name in (job, run.stage, *(folders.stage for folders in run.parents)):
            if not SAFE_NAME.fullmatch(name):
                raise ValueError(f"{name!r} cannot be the name of a folder")
        missing = self._first_missing(job, run.parents)
        if missing and any("{job_dir}" in a or "BERTH_TASK_JOB_DIR" in a for a in run.command):
            raise ValueError(
                f"{missing} is not on {self._server}: give all workers one shared --data"
            )
        values = {
            "index": str(run.index),
            "count": str(run.count),
            "job_dir": NOT_SHARED if missing else str(self._data / job),
        }
        command = list(run.command)
        for name, value in values.items():
            command = [argument.replace(f"{{{name}}}", value) for argument in command]
        values |= {"job": job, "stage": run.stage, "server": self._server}
        # The worker's own BERTH_ settings may hold its Kafka credentials.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("BERTH_")}
        environment |= {f"BERTH_TASK_{name.upper()}": value for name, value in values.items()}
        # The inner folder is the one that is published, and has the usual permissions.
        folder = Path(tempfile.mkdtemp(dir=self._scratch)) / "task"
        folder.mkdir()
        with open(folder / "stdout", "wb") as stdout, open(folder / "stderr", "wb") as stderr:
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", guard.__file__, *command],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                cwd=folder,
                env=environment,
                start_new_session=True,
            )
        return _Process(process, folder)

    def _first_missing(self, job: str, parents: tuple[TaskFolders, ...]) -> Path | None:
        if parents and self._whole != (job, parents):
            for each in parents:
                for index in range(each.first, each.first + each.count):
                    if not (folder := self._data / job / each.stage / str(index)).is_dir():
                        return folder
            self._whole = job, parents
        return None

    def _conclude(self, entry: Entry, process: _Process) -> tuple[int, str]:
        status = process.guard.returncode
        try:
            if status:
                return status if status > 0 else 128 - status, _tail(process.folder / "stderr")
            final = self._data / entry.key[0] / entry.run.stage / str(entry.run.index)
            final.parent.mkdir(parents=True, exist_ok=True)
            (process.folder / "stdout").touch()  # An empty folder could be renamed over.
            try:
                process.folder.rename(final)
            except OSError:
                if not final.is_dir():
                    raise
            return 0, _head(final / "stdout")
        except OSError as error:
            return status or 1, f"cannot keep the task's files: {error}"
        finally:
            shutil.rmtree(process.folder.parent, ignore_errors=True)

    def _tell(self, entry: Entry, order: bytes) -> None:
        process = self._running.get(entry)
        if process and process.guard.stdin:
            with contextlib.suppress(BrokenPipeError):
                process.guard.stdin.write(order)

    def _reap(self) -> None:
        for process in [p for p in self._stopping if p.guard.poll() is not None]:
            self._stopping.remove(process)
            shutil.rmtree(process.folder.parent, ignore_errors=True)


def _release(process: _Process) -> None:
    if process.guard.stdin:
        process.guard.stdin.close()


def _head(path: Path) -> str:
    with open(path, "rb") as file:
        text = file.read(STDOUT_BYTES).decode(errors="replace")
        return f"{text}\n[cut short: the rest is in {path}]\n" if file.read(1) else text


def _tail(path: Path) -> str:
    with open(path, "rb") as file:
        is_cut = file.seek(max(path.stat().st_size - STDERR_BYTES, 0)) > 0
        return "[...] " * is_cut + file.read(STDERR_BYTES).decode(errors="replace").strip()
