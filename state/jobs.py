"""One partition of the job schedulers' changelog, in RocksDB. Kafka can always rebuild it."""

import struct
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from rocksdict import Options, Rdict, WriteBatch

from schemas.codec import codec
from schemas.jobs import JobChange, JobPositions, JobSpec, JobStatus, TaskStatus
from state.folder import StateFolder

POSITIONS_KEY = b"positions"
# A folder left for longer may have missed deletions that compaction has since removed.
MAX_IDLE_SECONDS = 24 * 3600
_MARK_KEY = b"\0mark"
_MARK = struct.Struct("<qd")

Changes = Mapping[bytes, bytes | None]


def spec_key(job: str) -> bytes:
    return f"spec/{job}".encode()


def status_key(job: str) -> bytes:
    return f"status/{job}".encode()


def task_key(job: str, task: int | str) -> bytes:
    return f"task/{job}/{task}".encode()


class JobStore:
    """Holds the changelog's keys and values as they are, and the offset that they reach.

    A folder that cannot be opened, is stale, or was made from another `origin` is emptied.
    """

    def __init__(self, path: Path, origin: str) -> None:
        self._folder = StateFolder(path)
        self.offset = self._reopen() if self._folder.is_from(origin) else 0
        if not self.offset:
            self._folder.empty()
            self._db = Rdict(str(self._folder.database), Options(raw_mode=True))
        self._folder.label(origin)  # from now on it holds values that only this format reads

    def write(self, changes: Changes, next_offset: int) -> None:
        batch = WriteBatch(raw_mode=True)
        for key, value in changes.items():
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        batch.put(_MARK_KEY, _MARK.pack(next_offset, time.time()))
        self._db.write(batch)
        self.offset = next_offset

    def positions(self) -> JobPositions:
        item = self._get(POSITIONS_KEY)
        return item if isinstance(item, JobPositions) else JobPositions()

    def spec(self, job: str) -> JobSpec | None:
        item = self._get(spec_key(job))
        return item if isinstance(item, JobSpec) else None

    def has(self, job: str) -> bool:
        return self._db.get(status_key(job)) is not None

    def statuses(self) -> list[JobStatus]:
        return [item for item in self._items(status_key("")) if isinstance(item, JobStatus)]

    def tasks(self, job: str) -> list[TaskStatus]:
        return [item for item in self._items(task_key(job, "")) if isinstance(item, TaskStatus)]

    def close(self, discard: bool = False) -> None:
        with suppress(Exception):  # A database that has failed may fail again as it closes.
            self._db.close()
        if discard:
            self._folder.empty()
        self._folder.close()

    def _reopen(self) -> int:
        try:
            self._db = Rdict(str(self._folder.database), Options(raw_mode=True))
        except Exception:  # rocksdict raises nothing narrower.
            return 0
        with suppress(Exception):
            offset, written = _MARK.unpack(self._db.get(_MARK_KEY) or b"")
            if offset and time.time() - written < MAX_IDLE_SECONDS:
                return int(offset)
        self._db.close()
        return 0

    def _get(self, key: bytes) -> object:
        value = self._db.get(key)
        return None if value is None else codec(JobChange).decode(value).item

    def _items(self, prefix: bytes) -> Iterator[object]:
        for key, value in self._db.items(from_key=prefix):
            if not (isinstance(key, bytes) and key.startswith(prefix)):
                return
            yield codec(JobChange).decode(value).item
