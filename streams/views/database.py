"""An SQLite file that threads and processes share. All that it holds can be built again."""

import fcntl
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from streams.kafka.errors import StreamError

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Database:
    def __init__(self, path: Path | None, tables: str) -> None:
        """With no path it is in memory. A file that was made with other `tables` is emptied."""
        self._path, self._lock = path, threading.RLock()
        if path:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with self._alone():
            try:
                self._open(tables)
            except sqlite3.DatabaseError as error:
                if not self._deleted_for(error):
                    raise OSError(f"cannot open {path}: {error}") from None
                self._open(tables)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                yield self.sql
            except sqlite3.DatabaseError as error:
                advice = "; it has been deleted, so try again" if self._deleted_for(error) else ""
                raise StreamError(f"cannot use the index {self._path}: {error}{advice}") from None

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        with self._alone(), self.reading() as sql, sql:
            sql.execute("BEGIN IMMEDIATE")
            yield sql

    def close(self) -> None:
        with self._lock:
            self.sql.close()

    def _open(self, tables: str) -> None:
        if self._path:
            self._path.touch(0o600)  # it holds every tenant's VMs
        self.sql = sqlite3.connect(
            self._path or ":memory:", isolation_level=None, check_same_thread=False
        )
        self.sql.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        layout = zlib.crc32(tables.encode()) >> 1
        if self.sql.execute("PRAGMA user_version").fetchone() != (layout,):
            old = self.sql.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            drops = "".join(f'DROP TABLE "{name}";' for (name,) in old)
            self.sql.executescript(
                f"BEGIN; {drops} {tables} PRAGMA user_version = {layout}; COMMIT"
            )

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """SQLite's own wait for another writer has a time limit, and ignores Ctrl-C."""
        with ExitStack() as stack:
            if self._path:
                lock = stack.enter_context(self._path.with_suffix(".lock").open("a"))
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _deleted_for(self, error: sqlite3.DatabaseError) -> bool:
        if not self._path or getattr(error, "sqlite_errorcode", 0) & 0xFF not in _DAMAGE:
            return False
        self.sql.close()
        for ending in ("", "-wal", "-shm"):
            Path(f"{self._path}{ending}").unlink(missing_ok=True)
        return True
