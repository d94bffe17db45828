"""One partition of the job schedulers' changelog, in RocksDB. Kafka can always rebuild it."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from rocksdict import Options, Rdict, WriteBatch

from schemas.codec import codec
from schemas.jobs import JobChange, JobPositions, JobSpec, JobStatus, TaskStatus

FORMAT = 1
POSITIONS_KEY = b"positions"
# A folder left for longer may have missed deletions that compaction has since removed.
MAX_IDLE_SECONDS = 24 * 3600
_MARK_KEY = b"\0mark"

Changes = Mapping[bytes, bytes | None]


def spec_key(job: str) -> bytes:
    return f"spec/{job}".encode()


def status_key(job: str) -> bytes:
    return f"status/{job}".encode()


def task_key(job: str, task: int | str) -> bytes:
    return f"task/{job}/{task}".encode()


class _Mark(msgspec.Struct):
    format: int
    topic_id: str
    offset: int
    time: float


class JobStore:
    """Holds the changelog's keys and values as they are, and the offset that they reach.

    A folder that is damaged, stale, or made from another topic is emptied.
    """

    def __init__(self, folder: Path, topic_id: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._topic_id = topic_id
        path, options = str(folder), Options(raw_mode=True)
        try:
            self._db = Rdict(path, options)
        except Exception as error:  # rocksdict raises nothing narrower.
            if "lock" in str(error).lower().replace("block", ""):
                raise BlockingIOError(f"another process is using {folder}") from None
            self.offset = 0
        else:
            self.offset = self._usable_offset()
            if self.offset:
                return
            self._db.close()
        Rdict.destroy(path, options)
        self._db = Rdict(path, options)

    def write(self, changes: Changes, next_offset: int) -> None:
        batch = WriteBatch(raw_mode=True)
        for key, value in changes.items():
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        mark = _Mark(FORMAT, self._topic_id, next_offset, time.time())
        batch.put(_MARK_KEY, msgspec.json.encode(mark))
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

    def close(self) -> None:
        self._db.close()

    def _usable_offset(self) -> int:
        try:
            mark = msgspec.json.decode(self._db.get(_MARK_KEY) or b"", type=_Mark)
        except msgspec.DecodeError:
            return 0
        fresh = time.time() - mark.time < MAX_IDLE_SECONDS
        return (
            mark.offset if fresh and (mark.format, mark.topic_id) == (FORMAT, self._topic_id) else 0
        )

    def _get(self, key: bytes) -> object:
        value = self._db.get(key)
        return None if value is None else codec(JobChange).decode(value).item

    def _items(self, prefix: bytes) -> Iterator[object]:
        for key, value in self._db.items(from_key=prefix):
            if not (isinstance(key, bytes) and key.startswith(prefix)):
                return
            yield codec(JobChange).decode(value).item
